"""Random runs under random faults, each checked against the row-by-row model."""

import json
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import redis

from tests.support import model
from tests.support.servers import wait_for

SETTINGS = {
    "timeouts": {"io": "2s", "job": "3s", "retry_after": "4s", "shutdown": "20s"},
    "retries": {"tries": 50, "backoff": ["200ms"]},
}
SLOWLY = "chunk.committing:*:slow"
"""Each chunk lingers inside its transaction, which is where a fault does the most harm."""
FAULTS = f"{SLOWLY} always-cache"
"""Even these small tables are recalled from the cache."""
LOCAL = {"kill": 5, "freeze": 4, "restart the database": 1}
QUEUED = {
    "kill a child": 6,
    "kill a worker": 2,
    "freeze": 3,
    "deliver again": 4,
    "flush": 3,
    "restart redis": 1,
    "restart the database": 1,
}


class Storm:
    def __init__(self, fleet, postgres_server, seed):
        self.fleet, self.cli, self.db, self.server = fleet, fleet.cli, fleet.db, postgres_server
        self.rng, self.faults, self.runs = random.Random(seed), Counter(), 0
        fleet.configure(**SETTINGS)
        self.workers = [self.worker() for _ in range(2)]
        self.model, self.log = model.Model(), []
        self.model.create(self.db, "stock")
        self.db.sql(
            "CREATE TABLE log (depot int, sku text, qty int, price decimal(8, 2), tag text)"
        )

    def worker(self):
        return self.cli.start("worker", "--concurrency", 1, faults=FAULTS)

    def night(self, most_faults):
        rng, self.runs = self.rng, self.runs + 1
        mode = rng.choice(["upsert", "sync", "replace", "append"])
        keyless = mode == "append" or (mode == "replace" and rng.random() < 0.5)
        lines = model.random_lines(rng, rng.randint(30, 50), 25)
        source = model.write(Path(f"night{self.runs}.csv"), lines)
        queued, name = rng.random() < 0.6, f"night{self.runs}"
        self.fleet.pipeline(
            name,
            source=f"../{source}",
            table="log" if keyless else "stock",
            mode=mode,
            atomic=rng.random() < 0.2,
            chunk_rows=rng.randint(2, 4),
            max_deleted="100%",
            queued=queued,
        )
        self.meddle()
        (self.queued if queued else self.local)(name, most_faults)
        run = wait_for(lambda: self.ended(name), f"the end of {name}", 120)
        found = self.cli("status", run, "--json").summary
        assert found["status"] == "succeeded", found
        if keyless:
            rows = [row for cells in lines if (row := self.loose(cells))]
            counts = Counter(read=len(lines), inserted=len(rows), rejected=len(lines) - len(rows))
            counts["deleted"] = len(self.log) * (mode == "replace")
            self.log = rows + self.log * (mode == "append")
        else:
            counts, _ = self.model.apply(lines, sync=mode != "upsert")
        assert Counter(self.db.rows("log")) == Counter(self.log), name
        assert model.stored(self.db, "stock") == self.model.rows(), name
        assert found["rows"] == {count: counts[count] for count in found["rows"]}, name
        assert [run, "succeeded"] in [[one["run"], one["status"]] for one in self.fleet.finals()], (
            name
        )
        assert self.db.count("_importer_runs", f"pipeline = '{name}'") == 1
        Path(f"pipelines/{name}.yaml").unlink()

    def meddle(self):
        """Someone else edits a row between two runs, or deletes it."""
        table = self.model.table
        for key in self.rng.sample(sorted(table), min(1, len(table))):
            if self.rng.random() < 0.3:
                self.db.sql(f"DELETE FROM stock WHERE (depot, sku) = {key}")
                del table[key]
            else:
                self.db.sql(f"UPDATE stock SET qty = 5 WHERE (depot, sku) = {key}")
                table[key] = (*key, 5, *table[key][3:])

    @staticmethod
    def loose(cells):
        """Without a key, an empty sku is no fault."""
        row = model.parse([cells[0], "any", *cells[2:]])
        return row and (row[0], cells[1] or None, *row[2:])

    def state(self, name):
        with suppress(psycopg.Error):
            found = self.db.sql(
                f"SELECT id, ended_at > 0, owed FROM _importer_runs WHERE pipeline = '{name}'"
            )
            return found[0] if found else None
        return None

    def ended(self, name):
        run, over, owed = self.state(name) or (None, False, 0)
        return run if over and not owed else None

    def pick(self, weights):
        time.sleep(self.rng.uniform(0.02, 0.15))
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def freeze(self, process):
        """Now and then for longer than a lease."""
        process.signal(signal.SIGSTOP)
        time.sleep(self.rng.choices([0.2, 5], [15, 1])[0])
        process.signal(signal.SIGCONT)

    def local(self, name, most_faults):
        def start():
            # Once it has ended, the same command would be a new run. Any run pays what it owes.
            over = (self.state(name) or [0, 0])[1]
            command = ["items.csv", "--table", "spare", "--local"] if over else [name]
            return self.cli.start("run", *command, faults=FAULTS)

        process = start()
        wait_for(lambda: self.state(name), "the start")
        for _ in range(most_faults):
            fault = self.pick(LOCAL)
            if self.ended(name) or process.process.poll() is not None:
                break
            self.faults[f"local: {fault}"] += 1
            if fault == "freeze":
                self.freeze(process)
            elif fault == "kill":
                self.fleet.kill(process)
                process = start()
                time.sleep(0.4)
            else:
                self.server.restart()
        while process.process.wait(120) is not None and not self.ended(name):
            assert process.process.returncode in (1, -9), process.err
            process = start()

    def queued(self, name, most_faults):
        self.cli("run", name, "--detach")
        for _ in range(most_faults):
            fault, number = self.pick(QUEUED), self.rng.randrange(2)
            if self.ended(name):
                break
            self.faults[f"queued: {fault}"] += 1
            worker = self.workers[number]
            with suppress(psutil.Error, redis.ConnectionError):
                self.strike(fault, worker)
            if worker.process.poll() is not None:
                self.workers[number] = self.worker()

    def strike(self, fault, worker):
        client = self.fleet.redis
        if fault == "kill a child":
            for child in psutil.Process(worker.process.pid).children():
                if "multiprocessing" not in " ".join(child.cmdline()):
                    child.kill()
        elif fault == "kill a worker":
            self.fleet.kill(worker)
        elif fault == "freeze":
            self.freeze(worker)
        elif fault == "deliver again":
            taken = [
                json.dumps(json.loads(one)[0])
                for one in client.hvals("importer:queue:_kombu.unacked")
            ]
            for message in taken + client.lrange("importer:queue:imports", 0, -1):
                client.rpush("importer:queue:imports", message)
        else:
            {"flush": client.flushall, "restart redis": self.fleet.server.restart}.get(
                fault, self.server.restart
            )()
