"""Real workers around a private Redis."""

import json
import signal
from pathlib import Path

import redis

from tests.support.servers import Redis, free_port, wait_for

ROWS = [(f"k{n:02}", n) for n in range(20)]
SETTINGS = {
    "timeouts": {"io": "2s", "job": "4s", "retry_after": "5s", "shutdown": "20s"},
    "retries": {"tries": 3, "backoff": ["100ms"]},
}
PIPELINE = {
    "source": "../items.csv",
    "chunk_rows": 4,
    "finally": [{"command": ["sh", "-c", "cat >> ../finally.jsonl"]}],
}


class TlsRedis(Redis):
    """It also serves TLS on `tls_port`, under a certificate that it has signed itself."""

    def __init__(self):
        super().__init__()
        self.tls_port, self.certificate = free_port(), self.folder / "cert"
        request = "openssl req -x509 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
        self.call(*request.split(), "-keyout", "key", "-out", "cert")

    def command(self):
        tls = f"--tls-port {self.tls_port} --tls-cert-file cert --tls-key-file key"
        return [*super().command(), *tls.split(), "--tls-auth-clients", "no"]

    def tls_url(self):
        return (
            self.url().replace("redis:", "rediss:").replace(f":{self.port}/", f":{self.tls_port}/")
        )


class Fleet:
    """Its pipeline `items` loads ROWS in five chunks, and logs each `finally`."""

    def __init__(self, cli, server, db):
        self.cli, self.server, self.db = cli, server, db
        self.redis = redis.Redis.from_url(server.url())
        self.configure()
        self.pipeline()
        Path("items.csv").write_text("sku,qty\n" + "".join(f"{k},{n}\n" for k, n in ROWS))

    def configure(self, **settings):
        places = {"database": self.db.url, "broker": self.server.url()}
        Path("config.yaml").write_text(json.dumps(places | SETTINGS | settings))

    def pipeline(self, name="items", **keys):
        Path("pipelines").mkdir(exist_ok=True)
        usual = {"finally": PIPELINE["finally"]} if "export" in keys else PIPELINE
        Path(f"pipelines/{name}.yaml").write_text(json.dumps(usual | keys))

    def worker(self, *flags, faults=""):
        flags = flags if "--concurrency" in flags else ("--concurrency", 1, *flags)
        worker = self.cli.start("worker", *flags, faults=faults)

        def announced():
            assert worker.process.poll() is None, worker.err
            names = self.redis.hkeys("importer:workers")
            return any(name.endswith(f":{worker.process.pid}".encode()) for name in names)

        wait_for(announced, "the worker")
        return worker

    def submit(self, *args):
        return self.cli("run", *(args or ["items"]), "--detach", "--json").summary["run"]

    def ended(self, run, code=0):
        """Waits for the end and for the hooks."""
        wait_for(
            lambda: self.db.count("_importer_runs", f"id = '{run}' AND ended_at > 0 AND owed = 0"),
            "the run",
        )
        return self.cli("status", run, "--watch", "--json", code=code)

    def finals(self):
        path = Path("finally.jsonl")
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def is_whole(self, run):
        assert self.ended(run).rows == {"read": 20, "inserted": 20}
        assert self.db.rows("items") == ROWS
        assert (self.finals()[-1]["run"], self.finals()[-1]["status"]) == (run, "succeeded")
        return True

    @staticmethod
    def kill(worker):
        worker.signal(signal.SIGKILL)
        worker.process.wait()
