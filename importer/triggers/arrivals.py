"""From a file that has arrived to at most one run."""

import logging
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from importer.api import sources
from importer.errors import UsageError
from importer.ledger import Ledger, marks, runs
from importer.settings import pipelines
from importer.settings.config import Config, expand, read_yaml
from importer.settings.pipelines import Pipeline
from importer.settings.values import dump, load
from importer.storage import Pinned, patterns
from importer.triggers.events import Notice
from importer.triggers.starting import DeclinedError, Starter

log = logging.getLogger("importer")


class Seen(Struct):
    """A file for which a pipeline has had a run."""

    file: Pinned
    content: str
    run: str


def wants(config: Config, pipeline: Pipeline, uri: str) -> bool:
    """Whether it is in the pipeline's source, and is not something that the pipeline wrote."""
    own = filter(None, [pipeline.archive, config.spool])
    return (
        patterns.names(pipeline.source, uri)
        and uri != pipeline.rejects
        and not any(patterns.within(folder, uri) for folder in own)
    )


def noticed(config: Config, pipeline: Pipeline, notice: Notice) -> bool:
    return any(wants(config, pipeline, uri) for uri in notice.uris)


def might_want(config: Config, broken: str, notice: Notice) -> bool:
    """Whether a broken pipeline may want the object once it is mended."""
    try:
        source = read_yaml(pipelines.files(config)[broken]).get("source")
    except (UsageError, KeyError):
        return True
    with suppress(UsageError):  # A variable is unset, so it is not meant for this machine.
        return any(patterns.names(str(expand(source, broken)), uri) for uri in notice.uris)
    return False


def oldest_first(file: Pinned, event_time: str = "") -> tuple[float, str, str]:
    """S3 dates an object to the second, and its event more finely."""
    return file.modified, event_time, file.uri


def _seen(ledger: Ledger, kind: str, name: str, lock: bool = False) -> Seen | None:
    stored = marks.get(ledger, kind, name, lock)
    return load(stored, Seen) if stored else None


def _mark(pipeline: Pipeline, file: Pinned) -> str:
    return f"{pipeline.name} {file.uri}"


def is_known(starter: Starter, pipeline: Pipeline, file: Pinned) -> bool:
    with starter.store(pipeline).session() as ledger:
        last = _seen(ledger, "seen", _mark(pipeline, file))
    return last is not None and last.file == file


def _is_news(ledger: Ledger, pipeline: Pipeline, new: Seen) -> bool:
    """Locks the marks that it reads."""
    file = new.file
    snapshot = _seen(ledger, "snapshot", pipeline.name, lock=True) if pipeline.snapshots else None
    last = _seen(ledger, "seen", _mark(pipeline, file), lock=True)
    if last and last.file == file:
        return False
    for loaded in filter(None, [last, snapshot]):
        if file.modified < loaded.file.modified:
            message = "Skipped %s: it is older than the %s that was loaded last."
            log.warning(message, file.uri, loaded.file.name, extra={"pipeline": pipeline.name})
            return False
    if not last or last.content != new.content:
        return True
    # The same bytes were sent again. That is news only if the table does not hold them.
    where = "WHERE id = ? AND status IN ('failed', 'cancelled', 'overtaken')"
    failed = runs.select(ledger, where, last.run)
    if failed or (snapshot and snapshot.file.uri != file.uri):
        return True
    marks.put(ledger, "seen", _mark(pipeline, file), dump(replace(last, file=file)))
    return False


def take(
    starter: Starter, pipeline: Pipeline, file: Pinned, settled: Callable[[], None] = lambda: None
) -> None:
    """Load the file if it is news. `settled` is called once no crash can lose it."""
    if not wants(starter.client.config, pipeline, file.uri) or is_known(starter, pipeline, file):
        settled()
        return
    if file.uri != pipeline.source:
        try:
            pipeline.check_one_of_many()
        except ValueError as error:
            raise UsageError(f"{error}.") from None
    # A newer run would overtake one that has died, and that file's rows would be lost.
    starter.resume(pipeline, wait=True)
    if starter.stop.is_set():
        return
    new = Seen(file, sources.identity([file], by_content=True)[0], "")

    def claim(ledger: Ledger, run_id: str) -> None:
        if not _is_news(ledger, pipeline, new):
            raise DeclinedError
        seen = dump(replace(new, run=run_id))
        marks.put(ledger, "seen", _mark(pipeline, file), seen)
        if pipeline.snapshots:
            marks.put(ledger, "snapshot", pipeline.name, seen)

    with starter.store(pipeline).session() as ledger, ledger.transaction():
        news = _is_news(ledger, pipeline, new)
    run = starter.record(pipeline, claim, file) if news else None
    try:
        settled()
    finally:
        if run:
            starter.carry_out(pipeline, *run)
