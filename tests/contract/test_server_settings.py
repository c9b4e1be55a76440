"""Exports, loads and undo give the same results whatever a session inherits from the server."""

import time
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import importer
from importer.destinations import adapter
from importer.destinations.postgres.rows import PostgresRows
from importer.errors import UnreachableError
from tests.support import databases, servers
from tests.support.servers import PASSWORD, wait_for

ODD = (
    "sql_select_limit = 2; max_join_size = 5; sql_safe_updates = 1; div_precision_increment = 0;"
    "completion_type = 'RELEASE'; wait_timeout = 1; lc_time_names = 'de_DE';"
    "max_allowed_packet = 1048576; sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'"
)
ODD_MARIADB = (
    "max_error_count = 0;"
    "max_statement_time = 0.5; idle_transaction_timeout = 1; max_recursive_iterations = 3"
)
ODD_MYSQL = "max_execution_time = 500; cte_max_recursion_depth = 3"


def exported(url, table=None, **options):
    importer.export(table, "out.csv", database=url, **options)
    return Path("out.csv").read_text().splitlines()


@pytest.fixture(scope="module")
def odd_mysql():
    """Its URL is that of a role that is no administrator."""
    with servers.Mariadb() as server:
        admin = databases.Mysql(server.url())
        own = ODD_MARIADB if "MariaDB" in admin.sql("SELECT version()")[0][0] else ODD_MYSQL
        admin.sql(
            "CREATE DATABASE shop",
            f"CREATE USER clerk IDENTIFIED BY '{PASSWORD}'",
            "GRANT ALL ON shop.* TO clerk",
            "GRANT REFERENCES ON *.* TO clerk",  # To delete, it must see all foreign keys.
            *(f"SET GLOBAL {setting}" for setting in f"{ODD};{own}".split(";")),
        )
        yield databases.Mysql(server.url("shop", "clerk"))


def test_mysql_loads_exports_and_undoes_every_row(odd_mysql, file):
    url, lines = odd_mysql.url, ["id,name", *(f"{n},é\\{n}" for n in range(100))]
    importer.run(file(*lines), database=url)
    assert exported(url, "items") == exported(url, query="SELECT * FROM items") == lines
    synced = importer.run(file("id,name", "1,x"), database=url, mode="sync", max_deleted="100%")
    assert (synced.rows.updated, synced.rows.deleted) == (1, 99)
    with importer.Client(url) as client:
        client.undo(synced.run)
    assert exported(url, "items") == lines


def test_mysql_computes_a_query_one_way(odd_mysql):
    query = (
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 2000)"
        " SELECT max(n) / 3 AS n, monthname('2026-03-04') AS m, sleep(0.7) AS cut FROM r"
    )
    assert exported(odd_mysql.url, query=query) == ["n,m,cut", "666.6667,March,0"]


def test_mysql_keeps_idle_connections(odd_mysql):
    url = odd_mysql.url
    with (
        closing(adapter(url)(url, 30, False)) as idle,
        closing(adapter(url)(url, 30, False)) as db,
        db.transaction(),
    ):
        time.sleep(1.5)
        assert db.query("SELECT 1") == idle.query("SELECT 1") == [(1,)]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_value_that_mysql_drops_fails_the_export(odd_mysql, key):
    odd_mysql.sql(
        "DROP TABLE IF EXISTS files",
        f"CREATE TABLE files (id INT {key}, data LONGBLOB)",
        "INSERT INTO files VALUES (1, repeat('x', 700000))",
    )
    with pytest.raises(importer.DatabaseError, match="max_allowed_packet"):
        exported(odd_mysql.url, query="SELECT id, concat(data, data) FROM files")
    assert not Path("out.csv").exists()
    assert exported(odd_mysql.url, "files")[1] == "1," + "78" * 700000


def test_the_generated_invisible_key_is_left_out(mariadb):
    mariadb.sql(
        "CREATE TABLE items (my_row_id BIGINT UNSIGNED AUTO_INCREMENT INVISIBLE PRIMARY KEY,"
        " name TEXT, cost INT INVISIBLE)",
        "INSERT INTO items (name, cost) VALUES ('a', 5)",
    )
    assert exported(mariadb.url, "items") == ["name,cost", "a,5"]


