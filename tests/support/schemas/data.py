"""Random stored rows, nightly files with their options, and the application's edits."""

from dataclasses import dataclass

from tests.support.schemas.connection import equals

KEYS = 14
BAD = "lots"
FILE_COLUMNS = ("ean", "name", "qty", "brand", "parent")


@dataclass
class Night:
    columns: list[str]
    rows: list[dict]
    options: dict

    @property
    def text(self):
        lines = [self.columns] + [[row[name] for name in self.columns] for row in self.rows]
        return "".join(
            ",".join("" if cell is None else str(cell) for cell in line) + "\n" for line in lines
        )

    def updated_columns(self, schema):
        if self.options["mode"] == "append":
            return []
        return self.options.get("update") or [n for n in self.columns if n not in schema.key]

    def features(self):
        yield f"mode {self.options['mode']}"
        for name in ("soft_delete", "update", "scope", "atomic", "cascade"):
            if self.options.get(name):
                yield f"option {name}"


def _rank(value):
    """A row's parent always ranks below it, so a tree has no cycles."""
    return value if isinstance(value, int) else int(value[1:])


def _key(rng, schema, number):
    if schema.key == ("id",):
        return {"id": number if number < KEYS - 1 else number + 12}  # Some pass the sequence.
    cases = schema.columns["sku"] == "blind" or "lower key" in schema.triggers
    depot = {"depot": rng.choice([1, 1, 2])} if "depot" in schema.key else {}
    return depot | {"sku": f"{'K' if rng.random() < (0.3 if cases else 0.03) else 'k'}{number}"}


def _value(rng, schema, name, row, others):
    if name == "parent":
        target = schema.tree.targets[0]
        own = _rank(row[target]) if target in row else float("inf")
        lower = [o[target] for o in others if o.get(target) and _rank(o[target]) < own]
        # Not 0, which MySQL 9.6 takes for a reference to the row itself while it has no id yet.
        orphan = -1 if target == "id" else "k0"
        return orphan if rng.random() < 0.04 else rng.choice([None, *lower, *lower[-2:]])
    return rng.choice(
        {
            "ean": [None] * 4 + [f"e{n}" for n in range(KEYS * 2)] + ["E1", "E2", "E3", "E4"],
            "name": ["nut", "bolt", "NUT", "WASHER"] * 4 + ["banned", None],
            "qty": [0, 5, 5, 8, 17, None] * 2 + [-3],
            "brand": [1, 2, 3, None] * 3 + [9],
        }[name]
    )


def _row(rng, schema, key, others):
    names = [name for name in FILE_COLUMNS if name in schema.columns]
    return key | {name: _value(rng, schema, name, key, others) for name in names}


def stored_rows(rng, schema):
    """Tables and rows to try before the triggers exist, so some would not pass them now."""
    if "brands" in schema.types:
        yield from (("brands", {"id": number}) for number in (1, 2, 3))
    rows = {schema.table: []}
    for number in range(1, rng.randint(4, 10)):
        key = ({"id": number} if schema.identity else {}) | _key(rng, schema, number)
        row = _row(rng, schema, key, rows[schema.table]) | {"note": f"n{number}"}
        if number == 1:  # At least one row is sure to pass.
            row |= dict.fromkeys(row.keys() & {"brand", "parent"}) | {"name": "nut", "qty": 5}
        rows[schema.table].append(row)
    for fk in schema.children:
        count = rng.randint(1, 3)
        rows[fk.table] = [_child(rng, fk, n, rows[fk.parent]) for n in range(1, count + 1)]
    yield from ((table, row) for table in rows for row in rows[table])


def _child(rng, fk, number, parents):
    parent = rng.choice(parents)
    return {"id": number} | {c: parent[t] for c, t in zip(fk.columns, fk.targets, strict=True)}


def edits(rng, schema, db):
    """The application's statements, each made once the one before it has run on `db`."""
    for _ in range(rng.randint(1, 3)):
        tables = db.snapshot(schema)
        if not (stored := tables[schema.table]):
            return
        row = rng.choice(stored)
        where = equals({name: row[name] for name in schema.key})
        action = rng.choice(["update", "delete", "insert", "refer"])
        fk = rng.choice(schema.children) if schema.children else None
        if action == "delete":
            yield f"DELETE FROM {schema.table} WHERE {where}"
        elif action == "insert":
            key = _key(rng, schema, rng.randint(1, KEYS - 2))
            if schema.identity and "id" not in key:
                key["id"] = db.next_id(schema)
                if db.kind == "postgres":
                    yield f"SELECT setval('{schema.table}_id_seq', {key['id']})"
            yield db.insertion(schema.table, _row(rng, schema, key, stored))
        elif action == "refer" and fk and tables[fk.parent]:
            yield db.insertion(fk.table, _child(rng, fk, rng.randint(4, 99), tables[fk.parent]))
        else:
            yield f"UPDATE {schema.table} SET qty = 99, note = 'edited' WHERE {where}"


