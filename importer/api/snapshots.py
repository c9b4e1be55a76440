"""A `snapshots` pipeline that is run by hand or by schedule, which loads only its newest file."""

import logging

from importer.api import sources
from importer.api.submit import OnRecord
from importer.errors import InputError
from importer.ledger import Ledger, Store, kv
from importer.settings.pipelines import Pipeline
from importer.storage import Pinned

log = logging.getLogger("importer")


def _is_stale(ledger: Ledger, pipeline: Pipeline, file: Pinned, lock: bool = False) -> bool:
    last = kv.seen(ledger, pipeline.name, None, lock)
    return (
        last is not None
        and last.file.uri != file.uri
        and sources.oldest_first(file) < sources.oldest_first(last.file)
    )


def choose_newest(
    store: Store, pipeline: Pipeline, mark: bool, on_record: OnRecord | None
) -> tuple[sources.OneOf, OnRecord]:
    """The source to load, and what to record with its run. With `mark`, no older file follows."""
    candidates: list[Pinned] = []

    def choose(files: list[Pinned]) -> Pinned | None:
        candidates[:] = (
            file
            for file in files
            if file.uri == pipeline.source
            or not sources.is_output(store.config, pipeline, file.uri)
        )
        newest = max(candidates, key=sources.oldest_first, default=None)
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

    def record_marks(ledger: Ledger, run_id: str) -> None:
        if on_record:
            on_record(ledger, run_id)
        if not (newest := source.chosen) or not mark or pipeline.dry_run:
            return
        if _is_stale(ledger, pipeline, newest, lock=True):
            raise InputError(f"A newer snapshot than {newest.name} has just been loaded.")
        kv.put_seen(ledger, pipeline.name, None, kv.Seen(newest, "", run_id))
        # The watcher tells an older file by its time, so it must know those that share this one's.
        for file in candidates:
            if file.modified == newest.modified and file != newest:
                kv.put_seen(ledger, pipeline.name, file.uri, kv.Seen(file, "", run_id))

    return source, record_marks