def configure(postgres, **settings):
    name = postgres.url.rpartition("/")[2]
    postgres.sql(*(f"ALTER DATABASE {name} SET {k} = '{v}'" for k, v in settings.items()))


def test_postgres_reads_and_writes_values_one_way(postgres, file):
    url = postgres.url
    postgres.sql(
        "CREATE TABLE items (id int PRIMARY KEY, span interval, data bytea[], tags text[])"
    )
    configure(postgres, IntervalStyle="sql_standard", bytea_output="escape", array_nulls="off")
    lines = ["id,span,data,tags", r'1,-1 days +02:00:00,"{""\\x00ff""}","{a,NULL}"']
    importer.run(file(*lines), database=url)
    assert postgres.sql("SELECT tags[2] IS NULL FROM items") == [(True,)]
    configure(postgres, standard_conforming_strings="off")
    assert exported(url, "items") == exported(url, query="TABLE items") == lines
    assert exported(url, query=r"SELECT 'a\tb' AS v") == ["v", r"a\tb"]


def test_postgres_time_limits_do_not_end_an_export(postgres):
    ((version,),) = postgres.sql("SELECT current_setting('server_version_num')::int")
    limits = ["statement_timeout", *["transaction_timeout"] * (version >= 170000)]
    configure(postgres, **dict.fromkeys(limits, 500))
    assert exported(postgres.url, query="SELECT 1 AS n FROM pg_sleep(0.7)") == ["n", "1"]


def test_postgres_reconnects_only_between_transactions(postgres):
    with closing(adapter(postgres.url)(postgres.url, 30, False)) as db:
        ((pid,),) = db.query("SELECT pg_backend_pid()")
        db.execute("SET idle_session_timeout = 10")
        wait_for(lambda: not postgres.count("pg_stat_activity", f"pid = {pid}"), "the timeout")
        db.begin(True, False, "")
        ((pid,),) = db.query("SELECT pg_backend_pid()")
        postgres.sql(f"SELECT pg_terminate_backend({pid}, 10000)")
        for _ in range(2):
            with pytest.raises(UnreachableError):
                db.execute("COMMIT")


def test_a_table_with_no_local_pages_is_still_read(postgres, monkeypatch):
    """Citus reports a size of 0 for a distributed table."""
    postgres.sql("CREATE TABLE items AS SELECT 1 AS n")
    monkeypatch.setattr(PostgresRows, "ranges", lambda rows: [])
    assert exported(postgres.url, "items") == ["n", "1"]


def test_row_security_applies_and_is_named(postgres, postgres_server):
    name = postgres.url.rpartition("/")[2]
    postgres.sql(
        f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'",
        "CREATE TABLE items AS SELECT generate_series(1, 3) AS n",
        f"GRANT SELECT ON items TO {name}",
        "ALTER TABLE items ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY own ON items USING (n = 2)",
    )
    summary = importer.export("items", "out.csv", database=postgres_server.url(name, name))
    assert (summary.rows.read, "row security" in summary.notes[0]) == (1, True)
    assert importer.export("items", "out.csv", database=postgres.url).notes == []


def test_postgres_loads_without_standard_conforming_strings(postgres, file):
    postgres.sql("CREATE TABLE items (id uuid DEFAULT gen_random_uuid(), name text UNIQUE)")
    configure(postgres, standard_conforming_strings="off")
    importer.run(file("name", r"a\tb"), database=postgres.url)
    assert postgres.rows("items", "name") == [(r"a\tb",)]


def test_a_value_that_mysql_drops_is_not_recorded_as_null(odd_mysql, file):
    odd_mysql.sql(
        "CREATE TABLE scans (id INT PRIMARY KEY, data LONGBLOB)",
        "INSERT INTO scans VALUES (1, NULL), (2, repeat('x', 700000))",
    )
    options = {"table": "scans", "mode": "sync", "max_deleted": "100%"}
    try:
        run = importer.run(file("id", 1), database=odd_mysql.url, **options).run
    except importer.DatabaseError:  # MariaDB's HEX() gives no more than a packet. MySQL's does.
        assert odd_mysql.sql("SELECT length(data) FROM scans WHERE id = 2") == [(700000,)]
    else:
        ((record,),) = odd_mysql.sql(f"SELECT data FROM _importer_changes WHERE run_id = '{run}'")
        assert "78" * 700000 in pl.read_parquet(record).row(0)
