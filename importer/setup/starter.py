"""A first config.yaml, and a pipeline from a sample."""

import glob
import os
import re
import textwrap
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from importer import storage
from importer.api import sources
from importer.columns import Column
from importer.columns.names import new_names
from importer.destinations import catalog_of
from importer.errors import ImporterError, UsageError
from importer.ledger import Store
from importer.schema import TableColumn
from importer.settings import pipelines
from importer.settings.config import Config, anchored, load_config
from importer.settings.options import Options
from importer.settings.validation import check_values
from importer.settings.values import checked
from importer.setup.draft import Draft, draft_pipeline
from importer.setup.sample import Sample, scan_sample, spelling
from importer.setup.writing import WITHHELD, comment, create, inline, shareable

CONFIG = """\
# Every key is optional. ${{NAME}} reads the environment, and relative paths start at this folder.
database: {database}

# Other databases, for a pipeline's `database` and for --database:
# databases: {{warehouse: "${{WAREHOUSE_URL}}"}}
# With a broker, `importer worker` executes the runs:
# broker: redis://localhost:6379/3
# Keep the ledger out of the application's own schema:
# ledger_schema: importer
# Runs are signed with a key that is made on first use. Machines or users that share a ledger
# need the same one, here or in IMPORTER_SECRET:
# secret: ${{SHARED_KEY}}

# The defaults. Each timeout must be above the one before.
{defaults}
"""
KEYED = "key: {key}\nmode: upsert                # sync also deletes the keys that the file lacks."
KEYLESS = """\
mode: append                # Each run adds every row. To update rows instead,
# key: [COLUMN]             # name a key and say `mode: upsert`."""
IDEAS = """
# Take the # from what you need.
# max_rejected: 5%          # Hold a run for approval when it rejects more.
# schedule: "30 2 * * *"    # `importer scheduler` starts it.
# expect_every: 26h         # `importer monitor` complains when no new file has come.
# catch: [{webhook: "${ALERT_URL}"}]
"""
EXAMPLES = {"text": '""', "boolean": "false", "integer": "0", "decimal": "0", "float": "0"}


class Started(Struct):
    created: list[str] = []
    kept: list[str] = []
    pipeline: str | None = None
    """What to give to `run`."""
    key: tuple[str, ...] = ()
    notes: list[str] = []


def _config(database: str | None) -> str:
    defaults = msgspec.to_builtins(Config(), enc_hook=str)
    lines = []
    for key, value in defaults.items():
        if value and key != "database":
            if isinstance(value, dict):
                value = {name: item for name, item in value.items() if item is not None}
            lines.append(comment(f"{key}: {inline(value)}"))
    url = inline(database) if database else defaults["database"]
    return CONFIG.format(database=url, defaults="\n".join(lines))


def _place(source: str, project: Path, folder: Path, timeout: float) -> str:
    """The source as a pipeline in `folder` names it: relative, if it lies within the project."""
    place = anchored(source, Path())
    if not storage.is_remote(place) and Path(place).is_relative_to(project):
        place = os.path.relpath(place, folder)
        place = place if place.startswith("../") else f"./{place}"
    if re.search(r"\$\{\w+\}", place):  # As a pattern, it is not taken for a variable.
        place = glob.escape(place) if storage.exists(source, timeout) else place
        place = place.replace("${", "[$]{")
    return place


def _column(column: Column) -> str:
    type = spelling(column.type)
    remarks = [repr(column.header[:80])] * (column.header != column.name)
    remarks += [f"{column.type.kind}, as the file has it"] * (type is None)
    rule = f"  {inline(column.name)}: {inline({'type': type} if type else {})}"
    return f"{rule:38}  {comment(', '.join(remarks))}" if remarks else rule


def _comments(text: str, indent: str = "") -> list[str]:
    return [indent + comment(line) for line in textwrap.wrap(text, 98 - len(indent))]


def _top(settings: Mapping[str, Any], key: tuple[str, ...], notes: list[str]) -> list[str]:
    lines = [line for note in notes for line in _comments(note)]
    lines += [f"{name}: {inline(value)}" for name, value in settings.items()]
    return [*lines, KEYED.format(key=inline(list(key))) if key else KEYLESS]


def _for_new_table(settings: Mapping[str, Any], sample: Sample) -> str:
    title = f"Written from a sample of {sample.rows:,} rows."
    lines = _top(settings, sample.key, [title, *sample.notes])
    lines += ["", "# The types of a new table. `from: HEADER` gives a column a name of your own."]
    return "\n".join([*lines, "columns:", *map(_column, sample.columns), IDEAS])


