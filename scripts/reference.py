"""Writes docs/reference.md from the commands and the settings: python -m scripts.reference"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import click
from msgspec import NODEFAULT, Struct
from msgspec.structs import fields

from importer.cli import main
from importer.settings.config import Config
from importer.settings.pipelines import Pipeline

PAGE = Path(__file__).parents[1] / "docs/reference.md"
SHARED = ("database", "config", "json", "debug")
# The page that explains each key which is not a flag. A new key needs its entry here.
PAGES = {
    "databases.md": "database databases ledger_schema",
    "queue.md": "broker spool queues timeouts retries worker keep",
    "operating.md": "monitor expect_every",
    "schedules.md": "timezone schedule trigger snapshots",
    "pipelines.md": "pipelines source columns missing_source then catch finally failed cleanup",
    "exports.md": "export",
    "security.md": "secret",
}
HEAD = """\
# Reference

`python -m scripts.reference` writes this page, and a test keeps it current.

Every command takes `--config FILE`, `--database URL|NAME` (or `--db`), `--json` and `--debug`.
`RUN` is an id, the start of one, or `last`. The environment may set `IMPORTER_CONFIG`,
`IMPORTER_DATABASE`, `IMPORTER_BROKER`, `IMPORTER_SECRET`, `IMPORTER_DASHBOARD_TOKEN`,
`IMPORTER_MONITOR_WEBHOOK` and AWS's own variables.
"""


def commands(group: click.Group, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    for name, command in sorted(group.commands.items()):
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _command(name: str, command: click.Command) -> Iterator[str]:
    context = click.Context(command)
    usage = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    assert command.help, f"{name} has no help"
    yield f"\n### `{' '.join([name, *usage])}`\n\n{' '.join(command.help.split())}"
    own = [
        one for one in command.params if isinstance(one, click.Option) and one.name not in SHARED
    ]
    if own:
        yield "\n| Flag | Effect |\n|---|---|"
    for option in own:
        assert option.help, f"{name} {option.opts[0]} has no help"
        yield _row(f"`{option.get_help_record(context)[0]}`", option.help)


def _keys(spec: type[Struct], skip: set[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field in (field for field in fields(spec) if field.name not in skip):
        kinds = (field.type, *get_args(field.type))
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Struct)]
        if inner:
            yield from _keys(inner[0], {"folder"}, f"{prefix}{field.encode_name}.")
        else:
            yield prefix + field.encode_name, field.default


def _settings(spec: type[Struct], skip: set[str]) -> Iterator[str]:
    yield "\n| Key | Default | Page |\n|---|---|---|"
    pages = {key: page for page, keys in PAGES.items() for key in keys.split()}
    for key, default in _keys(spec, skip):
        values = default if isinstance(default, tuple) else [default]
        shown = ", ".join(
            f"`{str(v).lower() if isinstance(v, bool) else v}`"
            for v in values
            if v not in (None, NODEFAULT, "")
        )
        page = pages[key.partition(".")[0]]
        yield _row(f"`{key}`", shown, f"[{page[:-3]}]({page})")


def render() -> str:
    lines = [HEAD, "## Commands"]
    for name, command in commands(main):
        lines += _command(name, command)
    lines += ["\n## config.yaml", *_settings(Config, set())]
    flags = {option.name for option in main.commands["run"].params} - {"source", "database"}
    lines += [
        "\n## pipelines/NAME.yaml\n\nEach flag of `run` is a key, with `_` for `-`. Beside them:"
    ]
    return "\n".join([*lines, *_settings(Pipeline, {"name", "transform_folder", *flags})]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
