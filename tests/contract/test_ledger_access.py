"""The ledger and the files beside it hold copies of rows, so they are closed to others."""

import gzip
import os
import re
import stat
from pathlib import Path

import pytest

import importer
from importer.ledger import migrations
from importer.setup.doctor import examine
from importer.storage import cache
from tests.support.servers import PASSWORD

ROWS = "SELECT, INSERT, UPDATE, DELETE"
LEDGER = ", ".join(f"_importer_{name}" for name in migrations.TABLES)


@pytest.fixture
def role(postgres, monkeypatch):
    monkeypatch.setenv("IMPORTER_DATABASE", postgres.url)
    name = f"Other {postgres.url.rpartition('/')[2]}"
    postgres.sql(f"CREATE ROLE \"{name}\" LOGIN PASSWORD '{PASSWORD}'")
    return name


def open_tables(postgres, role):
    allowed = f"has_any_column_privilege('{role}', oid, 'SELECT, INSERT, UPDATE')"
    return postgres.count("pg_class", f"relkind = 'r' AND relname ~ '^_importer' AND {allowed}")


def problems(url=None):
    return [one for one in examine(None, url) if one.level == "problem"]


@pytest.mark.parametrize("by_script", [False, True])
@pytest.mark.parametrize("schema", ["public", "Our books"])
def test_a_new_ledger_grants_nothing(postgres, role, cli, file, schema, by_script):
    file(f"ledger_schema: {schema}", name="config.yaml")
    postgres.sql(
        f'ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO "{role}", owner',
        "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC",
        f'ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO "{role}" WITH GRANT OPTION',
    )
    if by_script:
        postgres.sql(cli("init", "--sql").out)
    importer.run(file("id", 1))
    assert open_tables(postgres, role) == 0
    assert postgres.sql(
        f"SELECT has_schema_privilege('{role}', '{schema}', 'USAGE'),"
        f" has_table_privilege('{role}', 'items', 'INSERT')"
    ) == [(schema == "public", True)]
    assert not problems()


@pytest.mark.parametrize(
    "grant",
    [
        "GRANT ALL ON ALL TABLES IN SCHEMA public TO {0}",
        f"GRANT {ROWS} ON {LEDGER} TO PUBLIC",
        "GRANT SELECT (data) ON _importer_changes TO {0}",
        f"ALTER DEFAULT PRIVILEGES GRANT {ROWS} ON TABLES TO {{0}};"
        f"GRANT {ROWS} ON {LEDGER} TO {{0}}",
    ],
    ids=["all", "public", "column", "default"],
)
def test_doctor_gives_the_statement_that_closes_an_open_ledger(postgres, role, file, grant):
    importer.run(file("id", 1))
    postgres.sql(grant.format(f'"{role}"'))
    (problem,) = problems()
    postgres.sql(re.search("REVOKE .*", problem.fix)[0])
    assert (open_tables(postgres, role), problems()) == (0, [])


def test_a_role_that_was_granted_the_ledger_keeps_it(postgres, role, file, monkeypatch):
    importer.run(file("id", 1))
    postgres.sql(f'GRANT {ROWS} ON {LEDGER} TO "{role}"')
    assert not problems()
    postgres.sql(f'GRANT ALL ON {LEDGER} TO "{role}"')
    assert not problems(postgres.url.replace("owner", role.replace(" ", "%20")))
    added = [*migrations.MIGRATIONS, ("ALTER TABLE {runs} ADD extra INTEGER",)]
    monkeypatch.setattr(migrations, "MIGRATIONS", added)
    importer.run(file("id", 2))
    assert open_tables(postgres, role) == len(migrations.TABLES)


def test_the_spool_and_the_cache_are_private(sqlite, cli):
    umask = os.umask(0)
    try:
        cache.write("hashes", [memoryview(b"1")])
        Path("config.yaml").write_text("spool: spool\n")
        data = gzip.compress(b"id\n1\n")
        cli.start(
            "run", "-", "--table", "t", stdin=data, faults="chunk.committing:1:pause"
        ).paused()
    finally:
        os.umask(umask)
    for folder in (Path("spool"), Path(os.environ["XDG_CACHE_HOME"])):
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert files
        assert all(stat.S_IMODE(path.parent.stat().st_mode) == 0o700 for path in files)
