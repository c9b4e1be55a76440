"""No run stops a subscriber, and the way out that a refusal gives keeps it replicating."""

import re

import psycopg
import pytest

import importer
from importer.setup.doctor import examine
from tests.support import databases, servers
from tests.support.servers import wait_for


def problems():
    return [one.message for one in examine(None, None) if one.level == "problem"]


def refused(source, **options):
    """The statements that the refusal gives."""
    with pytest.raises(importer.DatabaseError, match="publication feed") as caught:
        importer.run(source, **options)
    return str(caught.value).partition("run again: ")[2]


@pytest.fixture
def source(postgres, monkeypatch):
    monkeypatch.setenv("IMPORTER_DATABASE", postgres.url)
    return postgres


@pytest.mark.parametrize("what", ["ALL TABLES", "TABLES IN SCHEMA public"])
def test_no_ledger_is_created_under_a_publication(source, cli, file, what):
    source.sql("CREATE TABLE items (id int PRIMARY KEY)", f"CREATE PUBLICATION feed FOR {what}")
    refused(file("id", 1))
    assert ["publication feed" in problem for problem in problems()] == [True]
    with pytest.raises(psycopg.Error, match="A publication covers the ledger"):
        source.sql(cli("init", "--sql").out)
    assert source.tables() == {"items"}


def test_a_ledger_outside_the_published_schema_serves(source, file):
    source.sql("CREATE SCHEMA other", "CREATE PUBLICATION feed FOR TABLES IN SCHEMA public")
    file("ledger_schema: books", name="config.yaml")
    file(f"source: {file('id', 1)}", name="pipelines/items.yaml")
    assert ["Creating items" in problem for problem in problems()] == [True]
    assert refused("items", dry_run=True) == refused("items")
    assert "items" not in source.tables()
    assert importer.run(file("id", 1), table="other.items").rows.inserted == 1


def test_a_published_table_is_not_altered(source, file):
    source.sql("CREATE TABLE items (id smallint PRIMARY KEY)")
    source.sql("CREATE PUBLICATION feed FOR TABLE items")
    wider = file("id,name", "100000,a")
    source.sql(refused(wider, evolve=True))
    assert importer.run(wider, evolve=True).rows.inserted == 1


def test_a_new_table_takes_deletes_once_it_is_published(source, cli, file):
    importer.run(file("a", "x", "x"), table="keyless", mode="append")
    paused = cli.start("run", file("id", 1, 2), faults="index.building:1:pause").paused()
    source.sql("CREATE PUBLICATION feed FOR TABLE keyless, items")
    source.sql("DELETE FROM keyless", "DELETE FROM items WHERE id = 3")
    paused.go().ends()
    identities = "SELECT relreplident FROM pg_class WHERE relname IN ('items', 'keyless')"
    assert source.sql(f"{identities} ORDER BY relname") == [("d",), ("f",)]


def test_the_steps_for_all_tables_keep_a_subscriber_going(postgres, cli, file, monkeypatch):
    with servers.Postgres(["fsync=off", "wal_level=logical"]) as server:
        source = databases.Postgresql(server.url())
        monkeypatch.setenv("IMPORTER_DATABASE", source.url)
        source.sql("CREATE PUBLICATION feed FOR ALL TABLES")
        postgres.sql(f"CREATE SUBSCRIPTION copy CONNECTION '{source.url}' PUBLICATION feed")
        try:
            script = cli("init", "--sql").out
            postgres.sql(script, re.search("DELETE FROM .*", script)[0])
            source.sql(re.sub(r"(?m)^DO \$guard\$.*", "", script))
            create = refused(file("id", 1, 2))
            for side in (postgres, source):
                side.sql(create)
            postgres.sql("ALTER SUBSCRIPTION copy REFRESH PUBLICATION")
            importer.run(file("id", 1, 2))
            wait_for(lambda: not postgres.count("pg_subscription_rel", "srsubstate <> 'r'"))
            importer.run(file("id", 2, 3), mode="sync", max_deleted="100%")
            wait_for(lambda: postgres.rows("items") == [(2,), (3,)], "the subscriber")
        finally:
            postgres.sql("DROP SUBSCRIPTION copy")
