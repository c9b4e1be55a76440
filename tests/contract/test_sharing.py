"""Databases that are in use, behind a pooler, and that grant little."""

import threading
from pathlib import Path

import polars as pl
import pytest

import importer
from tests.support import databases, servers
from tests.support.servers import PASSWORD


def feed(qty, rows=3000):
    return pl.select(
        id=pl.int_range(rows), qty=qty, text=pl.format("a\t\\'\"\n{}", pl.int_range(rows))
    )


def three_nights(db, **options):
    options = {"database": db.url, "table": "items", "chunk_rows": 2500, **options}
    assert importer.run(feed(1), **options).rows.inserted == 3000
    assert importer.run(feed(1), **options).rows.unchanged == 3000
    last = importer.run(feed(2, 2900), mode="sync", **options)
    assert (last.rows.updated, last.rows.deleted) == (2900, 100)
    with importer.Client(options["database"]) as client:
        assert client.undo(last.run).rows.inserted == 100
    assert db.count("items", "qty = 1") == 3000
    return True


def test_a_second_client_writes_throughout(db):
    db.sql(
        "CREATE TABLE items (id BIGINT NOT NULL UNIQUE, qty BIGINT, text TEXT,"
        " sold BIGINT DEFAULT 0)"
    )
    importer.run(feed(1), table="items")
    over, sales = threading.Event(), []

    def sell():
        while not over.wait(0.001):
            db.sql(f"UPDATE items SET sold = sold + 1 WHERE id = {len(sales) * 37 % 3000}")
            sales.append(1)

    seller = threading.Thread(target=sell)
    seller.start()
    try:
        assert importer.run(feed(2), table="items", chunk_rows=100).rows.updated == 3000
    finally:
        over.set()
        seller.join()
    assert db.sql("SELECT min(qty), sum(sold) FROM items") == [(2, len(sales))]
    assert sales


def test_a_deadlock_is_retried_at_once(postgres, cli, file):
    file(f"database: {postgres.url}", "retries: {tries: 1}", name="config.yaml")
    importer.run(file("id,qty", "1,1", "2,1"))
    with postgres.connect() as other:
        other.execute("SET deadlock_timeout = '1h'; BEGIN; UPDATE items SET qty = 5 WHERE id = 2")
        run = cli.start("run", file("id,qty", "1,2", "2,2"), "--json")
        servers.wait_for(lambda: postgres.count("pg_locks", "NOT granted"))
        other.execute("UPDATE items SET qty = 5 WHERE id = 1; COMMIT")
    assert run.ends().rows["updated"] == 2
    assert postgres.count("items", "qty = 2") == 2


def test_through_pgbouncer(postgres_server, postgres):
    with servers.Pgbouncer(postgres_server) as pooler:
        pooled = postgres.url.replace(f":{postgres_server.port}/", f":{pooler.port}/")
        assert three_nights(postgres, database=pooled, workers=4, chunk_rows=300)


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_role_with_row_privileges_only(request, cli, file, kind):
    db = request.getfixturevalue(kind)
    name = db.url.rpartition("/")[2]
    role, schema = f"narrow_{name}", f"ledger_{name}"
    file(f"ledger_schema: {schema}", name="config.yaml")
    narrow, rights = (
        db.url.replace("//owner:", f"//{role}:"),
        "GRANT SELECT, INSERT, UPDATE, DELETE ON",
    )
    db.sql("CREATE TABLE items (id BIGINT PRIMARY KEY, qty BIGINT, text TEXT)")
    if kind == "postgres":
        db.sql(
            f"CREATE USER {role} PASSWORD '{PASSWORD}'",
            f"REVOKE TEMP ON DATABASE {name} FROM PUBLIC",
        )
        grants = [
            f"GRANT USAGE ON SCHEMA {schema} TO {role}",
            f"{rights} ALL TABLES IN SCHEMA {schema} TO {role}",
        ]
    else:
        db.sql(f"CREATE USER {role} IDENTIFIED BY '{PASSWORD}'")
        grants = [f"{rights} {schema}.* TO {role}"]
    db.sql(f"{rights} items TO {role}")
    assert "init --sql" in cli("run", file("id", "1"), "--db", narrow, code=1).err
    lines = cli("init", "--sql", "--db", db.url).out.splitlines()
    script = "\n".join(line for line in lines if not line.startswith("--"))
    db.sql(*filter(str.strip, script.split(";\n")), *grants)
    if kind == "mariadb":
        importer.run(feed(1, 10), table="items", database=narrow)
        for wider in (f"{rights} {name}.*", "GRANT REFERENCES ON *.*"):
            with pytest.raises(importer.InputError, match=r"cannot see \(GRANT REFERENCES"):
                importer.run(feed(1, 9), table="items", database=narrow, mode="sync")
            db.sql(f"{wider} TO {role}")
        db.sql("DELETE FROM items")
    assert three_nights(db, database=narrow)
    assert kind == "postgres" or db.tables() == {"items"}


