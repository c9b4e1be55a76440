"""A run's summary, for a person: where the data went, and what to do next."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

import click
from msgspec.structs import asdict

from importer.cli.text import cell, counted, plain, table
from importer.model import Change, Preview, RowCounts, Summary

MOST_CAUSES = 8
COLOURS = {0: "green", 3: "yellow", 4: "yellow", 130: "yellow"}
HEADLINES = {"planned": "Dry run", "held": "Held", "partial": "Partly loaded"}


def _wrapped(text: str, indent: str = "  ") -> str:
    if not sys.stdout.isatty():
        return indent + plain(text)
    width = shutil.get_terminal_size().columns - 1
    return textwrap.fill(
        plain(text),
        width,
        initial_indent=indent,
        subsequent_indent="  " + indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def counts(rows: RowCounts) -> str:
    parts = [f"{n:,} {name}" for name, n in asdict(rows).items() if n and name != "read"]
    return f"{counted(rows.read, 'row')} read" + (f": {', '.join(parts)}" if parts else "")


def change_lines(changes: Sequence[Change]) -> Iterator[list[object]]:
    def shown(values: dict[str, str | None], name: str) -> str:
        value = values.get(name, "")
        return "NULL" if value is None else cell(value, 24)

    for change in changes:
        key = cell(",".join(map(str, change.key.values())), 24)
        lead: list[object] = [change.action, key, change.line]
        names = list(change.new or change.old) if change.action == "update" else []
        for name in names or [""]:
            yield [*lead, name, shown(change.old, name), shown(change.new, name)]
            lead = ["", "", None]


def _preview(summary: Summary, preview: Preview) -> Iterator[str]:
    if summary.status == "held":
        yield _wrapped(f"Nothing was written. If approved, of {counts(preview.rows)}.")
    if preview.columns:
        changed = ", ".join(f"{name} in {counted(n, 'row')}" for name, n in preview.columns.items())
        yield _wrapped(f"Would change {changed}.")
    examples = [example for breach in preview.breaches for example in breach.examples]
    if shown := (examples if summary.status == "held" else preview.samples):
        yield table(["action", "key", "line", "column", "old", "new"], change_lines(shown), "    ")


def _exported(summary: Summary) -> Iterator[str]:
    if summary.status == "succeeded":
        yield _wrapped(f"{counted(summary.rows.read, 'row')} written")
    elif summary.active:
        yield _wrapped(f"{counted(summary.scanned, 'row')} so far")
    if summary.link:
        yield f"  Link: {summary.link}"


def _next_steps(summary: Summary) -> Iterator[str]:
    run = summary.run
    if summary.file == "-":
        return
    if summary.rejects and summary.kind == "import":
        yield f"To fix the rejected rows: importer rejects {run} rejects.csv"
    if summary.status == "held":
        yield f"To go ahead: importer approve {run} --expect {summary.revision}"
    elif summary.status in ("partial", "cancelled") or (
        summary.status == "failed" and summary.chunks.failed
    ):
        yield f"To finish it: importer resume {run}"
    elif summary.active:
        yield f"To follow it: importer status {run} --watch"
    elif summary.status == "succeeded" and summary.kind == "import" and not summary.rejects:
        yield f"To see it again: importer status {run}"


def lines(summary: Summary, flags: str = "") -> Iterator[str]:
    """`flags` are those that another command needs to find the run."""
    headline = HEADLINES.get(summary.status, summary.status.capitalize())
    headline = click.style(headline, fg=COLOURS.get(summary.exit_code, "red"), bold=True)
    yield f"{headline} (run {summary.run}, {summary.seconds:.1f} s)"
    key = f", key {','.join(summary.key)}" if summary.key else ""
    if summary.file:
        file = "standard output" if summary.file == "-" else summary.file
        yield _wrapped(f"{summary.table}, in {summary.source} -> {file}")
        yield from _exported(summary)
    else:
        yield _wrapped(f"{summary.source} -> table {summary.table}{key}, in {summary.database}")
        if summary.status != "held" and (summary.rows.read or summary.status != "failed"):
            yield _wrapped(counts(summary.rows))
    if summary.preview:
        yield from _preview(summary, summary.preview)
    for group in summary.rejects[:MOST_CAUSES]:
        example = f": {group.example!r}" if group.example else ""
        where = f"{group.column}: " if group.column else ""
        first = "line" if group.count == 1 else "first on line"
        place = f"{first} {group.line}{example}"
        yield _wrapped(f"Rejected {group.count:,}, {where}{group.reason} ({place})")
    if len(summary.rejects) > MOST_CAUSES:
        yield _wrapped("There are more reasons in the rejects file.")
    yield from map(_wrapped, [*summary.notes, *(step + flags for step in _next_steps(summary))])
