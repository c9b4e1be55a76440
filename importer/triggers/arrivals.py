"""From a file that has arrived to at most one run."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import itemgetter

from msgspec.structs import replace

from importer.api import sources
from importer.errors import ImporterError, TransientError, UsageError
from importer.ledger import Ledger, kv, runs
from importer.ledger.kv import UNLOADED, Seen
from importer.settings import pipelines
from importer.settings.config import Config, expand, read_yaml
from importer.settings.pipelines import Pipeline
from importer.storage import Pinned, patterns
from importer.triggers.events import Notification
from importer.triggers.starting import DeclinedError, Starter

log = logging.getLogger("importer")
Ack = Callable[[], None]
"""Called once no crash can lose the file."""
OnError = Callable[[ImporterError], None]


def wants(config: Config, pipeline: Pipeline, uri: str) -> bool:
    """Whether it is in the pipeline's source, and is not something that the pipeline wrote."""
    return patterns.names(pipeline.source, uri) and not sources.is_output(config, pipeline, uri)


def wants_any(config: Config, pipeline: Pipeline, notice: Notification) -> bool:
    return any(wants(config, pipeline, uri) for uri in notice.uris)


def might_want(config: Config, broken: str, notice: Notification) -> bool:
    """Whether a broken pipeline may want the object once it is fixed."""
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
        last = kv.seen(ledger, pipeline.name, file.uri)
    return last is not None and last.file == file


def _is_new(ledger: Ledger, pipeline: Pipeline, new: Seen) -> bool:
    """Locks the entries that it reads."""
    file = new.file
    snapshot = kv.seen(ledger, pipeline.name, None, lock=True) if pipeline.snapshots else None
    last = kv.seen(ledger, pipeline.name, file.uri, lock=True)
    if last and last.file == file:
        return False
    for loaded in filter(None, [last, snapshot]):
        if file.modified < loaded.file.modified:
            message = "Skipped %s: it is older than the %s that was loaded last."
            log.warning(message, file.uri, loaded.file.name, extra={"pipeline": pipeline.name})
            return False
    if not last or not (last.content == new.content or last.file.same(file)):
        return True
    # The same bytes were sent again. They count as new only if the table does not hold them.
    failed = (run := runs.by_id(ledger, last.run)) and run.status in UNLOADED
    if failed or (snapshot and snapshot.file.uri != file.uri):
        return True
    kv.put_seen(ledger, pipeline.name, file.uri, replace(last, file=file))
    return False


def take(starter: Starter, pipeline: Pipeline, file: Pinned, ack: Ack = lambda: None) -> None:
    """Load the file if it is new."""
    if not wants(starter.client.config, pipeline, file.uri) or is_known(starter, pipeline, file):
        ack()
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
        if not _is_new(ledger, pipeline, new):
            raise DeclinedError
        kv.put_seen(ledger, pipeline.name, file.uri, replace(new, run=run_id))
        if pipeline.snapshots:
            kv.put_seen(ledger, pipeline.name, None, replace(new, run=run_id))

    with starter.store(pipeline).session() as ledger, ledger.transaction():
        is_new = _is_new(ledger, pipeline, new)
    run = starter.record(pipeline, on_record, file) if is_new else None
    try:
        ack()
    finally:
        if run:
            starter.execute(pipeline, run)


@contextmanager
def isolated(on_error: OnError) -> Iterator[None]:
    """One file's error does not stop the others. An outage stops them all, to keep their order."""
    try:
        yield
    except TransientError:
        raise
    except ImporterError as error:
        on_error(error)


def take_notified(
    starter: Starter,
    pipeline: Pipeline,
    notices: Iterable[tuple[Notification, Ack]],
    on_error: OnError,
) -> None:
    """Load the objects that events speak of, oldest first."""
    timeout, found = starter.client.config.timeouts.io.amount, []
    for notice, ack in notices:
        with isolated(on_error):
            if file := notice.pin(timeout):
                found.append((sources.oldest_first(file, notice.time), notice, ack))
            else:
                ack()
    for _, notice, ack in sorted(found, key=itemgetter(0)):
        if starter.stop.is_set():
            return
        with isolated(on_error):
            # It may have been replaced or archived while the ones before it loaded.
            if file := notice.pin(timeout):
                take(starter, pipeline, file, ack)
            else:
                ack()
