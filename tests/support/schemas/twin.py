"""The oracle: plain SQL applies a file to a twin database, row by row."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from tests.support.schemas.connection import equals
from tests.support.schemas.data import BAD, folded
from tests.support.schemas.schema import BLANKING, DESTRUCTIVE


@dataclass
class Expected:
    invalid: set = field(default_factory=set)
    """The lines that are bad in themselves."""
    refused: set = field(default_factory=set)
    superseded_refusals: set = field(default_factory=set)
    """Refused lines whose key has a later row that was applied. They need never be tried."""
    repeated: set = field(default_factory=set)
    outcomes: dict = field(default_factory=dict)
    """For each key: inserted, updated, unchanged, or `either` if a change was taken back."""
    deleted: int = 0
    kept: int = 0
    any_refusal: bool = False
    retried: bool = False
    """A refused row went in after the deletes."""
    undeletable: bool = False
    """A row went in with values whose delete a trigger refuses. Undo goes back through those."""
    may_refuse: bool = False
    """Without cascade, there is cause to refuse the whole run."""
    collateral: set = field(default_factory=set)
    """Under cascade, the tables whose rows a foreign key's action deleted or blanked."""


class Table:
    """Single-row writes to the loaded table. Each tells whether it took effect."""

    def __init__(self, schema, db, cascade):
        self.schema, self.db, self.cascade = schema, db, cascade
        self.collateral, self.protected = set(), False

    def key(self, row):
        return {name: row[name] for name in self.schema.key}

    def as_inserted(self, row):
        lower = "lower key" in self.schema.triggers
        return self.key(row) | ({"sku": row["sku"].lower()} if lower else {})

    def find(self, row):
        found = self.db.select(self.schema.table, self.key(row))
        if not found and self.as_inserted(row) != self.key(row):
            found = self.db.select(self.schema.table, self.as_inserted(row))
        return found[0] if found else None

    def referrers(self, fk, row):
        values = {c: row[t] for c, t in zip(fk.columns, fk.targets, strict=True)}
        return self.db.select(fk.table, values)

    def hit_by_delete(self, row):
        for fk in self.schema.references(self.schema.table):
            if fk.on_delete in DESTRUCTIVE:
                yield from ((fk.table, other) for other in self.referrers(fk, row))

    def hit_by_update(self, table, row, changed):
        """ON UPDATE CASCADE is harmless, unless it passes on a NULL, which cuts the link."""
        for fk in self.schema.references(table):
            pairs = zip(fk.columns, fk.targets, strict=True)
            passed = {column: changed[target] for column, target in pairs if target in changed}
            for other in self.referrers(fk, row) if passed else ():
                cascades = fk.on_update == "CASCADE"
                if fk.on_update in BLANKING or (cascades and None in passed.values()):
                    yield fk.table, other
                elif cascades:
                    yield from self.hit_by_update(fk.table, other, passed)

    def _write(self, statement, hit):
        tables = {table for table, _ in hit}
        if tables and not self.cascade:
            self.protected = True
            return False
        if done := self.db.attempt(statement):
            self.collateral |= tables
        return done

    def insert(self, row, lowered=False):
        # SQLite lower-cases a key by an update, which other triggers would see.
        row = row | self.as_inserted(row) if self.db.kind == "sqlite" and lowered else row
        return self.db.attempt(self.db.insertion(self.schema.table, row))

    def update(self, stored, values):
        table, changed = self.schema.table, {n: v for n, v in values.items() if v != stored[n]}
        statement = f"UPDATE {table} SET {equals(values, ', ')} WHERE {equals(self.key(stored))}"
        return not changed or self._write(statement, self.hit_by_update(table, stored, changed))

    def delete(self, stored):
        statement, tree = (
            f"DELETE FROM {self.schema.table} WHERE {equals(self.key(stored))}",
            self.schema.tree,
        )
        if tree and tree.on_delete == "CASCADE" and self.referrers(tree, stored):
            return False  # Not even `cascade` takes rows of the same table along.
        return self._write(statement, self.hit_by_delete(stored))


