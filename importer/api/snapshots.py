"""A `snapshots` pipeline that is run by hand or by schedule, which loads only its newest file."""

import logging

from importer.api import sources
from importer.api.submit import Claim, Ticket, claiming, submit
from importer.errors import InputError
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
    candidates: list[Pinned] = []

    def choose(files: list[Pinned]) -> Pinned | None:
        candidates[:] = (
            file
            for file in files
            if file.uri == pipeline.source
            or not (file.uri == pipeline.rejects or any(patterns.within(f, file.uri) for f in own))
        )
        newest = max(candidates, key=_age, default=None)
        if newest and mark and store.exists():
            with store.session() as ledger:
                if _is_stale(ledger, pipeline, newest):  # The cleanup has taken the newer one.
                    log.warning(
                        "Skipped %s: it is older than the snapshot that was loaded last."
                        " --source loads it anyway.",
                        newest.uri,
                    )
                    return None
        return newest

    source = sources.OneOf(pipeline.source, choose)

    def claim_and_mark(ledger: Ledger, run_id: str) -> None:
        claim(ledger, run_id)
        if not (newest := source.chosen) or not mark or options.dry_run:
            return
        if _is_stale(ledger, pipeline, newest, lock=True):
            raise InputError(f"A newer snapshot than {newest.name} has just been loaded.")
        marks.put_seen(ledger, pipeline.name, None, marks.Seen(newest, "", run_id))
        # The watcher tells an older file by its time, so it must know those that share this one's.
        for file in candidates:
            if file.modified == newest.modified and file != newest:
                marks.put_seen(ledger, pipeline.name, file.uri, marks.Seen(file, "", run_id))

    with claiming(claim_and_mark):
        return submit(store, source, options, pipeline.name)
