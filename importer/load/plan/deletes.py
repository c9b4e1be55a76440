"""Whether a run may delete the keys that its file lacks, and in which order."""

import polars as pl
from msgspec.structs import replace

from importer.errors import InputError, UsageError
from importer.ledger.chunks import Chunk
from importer.ledger.runs import Run
from importer.load.diff.diff import split
from importer.load.frames import ACTION, unpack
from importer.load.plan.preview import DryRun
from importer.load.plan.scan import Scanner
from importer.load.spec import Plan
from importer.load.write import cascades, tree
from importer.load.write.row_rules import DELETED, deletes_again
from importer.model import RowCounts


def plan_deletes(run: Run, scanner: Scanner) -> Plan:
    """The scanner's plan, saying whether it deletes."""
    plan, options, deletes = scanner.found.plan, scanner.options, _may_delete(run, scanner)
    if deletes and not (plan.soft_delete or plan.period):
        _check_cascades(scanner, options.cascade)
    return replace(plan, deletes=deletes, atomic=options.atomic or (deletes and not plan.key))


def _may_delete(run: Run, scanner: Scanner) -> bool:
    found, plan, diff = scanner.found, scanner.found.plan, scanner.found.diff
    if not (scanner.mode.deletes and scanner.rows.columns):
        return False
    why = None
    if plan.layout and plan.layout.is_rejects_file:
        why = "a rejects file holds only some of the rows"
    elif found.read == sum(found.invalid):
        why = "the file has no rows that can be loaded"
    elif found.unreadable is not None:
        why = f"the key of the record on line {found.unreadable} cannot be read"
        if not plan.key:
            raise InputError(
                f"Line {found.unreadable} is not a whole record, so the file cannot replace the"
                f" rows of {run.table_name}. Nothing was changed."
            )
    if why:
        diff.absent, diff.deletes = [], 0
        if (note := f"Nothing was deleted: {why}.") not in run.report.notes:
            run.report.notes.append(note)
        return False
    if plan.soft_delete and not plan.key:
        raise UsageError("--soft-delete needs a key.")
    return True


def _check_cascades(scanner: Scanner, cascade: bool) -> None:
    """Refuse those that would cascade, and put children before their parents."""
    rows, plan, diff = scanner.rows, scanner.found.plan, scanner.found.diff
    for keys in (unpack(keys) for _, keys in diff.absent) if plan.key else [None]:
        if not cascade:
            with rows.db.transaction(write=False, long=True):
                cascades.refuse_other_tables(rows, keys)
    if rows.table.self_foreign_keys and diff.absent and not diff.delete_rows:
        absent = pl.concat(unpack(keys) for _, keys in diff.absent)
        cascades.refuse_own_table(rows, plan, absent, scanner.valid_rows())
        levels = tree.levels(rows, absent)
        diff.absent = list(split(levels, scanner.options.chunk_rows))


def plan_delete_rows(scanner: Scanner, dry_run: DryRun, earlier: list[Chunk]) -> list[Chunk]:
    """Refuse the delete rows that would cascade. Gives the run's chunks.

    In a tree, the keys that end deleted join those that the file lacks, children first.
    """
    rows, plan, todo = scanner.rows, dry_run.context.plan, list(dry_run.chunks)
    if not (scanner.found.diff.delete_rows and rows.columns):
        return todo
    dry_run.run()
    if not (plan.soft_delete or plan.period or plan.cascade):
        for keys in dry_run.removed_keys().iter_slices(scanner.options.chunk_rows):
            with rows.db.transaction(write=False, long=True):
                cascades.refuse_other_tables(rows, keys)
    if not (deletes_again(plan) and dry_run.tree_writes):
        return todo
    last = pl.concat(dry_run.tree_writes).unique(plan.key, keep="last", maintain_order=True)
    absent = (unpack(keys) for _, keys in scanner.found.diff.absent)
    going = pl.concat([last.filter(DELETED).select(plan.key), *absent])
    if going.is_empty():
        return todo
    cascades.refuse_own_table(rows, plan, going, [last.filter(~DELETED).drop(ACTION)])
    others = [chunk for chunk in todo if chunk.kind != "delete"]
    first = max(c.number for c in (*others, *(c for c in earlier if c.state == "done"))) + 1
    pieces = enumerate(split(tree.levels(rows, going), scanner.options.chunk_rows), first)
    return others + [
        Chunk(number=number, kind="delete", weight=count, work=keys, counts=RowCounts())
        for number, (count, keys) in pieces
    ]