def _to_fill_in(column: TableColumn, draft: Draft) -> list[str]:
    """A comment on a NOT NULL column, with the line that gives it a value."""
    name, table = column.name, draft.table
    value = EXAMPLES.get(column.type.kind, "VALUE")
    if column.type.choices:
        value = inline(column.type.choices[0])
    if any(name in link.columns for link in table.parents):
        value = "ID"
    gap = "some of its cells are empty" if name in draft.loaded else "the file lacks it"
    text = f"To fill in: {name} is {column.declared} NOT NULL, and {gap}."
    if (name,) in table.unique:
        text += " It is unique too, so a default suits one row only: use `from` or `expr` instead."
    if name in draft.rules:
        return _comments(f"{text} Add `default: {value}` to its rule.", "  ")
    return [*_comments(text, "  "), "  " + comment(f"{inline(name)}: {{default: {value}}}")]


def _for_existing_table(settings: Mapping[str, Any], draft: Draft) -> str:
    title = f"Drafted against the table {draft.table.name}. Check each guess."
    lines = _top(settings, draft.key, [title, *draft.notes])
    if draft.touch:
        lines.append(f"touch: {inline(draft.touch)}  # A guess: stamp it on new and changed rows.")
    if draft.unused:
        lines += ["", "# These headers fill no column. Give each a `from`, or leave it out:"]
        lines.append(comment(f"ignore: {inline(draft.unused)}"))
    rules = []
    for name, rule in draft.rules.items():
        rules += _comments(draft.reasons[name], "  ")
        rules.append(f"  {inline(name)}: {inline(rule)}  # A guess.")
    if draft.needed and not rules:  # `columns` may not be empty.
        listed = [name for name in draft.loaded if name not in (c.name for c in draft.needed)]
        rules = [f"  {inline(name)}: {{}}  # The file must have it." for name in listed[:1]]
    if rules or draft.needed:
        lines += ["", "columns:" if rules else "# columns:", *rules]
    lines += [line for column in draft.needed for line in _to_fill_in(column, draft)]
    return "\n".join([*lines, IDEAS])


def _remarks(draft: Draft) -> list[str]:
    lists = {
        "Check the guesses for": list(draft.rules),
        "These headers fill no column:": draft.unused,
        "These NOT NULL columns still need a value:": [column.name for column in draft.needed],
    }
    listed = [f"{text} {', '.join(names)}." for text, names in lists.items() if names]
    return [f"It is drafted against the table {draft.table.name}.", *draft.notes, *listed]


def _draft(store: Store, source: str, options: Options, notes: list[str]) -> Draft | None:
    """None unless --table names a table that is there."""
    try:
        db = store.connect()
    except ImporterError as error:
        notes.append(f"Could not look for the table, so the pipeline is for a new one. {error}")
        return None
    with closing(db):
        table = catalog_of(db).describe(options.table or "")
        timeout = store.config.timeouts.io.amount
        return draft_pipeline(db, table, source, options, timeout) if table else None


def _first_config(project: Path) -> Config:
    """The settings that will hold once the starter config is written."""
    database = os.environ.get("IMPORTER_DATABASE") or anchored(Config().database, project)
    return Config(database=database, pipelines=str(project / Config().pipelines))


def start(path: Path, database: str | None, source: str | None, flags: dict[str, Any]) -> Started:
    """Write the config unless it is there, and a pipeline for the source. An error writes none."""
    project, new = Path(anchored(".", path.parent)), not os.path.lexists(path)
    config = _first_config(project) if new else load_config(path)
    shared, started, texts = shareable(config, database), Started(), {}
    started.notes += [WITHHELD] * bool(database and not shared)
    if new:
        texts[path], shared = _config(shared), None
    else:
        started.kept.append(str(path))
    if source:
        if source == "-" or Path(source).is_fifo():
            raise UsageError("A pipeline needs a source that can be read again. Give a file.")
        check_values({"source": source, **flags}, "init")
        options = checked(flags, Options, "init")
        table = options.table or sources.table_name(source)
        (name,), folder = new_names([table]), Path(config.pipelines)
        if taken := pipelines.files(config).get(name):
            raise UsageError(f"{taken} is there already. Move it away, or give another --table.")
        timeout = config.timeouts.io.amount
        settings = {"source": _place(source, project, folder, timeout), "table": table}
        settings |= {"database": shared} if shared else {}
        settings |= {key: value for key, value in flags.items() if key not in ("key", "type")}
        file = Path(os.path.relpath(folder / f"{name}.yaml"))
        store = Store(config, database, create=False) if options.table else None
        if store and (draft := _draft(store, source, options, started.notes)):
            texts[file] = _for_existing_table(settings, draft)
            started.key, notes = draft.key, _remarks(draft)
        else:
            sample = scan_sample(source, options, timeout)
            texts[file] = _for_new_table(settings, sample)
            started.key, notes = sample.key, sample.notes
        started.pipeline = str(file) if Path(name).is_file() else name
        started.notes += notes
    for file, text in texts.items():
        create(file, text)
        started.created.append(str(file))
    return started
