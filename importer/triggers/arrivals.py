"""From a file that has arrived to at most one run."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import itemgetter

from msgspec.structs import replace

from importer.api import sources
from importer.errors import ImporterError, TransientError, UsageError
from importer.ledger import Ledger, marks, runs
from importer.ledger.marks import UNLOADED, Seen
from importer.settings import pipelines
from importer.settings.config import Config, expand, read_yaml
from importer.settings.pipelines import Pipeline
from importer.storage import Pinned, patterns
from importer.triggers.events import Notice
from importer.triggers.starting import DeclinedError, Starter

log = logging.getLogger("importer")
Settled = Callable[[], None]
"""Called once no crash can lose the file."""
Complain = Callable[[ImporterError], None]


def wants(config: Config, pipeline: Pipeline, uri: str) -> bool:
    """Whether it is in the pipeline's source, and is not something that the pipeline wrote."""
    return patterns.names(pipeline.source, uri) and not sources.is_output(config, pipeline, uri)


def noticed(config: Config, pipeline: Pipeline, notice: Notice) -> bool:
    return any(wants(config, pipeline, uri) for uri in notice.uris)


def might_want(config: Config, broken: str, notice: Notice) -> bool:
    """Whether a broken pipeline may want the object once it is mended."""
    try:
        keys = read_yaml(pipelines.files(config)[broken])
    except (UsageError, KeyError):
        return True
    if not isinstance(source := keys.get("source"), str):
        return "export" not in keys
    with suppress(UsageError):  # A variable is unset, so it is not meant for this machine.
        return any(patterns.names(str(expand(source, broken)), uri) for uri in notice.uris)
    return False


def is_known(starter: Starter, pipeline: Pipeline, file: Pinned) -> bool:
    with starter.store(pipeline).session() as ledger:
        last = marks.seen(ledger, pipeline.name, file.uri)
    return last is not None and last.file == file


def _is_news(ledger: Ledger, pipeline: Pipeline, new: Seen) -> bool:
    """Locks the marks that it reads."""
    file = new.file
    snapshot = marks.seen(ledger, pipeline.name, None, lock=True) if pipeline.snapshots else None
    last = marks.seen(ledger, pipeline.name, file.uri, lock=True)
    if last and last.file == file:
        return False
    for loaded in filter(None, [last, snapshot]):
        if file.modified < loaded.file.modified:
            message = "Skipped %s: it is older than the %s that was loaded last."
            log.warning(message, file.uri, loaded.file.name, extra={"pipeline": pipeline.name})
            return False
    if not last or not (last.content == new.content or last.file.same(file)):
        return True
    # The same bytes were sent again. That is news only if the table does not hold them.
    failed = (run := runs.by_id(ledger, last.run)) and run.status in UNLOADED
    if failed or (snapshot and snapshot.file.uri != file.uri):
        return True
    marks.put_seen(ledger, pipeline.name, file.uri, replace(last, file=file))
    return False


def take(
    starter: Starter, pipeline: Pipeline, file: Pinned, settled: Settled = lambda: None
) -> None:
    """Load the file if it is news."""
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

    def on_record(ledger: Ledger, run_id: str) -> None:
        if not _is_news(ledger, pipeline, new):
            raise DeclinedError
        marks.put_seen(ledger, pipeline.name, file.uri, replace(new, run=run_id))
        if pipeline.snapshots:
            marks.put_seen(ledger, pipeline.name, None, replace(new, run=run_id))

    with starter.store(pipeline).session() as ledger, ledger.transaction():
        news = _is_news(ledger, pipeline, new)
    run = starter.record(pipeline, on_record, file) if news else None
    try:
        settled()
    finally:
        if run:
            starter.execute(pipeline, run)


@contextmanager
def sparing(complain: Complain) -> Iterator[None]:
    """One file's trouble spares the others. An outage stops them all, to keep their order."""
    try:
        yield
    except TransientError:
        raise
    except ImporterError as error:
        complain(error)


def take_noticed(
    starter: Starter,
    pipeline: Pipeline,
    notices: Iterable[tuple[Notice, Settled]],
    complain: Complain,
) -> None:
    """Load the objects that events speak of, oldest first."""
    found = []
    for notice, settled in notices:
        with sparing(complain):
            if file := notice.pin(starter.client.config.timeouts.io.amount):
                found.append((sources.oldest_first(file, notice.time), notice, settled))
            else:
                settled()
    for _, notice, settled in sorted(found, key=itemgetter(0)):
        if starter.stop.is_set():
            return
        with sparing(complain):
            # It may have been replaced or archived while the ones before it loaded.
            if file := notice.pin(starter.client.config.timeouts.io.amount):
                take(starter, pipeline, file, settled)
            else:
                settled()