def _options(rng, schema, columns):
    modes = ["upsert"] * 3 + ["sync"] * 5 + ["soft"] * 2 + ["append"] * (schema.key != ("id",))
    mode = rng.choice(modes)
    options = {
        "table": schema.table,
        "mode": "sync" if mode == "soft" else mode,
        "atomic": rng.random() < 0.25,
        "cascade": rng.random() < 0.3 and mode != "append",
        "chunk_rows": rng.choice([1, 3, 5, 1000, 1000]),
        "workers": rng.randint(1, 4),
    }
    if options["mode"] == "sync":
        options["max_deleted"] = "100%"
    if mode == "soft":
        options["soft_delete"] = "deleted_at"
    if mode != "append":
        options["key"] = list(schema.key)
        if rng.random() < 0.2:
            options["update"] = rng.sample(columns, rng.randint(1, len(columns)))
    if "depot" in schema.key and rng.random() < 0.6:
        options["scope"] = {"depot": 1}
    return options


def _listed(rng, schema, stored):
    """The stored rows that the file still lists. A dropped row often takes its branch along."""
    share = rng.choice([0, 0.15, 0.15, 0.4])
    dropped = [row for row in stored if rng.random() < share]
    if schema.tree and rng.random() < 0.7:
        for parent in dropped:
            target = parent[schema.tree.targets[0]]
            dropped += [row for row in stored if row["parent"] == target and row not in dropped]
    return [dict(row) for row in stored if row not in dropped]


def _rows(rng, schema, stored, columns):
    def fresh_key():
        key = _key(rng, schema, rng.randint(1, KEYS))
        # Its parent must rank below whichever stored row the key turns out to mean.
        ids = [
            row["id"]
            for row in stored
            if "id" in row and folded(schema, row) == folded(schema, key)
        ]
        return key | ({"id": min(ids)} if ids else {})

    rows = _listed(rng, schema, stored)
    for row in rows:
        if rng.random() < 0.4:
            name = rng.choice(columns + ["parent"] * ("parent" in columns))
            row[name] = _value(rng, schema, name, row, rows)
    if len(rows) > 1 and rng.random() < 0.25:  # A unique value moves, or two are swapped.
        first, second = rng.sample(rows, 2)
        first["ean"], second["ean"] = rng.choice([second["ean"], "e99"]), first["ean"]
    if rows and rng.random() < 0.4:  # A renamed key keeps its unique value.
        old = rows.pop(rng.randrange(len(rows)))
        rows.append(_row(rng, schema, fresh_key(), rows) | {"ean": old["ean"]})
    for _ in range(rng.randint(0 if rows else 1, 3)):
        rows.append(_row(rng, schema, fresh_key(), rows + stored))
    if rng.random() < 0.5:  # Otherwise new keys often repeat listed ones.
        rows = list({folded(schema, row): row for row in rows}.values())
    elif rng.random() < 0.6:
        for row in rng.choices(rows, k=rng.randint(1, 3)):
            name = rng.choice(columns)
            rows.append(row | {name: _value(rng, schema, name, row, rows)})
    if rng.random() < 0.5:
        rng.shuffle(rows)
    return rows


def folded(schema, row):
    """A key, such that any two that the database might take for one are equal."""
    return tuple(str(value).lower() for value in schema.key_of(row))


def random_night(rng, schema, stored):
    columns = [
        name
        for name in FILE_COLUMNS
        if name in schema.columns and (name == "name" or rng.random() < 0.9)
    ]
    options = _options(rng, schema, columns)
    rows, key = _rows(rng, schema, stored, columns), list(schema.key)
    if "scope" in options and rng.random() < 0.5:
        rows = [row for row in rows if row["depot"] == 1] or [rows[0] | {"depot": 1}]
        key.remove("depot")
    for row in rows:
        if rng.random() < 0.06:
            row |= rng.choice([{schema.key[-1]: None}, {"qty": BAD}, {"qty": BAD}])
        # No promise says whether an empty NOT NULL cell spoils a row that would not write it.
        if "name" not in options.get("update", ["name"]):
            row["name"] = row["name"] or "nut"
    names = key + columns
    for row in (row for row in rows if all(row[name] is None for name in names)):
        row["name"] = "nut"  # A line of bare separators is no row.
    return Night(names, [{name: row[name] for name in names} for row in rows], options)
