"""One seed: a schema, a few nights with a dry run before each, and then the undos."""

import random
import traceback
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import importer
from tests.support import databases
from tests.support.schemas import compare, data, ddl, twin
from tests.support.schemas.compare import MismatchError, require
from tests.support.schemas.connection import Connection
from tests.support.schemas.schema import random_schema


@contextmanager
def trials(db, folder):
    """Gives a function from a seed to its Trial. All share the database, its twin and a Client."""
    if db.kind == "sqlite":
        other = databases.Sqlite(":memory:")
    else:
        db.sql(f"CREATE DATABASE {db.url.rpartition('/')[2]}_twin")
        other = type(db)(f"{db.url}_twin")
    with ExitStack() as stack:
        real, copy = (stack.enter_context(closing(Connection(one))) for one in (db, other))
        client = stack.enter_context(importer.Client(db.url))
        yield lambda seed: Trial(seed, real, copy, client, folder)


@dataclass
class Loaded:
    """A run to undo."""

    run: str
    night: data.Night
    expected: twin.Expected
    before: dict
    twin_before: dict
    twin_after: dict


class Trial:
    def __init__(self, seed, real, copy, client, folder):
        self.seed, self.real, self.twin, self.client, self.folder = seed, real, copy, client, folder
        self.rng = random.Random(seed)
        self.schema = random_schema(self.rng, real.kind, f"items{seed}")
        self.features, self.outcomes = set(self.schema.features()), Counter()
        self.script, self.circumstances = [], []

    def run(self):
        """Raises a MismatchError with all that it takes to reproduce the failure."""
        try:
            self.create()
            undoable = []
            for number in range(1, self.rng.randint(2, 3) + 1):
                if number > 1 and self.rng.random() < 0.3:
                    self.edit()
                    undoable.clear()
                undoable += filter(None, [self.load(number)])
            while undoable and self.undo(undoable.pop()):
                pass
        except MismatchError as error:
            raise self.failure(error.kind, error) from None
        except Exception as error:
            raise self.failure(f"crash: {type(error).__name__}", traceback.format_exc()) from None
        finally:
            self.real.drop(self.schema)
            self.twin.drop(self.schema)

    def failure(self, kind, error):
        head = f"-- {self.real.kind}, seed {self.seed}"
        kind += "".join(f" [{name}]" for name in self.circumstances)
        return MismatchError(kind, "\n".join([head, *self.script, f"-- FAILED: {error}"]))

    def on_both(self, statements):
        for statement in statements:
            done = self.real.attempt(statement)
            self.script += [f"{statement};"] * done
            require(self.twin.attempt(statement) == done, "the twins disagree", statement)

    def create(self):
        schema, real = self.schema, self.real
        self.on_both(ddl.tables(schema, real))
        self.on_both(real.insertion(*pair) for pair in data.stored_rows(self.rng, schema))
        self.on_both([*ddl.sequence(schema, real.kind), *ddl.triggers(schema, real.kind)])

    def edit(self):
        self.features.add("the application edits")
        self.script.append("-- The application:")
        self.on_both(data.edits(self.rng, self.schema, self.real))

    def call(self, method, *arguments):
        """The summary or the error, and the tables afterwards. Sequences hold either way."""
        next_id, summary, refusal = self.real.next_id(self.schema), None, None
        try:
            summary = method(*arguments)
        except importer.ImporterError as error:
            require("Unexpected" not in str(error), "crash: an unexpected error", error)
            if str(error).startswith("Every row was rejected"):
                summary = error.summary
            else:
                refusal = error
        self.script.append(f"--   {refusal or summary.rows}")
        if summary:
            whole = not summary.chunks.failed and summary.status not in ("held", "partial")
            require(whole, "the run did not finish", f"{summary.status}: {summary.error}")
        state = self.real.snapshot(self.schema)
        compare.sequence(self.schema, state, next_id, self.real.next_id(self.schema))
        return summary, refusal, state

    def load(self, number):
        schema = self.schema
        before, twin_before = self.real.snapshot(schema), self.twin.snapshot(schema)
        night = data.random_night(self.rng, schema, before[schema.table])
        self.features.update(night.features())
        path = self.folder / f"seed{self.seed}-night{number}.csv"
        path.write_text(night.text)
        self.script.append(f"-- Night {number}, dry and then real: {night.options}")
        self.script.append(night.text.rstrip())

        next_id = self.real.next_id(schema)
        dry, dry_refusal, state = self.call(
            self.client.run, path, night.options | {"dry_run": True}
        )
        compare.same_tables("dry run: it changed a table", before, state)
        require(self.real.next_id(schema) == next_id, "dry run: it moved the sequence")

        summary, refusal, after = self.call(self.client.run, path, night.options)
        self.twin.begin()
        unsure = summary and any("cannot be read" in note for note in summary.notes)
        expected = twin.Load(schema, self.twin, self.real, night).run(deleting=not unsure)
        if unsure:  # The database tells a rewritten key only for a row that it takes.
            cause = "lower key" in schema.triggers and (expected.any_refusal or expected.invalid)
            require(cause, "run: it deleted nothing, without cause", summary.notes)
            self.outcomes["run deleted nothing, for a key that it could not tell"] += 1
        self.twin.end(commit=not refusal)
        self.note_circumstances(night, expected)
        if refusal:
            compare.same_tables("run: an error after a write", before, after)
            require(expected.may_refuse, "run: refused without cause", refusal)
            require(dry_refusal or expected.any_refusal, "dry run: it missed the refusal", refusal)
            self.outcomes["run refused with cause"] += 1
            return None

        twin_after = self.twin.snapshot(schema)
        compare.same_tables(
            "run: the tables differ",
            compare.loaded(schema, twin_after, expected.repeated),
            compare.loaded(schema, after, expected.repeated),
        )
        compare.same_tables(
            "run: the triggers saw other writes",
            compare.writes(schema, twin_before, twin_after, expected.repeated),
            compare.writes(schema, before, after, expected.repeated),
        )
        lines = (
            [row.line for row in self.client.rejects(summary.run)] if summary.rows.rejected else []
        )
        compare.counts(night, expected, summary.rows, lines)
        require(not dry_refusal, "dry run: only it was refused", dry_refusal)
        if not expected.any_refusal:
            foreseen = dry.preview.rows if dry.preview else dry.rows
            require(foreseen == summary.rows, "dry run: other counts", f"it gave {foreseen}")
        self.count(expected)
        if not summary.rows.changed and after == before:
            return None
        return Loaded(summary.run, night, expected, before, twin_before, twin_after)

    def note_circumstances(self, night, expected):
        """The likeliest causes of a failure, by which a long report is grouped."""
        skus = [row.get("sku") or "" for row in night.rows]
        seen = {
            "key lower-cased": "lower key" in self.schema.triggers and "K" in "".join(skus),
            "row waits for a delete": expected.retried,
            "deletes in a tree": self.schema.tree and (expected.deleted or expected.kept),
            "repeated keys": expected.repeated,
        }
        self.circumstances = [name for name, happened in seen.items() if happened][:1]

    def count(self, expected):
        seen = {
            "run compared": True,
            "run compared with its dry run": not expected.any_refusal,
            "run with repeated keys": expected.repeated,
            "run with refused rows": expected.refused,
            "run with deletes": expected.deleted,
            "run with kept rows": expected.kept,
            "run with a row that had to wait for a delete": expected.retried,
            "run that cascaded": expected.collateral,
        }
        self.outcomes.update(name for name, happened in seen.items() if happened)

    def undo(self, loaded):
        """True if all is as before that run, so that the one before it can be undone."""
        schema, collateral = self.schema, loaded.expected.collateral
        self.script.append("-- Undo the newest run that stands:")
        self.note_circumstances(loaded.night, loaded.expected)
        start = self.real.snapshot(schema)
        summary, refusal, state = self.call(self.client.undo, loaded.run)
        possible = twin.undo(schema, self.twin, loaded.twin_before, loaded.twin_after)
        cause = not possible or collateral
        if refusal:
            compare.same_tables("undo: an error after a write", start, state)
            keyless = loaded.night.options["mode"] == "append"
            require(cause or keyless, "undo: refused without cause", refusal)
            self.outcomes["undo refused with cause"] += 1
            return False
        wanted, got = compare.restored(schema, loaded.before), compare.restored(schema, state)
        if summary.rows.rejected:
            left = list(self.client.rejects(summary.run))
            require(cause or loaded.expected.undeletable, "undo: it left rows without cause", left)
            wrong = compare.difference(wanted[schema.table], got[schema.table])
            reported = max(map(len, wrong)) <= len(left) or schema.table in collateral
            require(reported, "undo: it left more than it reported", f"{wrong}\n{left}")
            self.outcomes["undo left rows with cause"] += 1
            return False
        if collateral:
            require(summary.notes, "undo: silent about what a cascade took")
            wanted = {} if schema.table in collateral else {schema.table: wanted[schema.table]}
        compare.same_tables("undo: the tables differ", wanted, got)
        self.outcomes["undo after a cascade" if collateral else "undo exact"] += 1
        return not cause