def test_pg_variables_and_pgpass(postgres, postgres_server, monkeypatch):
    Path("pgpass").write_text(f"*:*:*:owner:{PASSWORD}\n")
    Path("pgpass").chmod(0o600)
    given = {
        "HOST": "127.0.0.1",
        "PORT": postgres_server.port,
        "USER": "owner",
        "PASSFILE": "pgpass",
    }
    for name, value in given.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    url = f"postgresql:///{postgres.url.rpartition('/')[2]}"
    assert importer.run(feed(1, 2), table="items", database=url).rows.inserted == 2


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_tls_is_verified_where_the_url_asks(request, tmp_path, kind):
    server = servers.Postgres() if kind == "postgres" else servers.Mariadb()
    for name in ("server", "stranger"):
        server.call(
            *("openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", f"/CN={name}"),
            *(
                "-addext",
                "subjectAltName=IP:127.0.0.1",
                "-keyout",
                f"{name}.key",
                "-out",
                f"{name}.crt",
            ),
        )
    key, cert = (server.folder / f"server.{ending}" for ending in ("key", "crt"))
    if kind == "postgres":
        server.settings = ("ssl=on", f"ssl_key_file={key}", f"ssl_cert_file={cert}")
        url = f"{server.url()}?sslmode=verify-full&sslrootcert={server.folder}"
    else:
        server.base += [f"--ssl-key={key}", f"--ssl-cert={cert}"]
        url = f"{server.url()}?ssl_ca={server.folder}"
    with server:
        assert (
            importer.run(feed(1, 2), table="items", database=f"{url}/server.crt").rows.inserted == 2
        )
        with pytest.raises(importer.ImporterError, match="certificate"):
            importer.run(feed(1, 2), table="items", database=f"{url}/stranger.crt")


def test_mysql_with_small_packets_and_no_local_infile():
    with servers.Mariadb(["max-allowed-packet=128K", "local-infile=0"]) as server:
        databases.Mysql(server.url()).sql("CREATE DATABASE shop")
        db = databases.Mysql(server.url("shop"))
        assert three_nights(db)
        long = pl.select(
            id=pl.int_range(300),
            text=pl.format("{}" * 200, *[pl.int_range(300).hash(n) for n in range(200)]),
        )
        for count in ("inserted", "unchanged"):
            assert getattr(importer.run(long, table="texts", database=db.url).rows, count) == 300
        huge = pl.DataFrame({"id": [1, 2], "text": ["x" * 200_000, "short"]})
        assert importer.run(huge, table="texts", database=db.url).rows.rejected == 1


def test_load_data_keeps_every_character(mariadb):
    assert three_nights(mariadb)
    assert mariadb.sql("SELECT text FROM items WHERE id = 7") == [("a\t\\'\"\n7",)]
