"""Each recorded change to one row."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import polars as pl
from msgspec.structs import replace

from importer.columns import canonical, comparable
from importer.errors import UsageError
from importer.ledger import Ledger, records, runs, specs
from importer.ledger.store import isoformat
from importer.load.frames import ORIGIN, PART, conform, old
from importer.load.spec import Plan
from importer.load.write import changelog
from importer.model import Change


def _key(plan: Plan, given: Sequence[str]) -> pl.DataFrame:
    if len(given) == 1 < len(plan.key):
        given = given[0].split(",")
    if len(given) != len(plan.key):
        raise UsageError(
            f"The key of {plan.table.name} is {', '.join(plan.key)}: give a value for each."
        )
    found = pl.DataFrame(
        canonical(pl.Series(name, [value]), plan.table.column(name).type)
        for name, value in zip(plan.key, given, strict=True)
    )
    if invalid := [name for name in plan.key if found[name].has_nulls()]:
        raise UsageError(f"That is not a value of {invalid[0]}.")
    return found


def _rows(data: bytes, wanted: Sequence[pl.Expr]) -> list[dict[str, Any]]:
    return conform(pl.scan_parquet(BytesIO(data)).filter(wanted).collect(), ORIGIN).to_dicts()


def history(ledger: Ledger, table: str, given: Sequence[str]) -> list[Change] | None:
    """Oldest first. None if this ledger has no run with a key for the table."""
    keyed = [run for run in runs.writers(ledger, ledger.catalog.resolve(table)) if run.report.key]
    if not keyed:
        return None
    plan = specs.unverified_plan(ledger, keyed[-1].id, Plan)
    key, hasher, found = _key(plan, given), changelog.hasher(), []
    forms = [comparable(name, plan.table.column(name).type) for name in plan.key]
    wanted = [form == value for form, value in zip(forms, key.select(forms).row(0), strict=True)]
    hashed = changelog.key_hashes(key, plan)
    for run in (run for run in keyed if run.report.key == keyed[-1].report.key):
        for action, data in records.changes_with(ledger, run.id, hasher, hashed):
            for row in _rows(data, wanted):
                names = [name.removeprefix(old("")) for name in row if name.startswith(old(""))]
                if action == "insert":
                    names = [name for name in row if not name.startswith("\0")]
                elif action == "update":
                    names = [name for name in names if row[name] != row[old(name)]]
                change = changelog.change(
                    plan, action, row, [n for n in names if n not in plan.key]
                )
                file = run.source
                if row[PART] is not None:
                    file = specs.unverified_spec(ledger, run.id).files[row[PART]].uri
                found.append(
                    replace(change, run=run.id, file=file, at=isoformat(run.started_at or 0))
                )
    return found
