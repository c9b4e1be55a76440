"""What must hold between importer's result and the twin's."""

from collections import Counter

from msgspec.structs import asdict

from tests.support.schemas.data import folded


class MismatchError(AssertionError):
    """`kind` is the same for like failures, so that they can be counted."""

    def __init__(self, kind, detail):
        super().__init__(f"{kind}\n{detail}")
        self.kind = kind


def require(condition, kind, detail=""):
    if not condition:
        raise MismatchError(kind, detail)


def difference(expected, got):
    expected, got = (Counter(str(row) for row in rows) for rows in (expected, got))
    return list((expected - got).elements()), list((got - expected).elements())


def same_tables(kind, expected, got):
    lines = []
    for table in expected:
        missing, extra = difference(expected[table], got[table])
        lines += [f"expected in {table}: {row}" for row in missing]
        lines += [f"     got in {table}: {row}" for row in extra]
    require(not lines, kind, "\n".join(lines))


def _without_bookkeeping(schema, state, adjust):
    tables = {table: rows for table, rows in state.items() if table != "audit"}
    tables[schema.table] = [
        {
            name: v
            for name, v in (row | adjust(row)).items()
            if name not in ("version", "updated_at")
        }
        for row in state[schema.table]
    ]
    return tables


def loaded(schema, state, repeated):
    """The part of a state that is the same in both twins.

    A repeated key whose last row matches is not rewritten, so no trigger changes its name.
    """

    def adjust(row):
        skippable = "upper name" in schema.triggers and folded(schema, row) in repeated
        name = row["name"] and row["name"].upper() if skippable else row["name"]
        return {"deleted_at": bool(row["deleted_at"]), "name": name}

    return _without_bookkeeping(schema, state, adjust)


def restored(schema, state):
    """The part of a state that an undo brings back, as the table's triggers still fire."""
    folds = [("upper name", "name", str.upper), ("lower key", "sku", str.lower)]
    return _without_bookkeeping(
        schema,
        state,
        lambda row: {n: f(row[n]) for name, n, f in folds if name in schema.triggers and row[n]},
    )


def writes(schema, before, after, repeated):
    """What the triggers saw of one run, but for the updates of keys that the file repeats."""
    versions = {schema.key_of(row): row.get("version", 0) for row in before[schema.table]}
    steps = [
        (schema.key_of(row), row["version"] - versions.get(schema.key_of(row), 0))
        for row in after[schema.table]
        if "version" in row and folded(schema, row) not in repeated
    ]
    old, new = (
        Counter((row["event"], folded(schema, row)) for row in state.get("audit", []))
        for state in (before, after)
    )
    events = [e for e in (new - old).elements() if e[0] != "UPDATE" or e[1] not in repeated]
    return {"version steps": steps, "audit": events}


def sequence(schema, state, before, after):
    if schema.identity:
        require(after >= before, "the sequence moved backwards", f"from {before} to {after}")
        top = max((row["id"] for row in state[schema.table]), default=0)
        require(after > top, "the next id is not free", f"it is {after}, and {top} is taken")


def counts(night, expected, rows, rejected_lines):
    outcomes, got = Counter(expected.outcomes.values()), asdict(rows)
    detail = f"expected {dict(outcomes)}, {expected}\ngot {rows}, rejected lines {rejected_lines}"
    require(rows.read == rows.processed == len(night.rows), "counts: they do not add up", detail)
    exact = {"inserted": outcomes["inserted"], "deleted": expected.deleted, "kept": expected.kept}
    for name, number in (exact | {"unloaded": 0}).items():
        require(got[name] == number, f"counts: {name}", detail)
    most = expected.invalid | expected.refused
    least = most - expected.superseded_refusals
    require(least <= set(rejected_lines) <= most, "counts: the rejected lines", detail)
    require(
        len(set(rejected_lines)) == len(rejected_lines) == rows.rejected, "counts: rejected", detail
    )
    require(
        rows.inserted + rows.updated + rows.unchanged == outcomes.total()
        and rows.updated >= outcomes["updated"]
        and rows.unchanged >= outcomes["unchanged"],
        "counts: updated and unchanged",
        detail,
    )
