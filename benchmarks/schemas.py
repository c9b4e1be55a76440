"""Many random schemas, each checked against plain SQL on a twin database."""

import argparse
import contextlib
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from tests.support import databases, servers
from tests.support.schemas.compare import MismatchError
from tests.support.schemas.trial import trials

SERVERS = {
    "postgres": (servers.Postgres, databases.Postgresql),
    "mariadb": (servers.Mariadb, databases.Mysql),
}
KINDS = ["sqlite", *SERVERS]


@contextlib.contextmanager
def scratch(kind: str, folder: Path) -> Iterator[databases.Scratch]:
    if kind == "sqlite":
        yield databases.Sqlite(folder / "shop.db")
        return
    server_type, database_type = SERVERS[kind]
    with server_type() as server:
        database_type(server.url()).sql("CREATE DATABASE shop")
        yield database_type(server.url("shop"))


def check(kind: str, seeds: list[int]) -> bool:
    failures, outcomes, features = defaultdict(list), Counter(), Counter()
    with (
        tempfile.TemporaryDirectory(prefix="importer-schemas-") as folder,
        contextlib.chdir(folder),
        scratch(kind, Path(folder)) as db,
        trials(db, Path(folder)) as trial_for,
    ):
        start = time.monotonic()
        for seed in seeds:
            trial = trial_for(seed)
            try:
                trial.run()
            except MismatchError as error:
                failures[error.kind].append(seed)
                print(f"{error}\n", flush=True)
            outcomes += trial.outcomes
            features.update(trial.features)
        seconds = (time.monotonic() - start) / len(seeds)
    for title, counts in (("seeds with each feature", features), ("outcomes", outcomes)):
        print(f"{kind}: {title}")
        for name, count in sorted(counts.items()):
            print(f"{count:6} {name}")
    passed = len(seeds) - sum(map(len, failures.values()))
    print(f"{kind}: {passed} of {len(seeds)} seeds passed, at {seconds:.2f} s each")
    for name, failed in sorted(failures.items()):
        print(f"{len(failed):6} {name}: seeds {' '.join(map(str, failed[:20]))}")
    sys.stdout.flush()
    return not failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, nargs="+", help="only these")
    parser.add_argument("--databases", nargs="+", choices=KINDS, default=KINDS)
    args = parser.parse_args()
    seeds = args.seeds or list(range(args.start, args.start + args.count))
    results = [check(kind, seeds) for kind in args.databases]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
