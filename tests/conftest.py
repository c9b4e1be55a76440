import os
import secrets

import pytest

from tests.support import databases, servers
from tests.support.command import Command
from tests.support.fleet import Fleet

KINDS = ["sqlite", "postgres", "mariadb"]


@pytest.fixture(scope="session", autouse=True)
def key_folder(tmp_path_factory):
    """Fixtures that outlive a test must not make a key in the real home either."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has a folder of its own, and none of the developer's settings."""
    for name in [name for name in os.environ if name.startswith(("IMPORTER_", "PG", "AWS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def postgres_server():
    with servers.Postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    name, admin = f"test_{secrets.token_hex(4)}", databases.Postgresql(postgres_server.url())
    admin.sql(f"CREATE DATABASE {name}")
    yield databases.Postgresql(postgres_server.url(name))
    admin.sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def mariadb_server():
    with servers.Mariadb() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_itself():
    with servers.Mariadb(mysql=False) as server:
        yield server


@pytest.fixture
def mariadb(request):
    """Its database stays until the server goes, as a killed run may still hold locks in it."""
    itself = servers.OTHER_SERVERS and request.node.get_closest_marker("mariadb_only")
    mariadb_server = request.getfixturevalue("mariadb_itself" if itself else "mariadb_server")
    name = f"test_{secrets.token_hex(4)}"
    databases.Mysql(mariadb_server.url()).sql(f"CREATE DATABASE {name}")
    return databases.Mysql(mariadb_server.url(name))


@pytest.fixture
def sqlite(tmp_path):
    return databases.Sqlite(tmp_path / "importer.db")


@pytest.fixture(params=KINDS)
def db(request, monkeypatch):
    """Each kind of database in turn, as the default one."""
    scratch = request.getfixturevalue(request.param)
    monkeypatch.setenv("IMPORTER_DATABASE", scratch.url)
    return scratch


@pytest.fixture
def cli(tmp_path):
    command = Command(tmp_path)
    yield command
    command.close()


@pytest.fixture
def file(tmp_path):
    """Writes lines to a file, and gives its path."""

    def write(*lines, name="items.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    return write


@pytest.fixture
def broker():
    with servers.Redis() as server:
        yield server


@pytest.fixture
def fleet(cli, broker, postgres):
    return Fleet(cli, broker, postgres)
