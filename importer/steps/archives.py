"""Noticing that a sender which could not be seen went on writing to an archived file."""

from collections.abc import Mapping
from contextlib import suppress

from importer import storage
from importer.errors import SourceMissingError
from importer.ledger import Ledger, appended, marks
from importer.ledger.runs import Run
from importer.settings.values import dump, load
from importer.storage import Pinned

KIND = "archived"
WATCHED = 100
"""So many of a pipeline's latest archived files are looked at."""


def _sizes(ledger: Ledger, pipeline: str, lock: bool = False) -> dict[str, int]:
    return load(marks.get(ledger, KIND, pipeline, lock) or "{}", dict[str, int])


def record(ledger: Ledger, run: Run, moved: Mapping[Pinned, str]) -> None:
    """Note where files went, so that an append from there loads only the late rows."""
    local = {file: place for file, place in moved.items() if not storage.is_remote(place)}
    if not (local and run.pipeline):
        return
    with ledger.transaction():
        sizes = _sizes(ledger, run.pipeline, lock=True)
        sizes |= {place: file.size for file, place in local.items()}
        marks.put(ledger, KIND, run.pipeline, dump(dict(list(sizes.items())[-WATCHED:])))
        if run.mode == "append":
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
            marks.put(ledger, KIND, pipeline, dump(_sizes(ledger, pipeline, lock=True) | grown))
    return [
        f"{place} grew after it was archived, so its last rows are not loaded."
        f" Load them with `importer run {pipeline} --source {place}`."
        for place in grown
    ]
