"""Whether pages stay flat: ten runs against 10,000, and ten rejects against a million."""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import importer
from benchmarks.places import places
from importer.dashboard import Gate, create_app
from importer.ledger import Store

ROUNDS = 30
PAGES = ("/", "/pipelines/prices", "/runs/{run}", "/failed", "/metrics")


def load(folder: Path, url: str, rejects: int) -> importer.Client:
    (folder / "pipelines").mkdir(parents=True)
    (folder / "config.yaml").write_text(f"database: {url}")
    (folder / "pipelines/prices.yaml").write_text(
        "{source: ../prices.csv, key: [sku], type: {price: integer}, expect_every: 26h}"
    )
    rows = (f"k{n},{n if n < 10 else 'ask'}\n" for n in range(rejects + 10))
    (folder / "prices.csv").write_text("sku,price\n" + "".join(rows))
    client = importer.Client(config=folder / "config.yaml")
    assert client.run("prices", {}).rows.rejected == rejects
    return client


def multiply(store: Store, total: int, days: float) -> None:
    """Copy the one run and its chunk, back over so many days."""
    with store.session() as ledger, ledger.transaction():
        for table, key in (("runs", "id"), ("chunks", "run_id")):
            names = [c.name for c in ledger.db.describe(f"_importer_{table}").columns]
            for row in ledger.query(f"SELECT {', '.join(names)} FROM {{{table}}}"):
                for n in range(1, total):
                    copy = dict(zip(names, row, strict=True)) | {
                        key: f"{n * 7919**3 % 16**12:012x}"
                    }
                    for name in copy.keys() & {"created_at", "started_at", "ended_at"}:
                        copy[name] -= 86400 * days * n / total
                    marks = ", ".join("?" * len(names))
                    ledger.execute(f"INSERT INTO {{{table}}} VALUES ({marks})", *copy.values())


def compare(title: str, clients: list[importer.Client], pages: tuple[str, ...]) -> None:
    """The two take turns, so that noise falls on both."""
    sites = [(create_app(one, Gate()).test_client(), one.status().run) for one in clients]
    for page in pages:
        times: list[list[float]] = [[], []]
        for _ in range(ROUNDS):
            for (web, run), taken in zip(sites, times, strict=True):
                start = time.perf_counter()
                assert web.get(page.format(run=run)).status_code == 200
                taken.append(1000 * (time.perf_counter() - start))
        few, many = map(statistics.median, times)
        print(f"{title:26}{page:20}{few:7.1f} ms{many:7.1f} ms{many / few:6.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "kinds", nargs="*", default=["sqlite", "postgres", "mariadb"], metavar="DATABASE"
    )
    parser.add_argument("--days", type=float, default=30, help="The time that the runs span.")
    given = parser.parse_args()
    for kind in given.kinds:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            server, clients = stack.enter_context(places(kind, folder)), []
            for n, (runs, rejects) in enumerate([(10, 10), (10_000, 10), (1, 10), (1, 10**6)]):
                place = stack.enter_context(server.fresh())
                clients.append(stack.enter_context(load(folder / str(n), place.url, rejects)))
                multiply(clients[-1].stores.get(), runs, given.days)
                place.settle()
            compare(f"{kind}, 10,000 runs", clients[:2], PAGES)
            compare(f"{kind}, 10^6 rejects", clients[2:], PAGES)


if __name__ == "__main__":
    main()
