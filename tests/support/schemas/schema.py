"""A random schema around one loaded table, described apart from any database's SQL."""

from dataclasses import dataclass, field

ACTIONS = ["NO ACTION", "RESTRICT", "CASCADE", "CASCADE", "SET NULL", "SET DEFAULT"]
BLANKING = ("SET NULL", "SET DEFAULT")
DESTRUCTIVE = ("CASCADE", *BLANKING)
TRIGGERS = ["upper name", "refuse row", "refuse delete", "lower key", "version", "audit", "stamp"]


@dataclass
class ForeignKey:
    table: str
    columns: tuple[str, ...]
    parent: str
    targets: tuple[str, ...]
    on_delete: str
    on_update: str


@dataclass
class Schema:
    """`types` gives each table's columns, as int, exact (text), blind (text) or time."""

    table: str
    key: tuple[str, ...]
    identity: str | None = None
    first_id: int = 20
    unique: str | None = None
    constraints: list[str] = field(default_factory=list)
    triggers: list[str] = field(default_factory=list)
    types: dict[str, dict[str, str]] = field(default_factory=dict)
    foreign_keys: list[ForeignKey] = field(default_factory=list)

    @property
    def columns(self):
        return self.types[self.table]

    @property
    def tree(self):
        return next((fk for fk in self.references(self.table) if fk.table == self.table), None)

    @property
    def children(self):
        """The foreign keys of the other tables, parents first."""
        return [fk for fk in self.foreign_keys if fk.table != self.table]

    def references(self, table):
        return [fk for fk in self.foreign_keys if fk.parent == table]

    def key_of(self, row):
        return tuple(row[name] for name in self.key)

    def update_may_blank(self, table, columns):
        """Whether a chain of ON UPDATE actions leads from these columns to SET NULL or DEFAULT."""
        return any(
            fk.on_update in BLANKING
            or (fk.on_update == "CASCADE" and self.update_may_blank(fk.table, fk.columns))
            for fk in self.references(table)
            if set(fk.targets) & set(columns)
        )

    def features(self):
        yield f"key {','.join(self.key)}"
        yield f"identity {self.identity}"
        yield f"second unique index {self.unique}"
        yield from (f"constraint {name}" for name in self.constraints)
        yield from (f"trigger {name}" for name in self.triggers)
        if self.columns["sku"] == "blind":
            yield "key case-blind"
        if self.identity and self.first_id > 20:
            yield "identity starts high"
        for fk in self.foreign_keys:
            if fk.parent == "brands":
                yield "parent table"
                continue
            role = "tree" if fk is self.tree else "child" if fk.parent == self.table else "chain"
            yield f"{role} to {','.join(fk.targets)}"
            yield f"{role} on delete {fk.on_delete}"
            yield f"{role} on update {fk.on_update}"


def random_schema(rng, kind, table):
    key = rng.choice([("sku",)] * 3 + [("depot", "sku"), ("id",)])
    by_id = key == ("id",)
    uniques = [None, None, "plain", "plain", "plain", "composite", "blind", "expression"]
    schema = Schema(
        table,
        key,
        identity=rng.choice(["always", "by default", "serial", "always" if by_id else None]),
        first_id=rng.choice([20, 20, 1000]),
        unique=rng.choice(uniques + ([] if kind == "mariadb" else ["partial", "live rows"])),
        constraints=[name for name in ("check", "not null", "default") if rng.random() < 0.35],
    )
    if rng.random() < 0.6:
        possible = [name for name in TRIGGERS if not (by_id and name == "lower key")]
        schema.triggers = [name for name in possible if rng.random() < 0.3]
    schema.types[table] = {
        **({"id": "int"} if schema.identity else {}),
        **({"depot": "int"} if "depot" in key else {}),
        "sku": "blind" if not by_id and rng.random() < 0.25 else "exact",
        "ean": "blind" if schema.unique == "blind" else "exact",
        "name": "exact",
        "qty": "int",
        "note": "exact",
        "deleted_at": "time",
        **({"version": "int"} if "version" in schema.triggers else {}),
        **({"updated_at": "time"} if "stamp" in schema.triggers else {}),
    }
    if "audit" in schema.triggers:
        schema.types["audit"] = {"event": "exact"} | {name: schema.columns[name] for name in key}
    _add_foreign_keys(rng, kind, schema)
    return schema


def _add_foreign_keys(rng, kind, schema):
    table = schema.table
    # InnoDB has no SET DEFAULT.
    actions = [action for action in ACTIONS if (kind, action) != ("mariadb", "SET DEFAULT")]

    def refer(child, columns, parent, targets):
        for column, target in zip(columns, targets, strict=True):
            schema.types.setdefault(child, {"id": "int"})[column] = schema.types[parent][target]
        on = rng.choice(actions), rng.choice(actions)
        schema.foreign_keys.append(ForeignKey(child, columns, parent, targets, *on))

    if rng.random() < 0.3:
        schema.types["brands"] = {"id": "int"}
        refer(table, ("brand",), "brands", ("id",))
    targets = [schema.key] + [("id",)] * bool(schema.identity)
    single = [columns for columns in targets if len(columns) == 1]
    if single and rng.random() < 0.35:
        refer(table, ("parent",), table, rng.choice(single))
    targets += [("ean",)] * 3 * (schema.unique in ("plain", "blind"))
    for number in range(rng.choice([0, 0, 1, 1, 2])):
        parent, to = table, rng.choice(targets)
        for level in ("child", "grandchild", "leaf"):
            child, columns = f"{level}{number}", ("ref", "ref2")[: len(to)]
            refer(child, columns, parent, to)
            if rng.random() < 0.6:
                break
            parent, to = child, rng.choice([columns, columns, ("id",)])
