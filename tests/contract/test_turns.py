"""Which runs overtake each other: by scope, by partition, and by a table's other spellings."""

import pytest

import importer
from importer import Client, ImporterError
from importer.ledger import leases
from tests.support.servers import wait_for


def version(file, qty):
    return file("sku,qty", f"a,{qty}", f"b,{qty}", name=f"{qty}.csv")


def status(run):
    with Client() as client:
        return client.status(run.run).status


def hold(file, table, **options):
    importer.run(version(file, 1), table=table, **options)
    held = importer.run(version(file, 2), table=table, max_changed=1, **options)
    assert held.status == "held"
    return held


@pytest.mark.parametrize(
    ("declared", "one", "same", "other"),
    [
        ("INTEGER", "1", "1.0", "2"),
        ("DECIMAL(6, 2)", "1.5", "1.50", "15"),
        ("BOOLEAN", "true", "1", "false"),
        ("DATE", "2026-03-04", "2026-03-04 00:00:00", "2026-04-03"),
        ("blind", "eu", "EU", "us"),
        ("exact", "1", "1", "1.0"),
        ("exact", "eu", "eu", "EU"),
    ],
)
def test_scopes_are_equal_when_the_database_says_so(db, file, declared, one, same, other):
    declared = getattr(db, declared, declared)
    db.sql(f"CREATE TABLE t (depot_id {declared}, sku VARCHAR(9), qty INT, UNIQUE (depot_id, sku))")
    held = hold(file, "t", scope={"depot_id": one})
    importer.run(version(file, 3), table="t", scope={"Depot ID": other})
    assert status(held) == "held"
    importer.run(version(file, 4), table="t", scope={"DepotId": same})
    assert status(held) == "overtaken"


def test_scopes_are_compared_again_once_the_table_exists(db, file):
    options = {"table": "t", "key": "sku", "max_rejected": 0}
    held = importer.run(
        file("sku,depot,qty", "a,1,1", "b,1,1,1"), scope={"depot": "1.0"}, **options
    )
    assert held.status == "held"
    importer.run(file("sku,depot,qty", "a,1,2", name="new.csv"), scope={"depot": 1}, **options)
    assert status(held) == "overtaken"


def test_a_name_typed_in_another_case_before_the_table_existed(db, file):
    held = importer.run(file("sku,qty", "a,1", "b,1,1"), table="Stock", key="sku", max_rejected=0)
    importer.run(version(file, 2), table="stock", key="sku")
    with Client() as client, pytest.raises(ImporterError, match="no longer"):
        client.approve(held.run)


@pytest.fixture
def partitions(postgres, monkeypatch):
    monkeypatch.setenv("IMPORTER_DATABASE", postgres.url)
    postgres.sql(
        "CREATE TABLE whole (sku text PRIMARY KEY, qty int) PARTITION BY RANGE (sku)",
        "CREATE TABLE middle PARTITION OF whole DEFAULT PARTITION BY RANGE (sku)",
        "CREATE TABLE leaf PARTITION OF middle FOR VALUES FROM ('a') TO ('m')",
        "CREATE TABLE sibling PARTITION OF middle DEFAULT",
    )
    return postgres


@pytest.mark.parametrize(("old", "new"), [("leaf", "whole"), ("whole", "leaf"), ("middle", "leaf")])
def test_a_partition_and_its_ancestors_overtake_each_other(partitions, file, old, new):
    held = hold(file, old)
    newer = importer.run(version(file, 3), table=new)
    assert status(held) == "overtaken"
    with Client() as client:
        assert [one.run for one in client.runs(table=new)] == [newer.run]
        assert [one.run for one in client.history(new, "a")] == [newer.run]
        with pytest.raises(ImporterError, match="newer run"):
            client.resume(held.run)
        assert client.resume(held.run, force=True).status == "held"
        assert client.approve(held.run).rows.updated == 2
        assert client.undo(held.run).status == "succeeded"
    assert partitions.rows("whole") == [("a", 3), ("b", 3)]


def test_sibling_partitions_do_not_overtake_each_other(partitions, file):
    held = hold(file, "leaf")
    importer.run(file("sku,qty", "x,1"), table="sibling")
    with Client() as client:
        assert client.approve(held.run).rows.updated == 2


def test_a_parent_waits_for_its_partition_and_a_sibling_does_not(partitions, file, cli):
    pause = "chunk.starting:1:pause"
    first = cli.start("run", version(file, 1), "--table", "leaf", faults=pause).paused()
    cli("run", file("sku,qty", "x,1"), "--table", "sibling")
    second = cli.start("run", version(file, 2), "--table", "whole")
    wait_for(lambda: "earlier turn" in second.err, "the parent's run to wait")
    first.go().ends()
    second.ends()
    assert partitions.rows("leaf") == [("a", 2), ("b", 2)]


def test_a_cloned_host_is_another_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "BOOT_ID", tmp_path / "boot_id")
    leases.BOOT_ID.write_text("one\n")
    host, machine, _, token = leases.new().split("/")
    dead = f"{host}/{machine}/{2**22 + 1}/{token}"
    assert leases.is_dead(dead)
    assert not leases.is_dead(dead.replace("one:", ""))  # As the first release wrote it.
    leases.BOOT_ID.write_text("another\n")
    assert not leases.is_dead(dead)
