"""A `snapshots` pipeline that is run by hand or by schedule, which loads only its newest file."""

import logging

from importer import storage
from importer.api import sources
from importer.api.submit import Claim, Ticket, claiming, submit
from importer.errors import InputError, UsageError
from importer.ledger import Ledger, Store, marks
from importer.settings.options import Options
from importer.settings.pipelines import Pipeline
from importer.storage import Pinned, patterns

log = logging.getLogger("importer")


def _age(file: Pinned) -> tuple[float, str]:
    """The order in which a trigger takes files."""
    return file.modified, file.uri


def _is_stale(ledger: Ledger, pipeline: Pipeline, file: Pinned, lock: bool = False) -> bool:
    last = marks.seen(ledger, pipeline.name, None, lock)
    return last is not None and last.file.uri != file.uri and _age(file) < _age(last.file)


def submit_newest(
    store: Store,
    pipeline: Pipeline,
    options: Options,
    claim: Claim = lambda ledger, run_id: None,
    mark: bool = True,
) -> Ticket:
    """Record the run together with `claim`. With `mark`, no older file will load after it."""
    own = [folder for folder in (pipeline.archive, store.config.spool) if folder]
    source: sources.Source
    try:
        files = [
            file
            for file in storage.find(pipeline.source)
            if file.uri == pipeline.source
            or not (file.uri == pipeline.rejects or any(patterns.within(f, file.uri) for f in own))
        ]
        source = sources.Unavailable(pipeline.source)
    except (InputError, UsageError) as error:
        files, source = [], sources.Unavailable(pipeline.source, error)
    newest = max(files, key=_age, default=None)
    store.allow_creation()
    if newest and mark:
        with store.session() as ledger:
            if _is_stale(ledger, pipeline, newest):  # The cleanup has taken the newer one.
                log.warning(
                    "Skipped %s: it is older than the snapshot that was loaded last."
                    " --source loads it anyway.",
                    newest.uri,
                )
                newest = None
    mark = mark and not options.dry_run
    content = sources.identity([newest], by_content=True)[0] if newest and mark else ""

    def claim_and_mark(ledger: Ledger, run_id: str) -> None:
        claim(ledger, run_id)
        if not (newest and mark):
            return
        if _is_stale(ledger, pipeline, newest, lock=True):
            raise InputError(f"A newer snapshot than {newest.name} has just been loaded.")
        for uri in (None, newest.uri):
            marks.put_seen(ledger, pipeline.name, uri, marks.Seen(newest, content, run_id))
        for file in files:  # The watcher tells an older file by its time, which these share.
            if file.modified == newest.modified and file != newest:
                marks.put_seen(ledger, pipeline.name, file.uri, marks.Seen(file, "", run_id))

    with claiming(claim_and_mark):
        return submit(store, pipeline.source if newest else source, options, pipeline.name, newest)
