"""Archiving or deleting a run's source, and noticing a sender that went on writing to it."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath

from importer import signals, storage
from importer.errors import SourceChangedError, SourceMissingError
from importer.ledger import Ledger, Store, appended, kv, transitions
from importer.ledger.runs import Run
from importer.ledger.specs import Spec
from importer.settings.hooks import Archive
from importer.settings.modes import APPENDING
from importer.settings.values import dump, load
from importer.storage import Pinned

log = logging.getLogger("importer")
KIND = "archived"
WATCHED = 100
"""So many of a pipeline's latest archived files are looked at."""


def clean_up(store: Store, run: Run, spec: Spec) -> None:
    """Only the version that was read is archived or removed."""
    signals.emit("cleanup.starting")
    cleanup, notes, moved = spec.options.cleanup, [], {}
    for file in (file for file in spec.files if not file.uri.startswith(spec.spool)):
        with suppress(SourceChangedError, SourceMissingError):
            if isinstance(cleanup, Archive):
                name, folder = PurePosixPath(file.name), cleanup.archive.rstrip("/")
                place = f"{folder}/{name}"
                if storage.exists(place, file.timeout):
                    digest = hashlib.sha256(f"{run.id}{file.uri}".encode()).hexdigest()[:8]
                    place = f"{folder}/{name.stem}.{digest}{name.suffix}"
                storage.move(file, place)
                moved[file] = place
            else:
                storage.remove(file)
        if storage.exists(file.uri, file.timeout):
            notes.append(f"{file.uri} changed after it was read, and stays for the next run.")
    with store.session() as ledger:
        _record(ledger, run, moved)
        notes += late_writes(ledger, run.pipeline) if run.pipeline else []
        for note in notes:
            log.warning("%s", note, extra={"run": run.id})
        if notes:
            transitions.add_notes(ledger, run.id, *notes)


def _sizes(ledger: Ledger, pipeline: str, lock: bool = False) -> dict[str, int]:
    return load(kv.get(ledger, KIND, pipeline, lock) or "{}", dict[str, int])


def _record(ledger: Ledger, run: Run, moved: Mapping[Pinned, str]) -> None:
    """Note where files went, so that an append from there loads only the late rows."""
    local = {file: place for file, place in moved.items() if not storage.is_remote(place)}
    if not (local and run.pipeline):
        return
    with ledger.transaction():
        sizes = _sizes(ledger, run.pipeline, lock=True)
        sizes |= {place: file.size for file, place in local.items()}
        kv.put(ledger, KIND, run.pipeline, dump(dict(list(sizes.items())[-WATCHED:])))
        if run.mode in APPENDING:
            found = appended.get(ledger, run, [file.uri for file in local])
            for positions in found.values():
                for position in positions:
                    position.grown = False
            appended.put(ledger, run, {place: found[file.uri] for file, place in local.items()})


def late_writes(ledger: Ledger, pipeline: str) -> list[str]:
    """A message for each archived file that has grown since the last call."""
    grown = {}
    for place, size in _sizes(ledger, pipeline).items():
        with suppress(SourceMissingError):
            if (now := storage.pin(place, ledger.db.timeout).size) > size:
                grown[place] = now
    if grown:
        with ledger.transaction():
            kv.put(ledger, KIND, pipeline, dump(_sizes(ledger, pipeline, lock=True) | grown))
    return [
        f"{place} grew after it was archived, so its last rows are not loaded."
        f" Load them with `importer run {pipeline} --source {place}`."
        for place in grown
    ]
