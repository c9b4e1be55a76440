"""Private servers on loopback, each on a free port, from Debian's packages.

TEST_SERVERS names a folder with another PostgreSQL, and with MySQL to take MariaDB's place.
"""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pymysql

PASSWORD = "s3cret-Passw0rd"
OTHER_SERVERS = os.environ.get("TEST_SERVERS")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what="a condition", seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.03)
    return result


def program(name):
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = filter(None, [OTHER_SERVERS, *map(str, versions), os.environ["PATH"], "/usr/sbin"])
    found = shutil.which(name, path=os.pathsep.join(folders))
    assert found, f"{name} is not installed; scripts/test installs it"
    return found


class Server:
    """A process with a folder of its own. Under root it runs as nobody."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="importer-server-"))
        self.port = free_port()
        self.user = {"user": "nobody", "group": "nogroup"} if os.geteuid() == 0 else {}
        if self.user:
            shutil.chown(self.folder, "nobody")
        self.process = None

    def call(self, *command, **options):
        subprocess.run(
            command, check=True, capture_output=True, cwd=self.folder, **self.user, **options
        )

    def ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(),
                stdout=log,
                stderr=log,
                cwd=self.folder,
                start_new_session=True,
                **self.user,
            )

        def up():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            return self.ready()

        wait_for(up, type(self).__name__)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # As abrupt as a crash.

    def __init__(self, settings=("fsync=off", "max_connections=200")):
        super().__init__()
        self.settings = settings
        (self.folder / "password").write_text(PASSWORD)
        options = ["-U", "owner", "-E", "UTF8", "--locale=C", "--no-sync", "--auth=password"]
        self.call(program("initdb"), *options, "--pwfile=password", "data")

    def command(self):
        settings = [f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories="]
        return [
            program("postgres"),
            "-D",
            "data",
            *(f"--{one}" for one in [*settings, *self.settings]),
        ]

    def ready(self):
        check = [
            program("pg_isready"),
            "-q",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-U",
            "owner",
        ]
        return subprocess.run(check).returncode == 0

    def url(self, name="postgres", user="owner"):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{self.port}/{name}"


class Redis(Server):
    stop_signal = signal.SIGKILL

    def command(self):
        return [
            program("redis-server"),
            "--port",
            str(self.port),
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--requirepass",
            PASSWORD,
        ]

    def url(self):
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}/3"


class Mariadb(Server):
    stop_signal = signal.SIGKILL

    def __init__(
        self,
        settings=(
            "innodb-flush-log-at-trx-commit=2",
            "loose-innodb-log-file-size=16M",
            "innodb-buffer-pool-size=64M",
        ),
        mysql=bool(OTHER_SERVERS),
    ):
        super().__init__()
        self.base = [
            program("mysqld" if mysql else "mariadbd"),
            "--no-defaults",
            f"--datadir={self.folder}/data",
            *(f"--{one}" for one in settings),
        ]
        if mysql:
            self.base += ["--mysqlx=off", "--skip-log-bin"]
            self.call(*self.base, "--initialize-insecure")
        else:
            self.call(program("mariadb-install-db"), *self.base[1:], "--skip-test-db")
        (self.folder / "init.sql").write_text(
            f"CREATE USER IF NOT EXISTS owner IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO owner WITH GRANT OPTION;\n"
        )

    def command(self):
        places = [
            f"--socket={self.folder}/socket",
            f"--init-file={self.folder}/init.sql",
            f"--tmpdir={self.folder}",
        ]
        return [
            *self.base,
            *places,
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
            "--character-set-server=utf8mb4",
        ]

    def ready(self):
        try:
            pymysql.connect(
                host="127.0.0.1", port=self.port, user="owner", password=PASSWORD
            ).close()
        except pymysql.Error:
            return False
        return True

    def url(self, name="mysql", user="owner"):
        return f"mysql://{user}:{PASSWORD}@127.0.0.1:{self.port}/{name}"


class Pgbouncer(Server):
    """In transaction mode, with few enough server connections that clients must share them."""

    stop_signal = signal.SIGKILL

    def __init__(self, postgres):
        super().__init__()
        (self.folder / "users").write_text(f'"owner" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_file = users\npool_mode = transaction\ndefault_pool_size ="
            " 3\nserver_round_robin = 1\n"
        )

    def command(self):
        return [program("pgbouncer"), "pgbouncer.ini"]
