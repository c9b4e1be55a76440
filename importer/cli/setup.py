"""The set-up commands."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

from importer.cli import text
from importer.cli.flags import flags, given
from importer.cli.root import Call, command, say
from importer.errors import UsageError
from importer.settings.config import anchored
from importer.settings.reading import ReadOptions


def _config_file(call: Call) -> Path:
    return Path(call.config or os.environ.get("IMPORTER_CONFIG") or "config.yaml")


@flags(ReadOptions)
@command()
@click.argument("file", required=False)
@click.option(
    "--table",
    metavar="NAME",
    help="The table, new or existing, and the pipeline. Default: the file's name.",
)
@click.option("--key", metavar="COL[,COL]", help="The columns that identify a row.")
@click.option(
    "--sql", is_flag=True, help="Print the ledger's DDL for the database's owner instead."
)
def init(call: Call, file: str | None, sql: bool, **values: Any) -> None:
    """Write a starter config, and a pipeline from a sample file. Nothing is overwritten."""
    chosen = given(ReadOptions, values)
    if sql and file:
        raise UsageError("Give either a file or --sql.")
    if chosen and not file:
        raise UsageError(f"--{next(iter(chosen)).replace('_', '-')} needs a sample file.")
    if sql:
        from importer.setup import ddl

        script = ddl.script(call.client.stores.get())
        call.show({"sql": script}, script)
        return
    from importer.setup import starter

    started = starter.start(_config_file(call), call.database, file, chosen)
    lines = [f"Kept {path} as it is." for path in started.kept]
    lines += [*(f"Wrote {path}." for path in started.created), *started.notes]
    words = ["run", started.pipeline, "--dry-run"] if started.pipeline else ["doctor"]
    words += ["--config", call.config] if call.config else []
    call.show(started, *map(text.plain, [*lines, f"Next: importer {shlex.join(words)}"]))


@command()
def doctor(call: Call) -> int:
    """Check settings, connections and privileges, and say how to fix what is wrong."""
    from importer.setup.doctor import examine

    findings = []
    for finding in examine(call.config, call.database):
        findings.append(finding)
        if not call.json:
            lines = [f"{finding.level:8} {finding.subject}: {finding.message}", finding.fix]
            click.echo(text.plain("\n".join(filter(None, lines))).replace("\n", "\n" + " " * 9))
    levels = [finding.level for finding in findings]
    counts = (text.counted(levels.count(level), level) for level in ("problem", "warning"))
    call.show({"ok": "problem" not in levels, "findings": findings}, "", f"{', '.join(counts)}.")
    return int("problem" in levels)


@command(name="service-files")
@click.argument("kind", type=click.Choice(["systemd", "supervisor", "compose"]))
@click.option("--output", metavar="FOLDER", help="Write the files here. Nothing is overwritten.")
@click.option("--user", metavar="NAME", help="The account that runs the daemons. Default: yours.")
@click.option("--concurrency", type=click.IntRange(1), metavar="N", help="The worker's processes.")
def service_files(call: Call, kind: str, output: str | None, **choices: Any) -> None:
    """Print files that keep the worker, scheduler, watcher and dashboard running."""
    from importer.setup import services, writing

    file = Path(anchored(str(_config_file(call)), Path()))
    site = services.Site(call.client.config, file, call.database, **choices)
    files = services.KINDS[kind](site)
    if output:
        if "://" in output:
            raise UsageError("--output is a folder on this machine, not a URL.")
        files = {str(Path(output, name)): content for name, content in files.items()}
        if taken := [path for path in files if os.path.lexists(path)]:
            raise UsageError(f"{taken[0]} is there already. Move it away first.")
        if kind != "supervisor" and (key_file := services.hand_over_key(site)):
            say(f"Wrote the key that signs runs to {key_file}. Keep it out of version control.")
        for path, content in files.items():
            writing.create(Path(path), content)
    if call.emit(*({"file": name, "text": content} for name, content in files.items())):
        return
    if output:
        click.echo(text.plain("\n".join(f"Wrote {path}." for path in files)))
        return
    click.echo("\n".join(files.values()), nl=False)
    if len(files) > 1:
        say(f"These are {len(files)} files. --output FOLDER writes each under its name.")