class Load:
    """`real` has been loaded already. It is asked only which id it gave to a new row."""

    def __init__(self, schema, twin, real, night):
        self.schema, self.real, self.night, self.options = schema, real, night, night.options
        self.table, self.expected = Table(schema, twin, self.options["cascade"]), Expected()
        self.scope = self.options.get("scope", {})
        self.live = {"deleted_at": None} if "soft_delete" in self.options else {}
        self.rows = {line: self.scope | row for line, row in enumerate(night.rows, 2)}
        self.first_seen, self.last_line, self.spare_ids = {}, {}, count(10**6)

    def run(self, deleting=True):
        expected, schema = self.expected, self.schema
        expected.invalid = {line for line, row in self.rows.items() if not self.valid(row)}
        lines = [line for line in self.rows if line not in expected.invalid]
        keys = Counter(folded(schema, self.rows[line]) for line in lines)
        expected.repeated = {key for key, times in keys.items() if times > 1}
        expected.refused = {line for line in lines if not self.apply(line)}
        expected.any_refusal = bool(expected.refused)
        if self.options["mode"] == "sync" and deleting:
            self.sync()
        expected.superseded_refusals = set(filter(self.superseded, expected.refused))
        for stored in filter(None, (self.table.find(self.rows[n]) for n in expected.refused)):
            if expected.outcomes.get(key := schema.key_of(stored)) == "unchanged":
                expected.outcomes[key] = "either"  # Its chunk may not know how the key will end.
        expected.collateral = self.table.collateral
        own = schema.tree and schema.tree.on_delete == "CASCADE" and expected.may_refuse
        expected.may_refuse = own or (
            not self.options["cascade"]
            and (
                expected.may_refuse
                or self.table.protected
                or schema.update_may_blank(schema.table, self.night.updated_columns(schema))
            )
        )
        return expected

    def in_scope(self, row):
        return self.scope.items() <= row.items()

    def valid(self, row):
        return (
            None not in self.schema.key_of(row) and BAD not in row.values() and self.in_scope(row)
        )

    def new_id(self, row):
        if not self.schema.identity or "id" in row:
            return {}
        found = self.real.select(self.schema.table, self.table.as_inserted(row))
        return {"id": found[0]["id"] if found else next(self.spare_ids)}

    def find(self, line):
        return None if self.options["mode"] == "append" else self.table.find(self.rows[line])

    def values(self, line):
        return {n: self.rows[line][n] for n in self.night.updated_columns(self.schema)} | self.live

    def write(self, line):
        if stored := self.find(line):
            return self.table.update(stored, self.values(line))
        row, keyed = self.rows[line], self.options["mode"] != "append"
        return self.table.insert(self.new_id(row) | row, lowered=keyed)

    def apply(self, line):
        row, table, stored, values = self.rows[line], self.table, self.find(line), self.values(line)
        if not self.write(line):
            return False
        now = table.find(stored or table.as_inserted(row))
        key = self.schema.key_of(now)
        first = self.first_seen.setdefault(key, stored)
        self.last_line[key] = line
        if not stored and now["qty"] == 17 and "refuse delete" in self.schema.triggers:
            self.expected.undeletable = True
        if first is None:
            outcome = "inserted"
        else:
            asked = any(first[name] != values[name] for name in values)
            changed = any(first[name] != now[name] for name in values)
            outcome = "either" if asked != changed else "updated" if changed else "unchanged"
        # In one chunk such a key counts by where it ends, and over several by its first write.
        if outcome == "unchanged" and self.expected.outcomes.get(key, outcome) != outcome:
            outcome = "either"
        self.expected.outcomes[key] = outcome
        return True

    def superseded(self, line):
        stored = self.find(line)
        return bool(stored) and self.last_line.get(self.schema.key_of(stored), 0) > line

    def doomed(self):
        """Children come before their parents."""
        schema = self.schema
        keyed = [row for row in self.rows.values() if None not in schema.key_of(row)]
        listed = [self.table.find(row) for row in keyed]
        stored = self.table.db.sql(f"SELECT * FROM {schema.table}")

        def height(row):
            children = self.table.referrers(schema.tree, row) if schema.tree else []
            return 1 + max(map(height, children), default=0)

        absent = [row for row in stored if row not in listed and self.in_scope(row)]
        return sorted((row for row in absent if self.live.items() <= row.items()), key=height)

    def remove(self, row):
        if not (stored := self.table.find(row)):
            return True
        if self.live:
            return self.table.update(stored, {"deleted_at": "2020-01-01 00:00:00"})
        return self.table.delete(stored)

    def too_early(self):
        """The refused lines that would go in by now, with nothing deleted. They get no new try."""
        found = set()
        for line in self.expected.refused:
            self.table.db.sql("SAVEPOINT probe")
            collateral = set(self.table.collateral)
            if self.write(line):
                found.add(line)
            self.table.collateral = collateral
            self.table.db.sql("ROLLBACK TO SAVEPOINT probe")
        return found

    def sync(self):
        expected, doomed = self.expected, self.doomed()
        expected.may_refuse = not self.live and any(
            other not in doomed for row in doomed for _, other in self.table.hit_by_delete(row)
        )
        tree = self.schema.tree
        if tree and tree.on_delete in DESTRUCTIVE and not self.live:
            # Nobody knows beforehand that the database will refuse such a row.
            parents = {self.rows[line].get("parent") for line in expected.refused}
            going = {str(row[tree.targets[0]]).lower() for row in doomed}
            expected.may_refuse |= any(str(parent).lower() in going for parent in parents)
        if not expected.outcomes:
            return
        final = self.too_early() if doomed else set()
        kept = [row for row in doomed if not self.remove(row)]
        expected.any_refusal |= bool(kept)
        progress = len(kept) < len(doomed)
        while progress:
            waiting = len(kept)
            for line in sorted(expected.refused - final):
                if not self.superseded(line) and self.apply(line):
                    expected.refused.remove(line)
                    expected.retried = True
            kept = [row for row in kept if not self.remove(row)]
            progress = len(kept) < waiting
        expected.deleted, expected.kept = len(doomed) - len(kept), len(kept)


def undo(schema, twin, before, after):
    """Take the twin's loaded table back row by row. False if plain SQL cannot do that either."""
    table = Table(schema, twin, cascade=False)
    old, new = ({schema.key_of(r): r for r in state[schema.table]} for state in (before, after))

    def restore(key):
        stored = table.find(new[key]) if key in new else None
        if key not in old:
            return not stored or table.delete(stored)
        if key not in new:
            return table.insert(old[key]) and table.as_inserted(old[key]) == table.key(old[key])
        names = old[key].keys() - {"id", "version", "updated_at", *schema.key}
        values = {name: old[key][name] for name in names}
        return bool(stored) and schema.key_of(stored) == key and table.update(stored, values)

    waiting = [key for key in old | new if old.get(key) != new.get(key)]
    while len(left := [key for key in waiting if not restore(key)]) < len(waiting):
        waiting = left
    return not waiting
