"""Many queued and local runs under random faults, each checked against the row-by-row model."""

import argparse
import contextlib
import tempfile
from pathlib import Path

from tests.support import databases, servers
from tests.support.command import Command
from tests.support.fleet import Fleet
from tests.support.storm import Storm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--faults", type=int, default=7, help="at most so many in each run")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="importer-soak-"))
    print(f"The logs are in {folder}.", flush=True)
    with (
        contextlib.chdir(folder),
        servers.Postgres() as postgres,
        servers.Redis() as redis,
        contextlib.closing(Command(folder)) as cli,
    ):
        storm = Storm(Fleet(cli, redis, databases.Postgresql(postgres.url())), postgres, args.seed)
        for number in range(1, args.runs + 1):
            storm.night(args.faults)
            if number % 10 == 0 or number == args.runs:
                print(f"{number} runs are right, after {storm.faults.total()} faults.", flush=True)
    for fault, count in sorted(storm.faults.items()):
        print(f"{count:6} {fault}")


if __name__ == "__main__":
    main()
