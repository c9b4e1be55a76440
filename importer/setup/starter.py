"""A first config.yaml, and a pipeline from a sample."""

import glob
import os
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from importer import storage
from importer.api import sources
from importer.columns import Column
from importer.columns.names import new_names
from importer.errors import UsageError
from importer.settings import pipelines
from importer.settings.config import Config, anchored, load_config
from importer.settings.options import Options
from importer.settings.validation import check_values
from importer.settings.values import checked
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


def _pipeline(settings: Mapping[str, Any], sample: Sample) -> str:
    notes = [f"Written from a sample of {sample.rows:,} rows.", *sample.notes]
    lines = [comment(line) for note in notes for line in textwrap.wrap(note, 98)]
    lines += [f"{key}: {inline(value)}" for key, value in settings.items()]
    lines.append(KEYED.format(key=inline(list(sample.key))) if sample.key else KEYLESS)
    lines += ["", "# The types of a new table. `from: HEADER` gives a column a name of your own."]
    return "\n".join([*lines, "columns:", *map(_column, sample.columns), IDEAS])


def start(path: Path, database: str | None, source: str | None, flags: dict[str, Any]) -> Started:
    """Write the config unless it is there, and a pipeline for the source. An error writes none."""
    project, new = Path(anchored(".", path.parent)), not os.path.lexists(path)
    config = Config(pipelines=str(project / Config().pipelines)) if new else load_config(path)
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
        sample = scan_sample(source, options, timeout)
        settings = {"source": _place(source, project, folder, timeout), "table": table}
        settings |= {"database": shared} if shared else {}
        settings |= {key: value for key, value in flags.items() if key not in ("key", "type")}
        file = Path(os.path.relpath(folder / f"{name}.yaml"))
        texts[file] = _pipeline(settings, sample)
        started.pipeline = str(file) if Path(name).is_file() else name
        started.key, started.notes = sample.key, started.notes + sample.notes
    for file, text in texts.items():
        create(file, text)
        started.created.append(str(file))
    return started
