"""The files of `service-files`, given to the real Supervisor and to systemd's own checker."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from tests.support.fleet import ROWS
from tests.support.servers import PASSWORD, free_port, program, wait_for

ODD = "it's 100%n $HOME"


@pytest.fixture
def odd_config():
    path = Path(ODD, "config.yaml").absolute()
    path.parent.mkdir()
    secret = f"redis://:{PASSWORD}@127.0.0.1/3"
    path.write_text(json.dumps({"broker": secret, "timeouts": {"shutdown": "10m"}}))
    return path


def test_systemd_accepts_the_units(cli, odd_config):
    database = f"postgresql://me:{PASSWORD}@127.0.0.1/shop"
    cli("service-files", "systemd", "--config", odd_config, "--db", database, "--output", "units")
    units = sorted(Path("units").iterdir())
    checked = subprocess.run([program("systemd-analyze"), "verify", *units], capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
    assert len(units) == 4
    for text in (unit.read_text() for unit in units):
        assert {"Restart=always", "KillMode=mixed", "TimeoutStopSec=615"} <= set(text.splitlines())
        assert "it's 100%%n $$HOME/config.yaml\"" in text
        assert PASSWORD not in text
    cli("service-files", "systemd", "--output", "units", code=2)


def test_compose(cli, odd_config):
    services = yaml.safe_load(cli("service-files", "compose", "--config", odd_config).out)[
        "services"
    ]
    assert list(services) == ["worker", "scheduler", "watcher", "dashboard"]
    for service in services.values():
        assert (service["restart"], service["stop_grace_period"]) == ("always", "615s")
        assert service["working_dir"].endswith("100%n $$HOME")
        assert Path(service["build"], "Dockerfile").exists()
    assert "redis" in yaml.safe_load(cli("service-files", "compose").out)["services"]


@pytest.mark.parametrize(("kind", "name"), [("systemd", "a\nUser=b"), ("supervisor", "a ;b")])
def test_a_path_that_the_file_cannot_hold_is_refused(cli, file, kind, name):
    config = file("", name=f"{name}/config.yaml")
    assert not cli("service-files", kind, "--config", config, code=2).out


class Supervisor:
    """Runs the file for a config in a folder with an awkward name."""

    def __init__(self, fleet):
        self.fleet, self.process = fleet, None
        Path(ODD).mkdir()

    def start(self, **settings):
        self.fleet.configure(pipelines=str(Path("pipelines").absolute()), **settings)
        Path(ODD, "config.yaml").write_text(Path("config.yaml").read_text())
        flags = ["--config", f"{ODD}/config.yaml", "--concurrency", 1]
        text = self.fleet.cli("service-files", "supervisor", *flags).out
        # The dashboard's usual port may be someone else's.
        text = text.replace("importer dashboard", f"importer dashboard --port {free_port()}")
        Path("importer.conf").write_text(text)
        self.process = subprocess.Popen(
            [program("supervisord"), "-n", "-c", "importer.conf", "--childlogdir", Path.cwd()],
            stdout=subprocess.DEVNULL,
        )

    def worker(self, other_than=None):
        def announced():
            assert self.process.poll() is None
            return set(self.fleet.redis.hkeys("importer:workers")) - {other_than}

        return wait_for(announced, "a worker").pop()

    def log(self):
        return Path("supervisord.log").read_text()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(timeout=60) == 0

    def kill(self):
        if self.process and self.process.poll() is None:
            for process in [psutil.Process(self.process.pid), *self.family()]:
                with suppress(psutil.Error):
                    process.kill()
            self.process.wait()

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@pytest.fixture
def supervisor(fleet):
    running = Supervisor(fleet)
    yield running
    running.kill()


def test_under_supervisor_workers_come_back_and_a_stop_loses_nothing(fleet, supervisor):
    timeouts = {"io": "30s", "job": "40s", "retry_after": "50s", "shutdown": "60s"}
    supervisor.start(timeouts=timeouts)
    first = supervisor.worker()
    fleet.cli("queue", "restart")
    supervisor.worker(other_than=first)

    # Another client's uncommitted row holds the third chunk until Supervisor has begun to stop.
    fleet.db.sql("CREATE TABLE items (sku text PRIMARY KEY, qty bigint)")
    with fleet.db.connect() as other, other.transaction(force_rollback=True):
        other.execute("INSERT INTO items VALUES (%s, 0)", [ROWS[8][0]])
        run = fleet.submit()
        wait_for(lambda: fleet.db.count("pg_locks", "locktype = 'transactionid' AND NOT granted"))
        supervisor.process.terminate()
        wait_for(lambda: " to die" in supervisor.log())
    supervisor.stop()
    assert "stopped: importer-worker (exit status 0)" in supervisor.log()
    assert "not expected" not in supervisor.log()
    assert 12 <= fleet.db.count("items") < 20

    supervisor.start(timeouts=timeouts, worker={"max_time": "2s"})
    supervisor.worker(other_than=supervisor.worker())
    assert fleet.is_whole(run)
    assert fleet.db.count("_importer_attempts") == 0
