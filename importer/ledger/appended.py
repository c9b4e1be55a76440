"""How much of each file has been appended to a table. It outlives the runs that did it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from importer.ledger import chunks, kv, runs, specs
from importer.ledger.runs import Run
from importer.ledger.specs import Spec
from importer.ledger.store import Ledger
from importer.ledger.stored import ByteRange, Position, StoredCoordinates
from importer.settings.values import dump, load
from importer.storage import is_remote

KIND = "appended"


def _name(run: Run, uri: str) -> str:
    """A file that is reached through a link is the same file."""
    return f"{run.target} {run.scope} {uri if is_remote(uri) else Path(uri).resolve()}"


def get(ledger: Ledger, run: Run, uris: Sequence[str]) -> dict[str, list[Position]]:
    """Each file's positions, oldest first, with all the chunks that are done."""
    stored = kv.get_many(ledger, KIND, [_name(run, uri) for uri in uris])
    found = {uri: load(stored.get(_name(run, uri), "[]"), list[Position]) for uri in uris}
    if not stored:
        found |= _from_last_run(ledger, run, uris)
    _add_done_chunks(ledger, (one for positions in found.values() for one in positions))
    return found


def put(ledger: Ledger, run: Run, positions: Mapping[str, list[Position]]) -> None:
    kv.put_many(ledger, KIND, {_name(run, uri): dump(one) for uri, one in positions.items()})


def keep(ledger: Ledger, run: Run, spec: Spec) -> None:
    """Save what a run's chunks say, before they are pruned."""
    uris = [file.uri for file in spec.files if not file.uri.startswith(spec.spool)]
    found = get(ledger, run, uris)
    put(ledger, run, {uri: positions for uri, positions in found.items() if positions})


def _from_last_run(ledger: Ledger, run: Run, uris: Sequence[str]) -> dict[str, list[Position]]:
    """The first release stored no positions, but the chunks of its last run say the same."""
    where = "WHERE target = ? AND scope = ? AND source = ? AND mode = 'append' AND planned = 1"
    wanted = set(uris)
    return {
        file.uri: [Position(last.pipeline, file.size, last.id, part)]
        for last in runs.select(
            ledger, f"{where} ORDER BY turn DESC LIMIT 1", run.target, run.scope, run.source
        )
        for part, file in enumerate(specs.unverified_spec(ledger, last.id).files)
        if file.uri in wanted
    }


def _add_done_chunks(ledger: Ledger, positions: Iterable[Position]) -> None:
    by_run: dict[str, dict[int, Position]] = defaultdict(dict)
    for position in positions:
        if position.run:
            by_run[position.run][position.part], position.run = position, None
    for run_id, parts in by_run.items():
        missing = set()
        for chunk in chunks.of_run(ledger, run_id, "load"):
            rows = 0
            for span in load(chunk.coordinates, StoredCoordinates).spans:
                rows += span.rows
                one = parts.get(span.part)
                if not one or (one.ranges and span.start < one.ranges[-1].stop):
                    continue  # The same file was appended again, on purpose.
                if chunk.state != "done":
                    missing.add(span.part)
                    if not chunk.begun:
                        continue
                one.ranges.append(ByteRange(span.start, span.stop, span.checksum))
                one.gaps |= span.part in missing
                one.last_row = run_id, chunk.number, rows - 1
