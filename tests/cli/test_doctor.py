"""`doctor` finds what is wrong, says how to fix it, and changes nothing."""

import json
import re
import secrets
from pathlib import Path

import pytest
import redis

import importer
from importer.executors.celery.broker import Broker, WorkerState
from importer.settings.config import load_config
from importer.setup.doctor import examine
from importer.version import __version__
from tests.support.aws import aws, moto_server  # noqa: F401
from tests.support.servers import PASSWORD

CREATING = {"table": "brands", "match": "name", "missing": "create", "values": {"slug": "lower("}}


def write(name, **keys):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps(keys))


def found(level="problem"):
    findings = list(examine(None, None))
    assert all(bool(one.fix) == (one.level != "ok") for one in findings)
    assert PASSWORD not in repr(findings)
    return [f"{one.subject}: {one.message} {one.fix}" for one in findings if one.level == level]


def test_a_sound_setup_is_left_as_it_is(cli, db, file):
    write("pipelines/items.yaml", source=str(file("sku,qty", "a,1")), mode="sync")
    assert cli("doctor", "--json").json[0]["ok"]
    assert not [*Path().glob("importer.db*"), *Path().glob(".importer")]
    assert not db.tables()
    importer.run("items")
    before = {table: db.count(table) for table in db.tables()}
    assert not found()
    assert "May SELECT, INSERT, UPDATE, DELETE in items" in str(found("ok"))
    assert {table: db.count(table) for table in db.tables()} == before


def test_a_bad_ladder_exits_with_1(cli):
    write("config.yaml", timeouts={"job": "1h"})
    assert "io < job < retry_after < shutdown" in cli("doctor", code=1).out


@pytest.mark.parametrize(
    ("config", "pipeline", "problem"),
    [
        ({"timezone": "Mars/Base"}, {}, "no zone"),
        ({"spool": "items.csv/spool"}, {}, "not a folder"),
        ({"database": "sqlite:///no/such.db"}, {}, "no folder"),
        ({"broker": "amqp://x"}, {}, "not a URL"),
        ({}, {"mod": "sync"}, "Did you mean 'mode'"),
        ({}, {"database": "warehouse"}, "neither a name"),
        ({}, {"columns": {"sku": {"type": "txet"}}}, "txet"),
        ({}, {"columns": {"sku": {"check": "sku >"}}}, "columns.sku"),
        ({}, {"columns": {"sku": {"lookup": CREATING}}}, "lookup.values.slug"),
        ({}, {"where": "sku >"}, "where: "),
        ({}, {"delete_when": "1 = 1"}, "reads no column"),
        ({}, {"columns": {"sku": {"extract": "(a"}}}, "columns.sku.extract"),
        ({}, {"transform": "nowhere.rules:clean"}, "no module nowhere.rules"),
        ({}, {"then": [{"command": ["./notify.sh"]}]}, "cannot run ./notify.sh"),
    ],
)
def test_one_fault_is_one_problem(file, config, pipeline, problem):
    write("config.yaml", **config)
    write("pipelines/items.yaml", source=str(file("sku", "a")), **pipeline)
    (only,) = found()
    assert problem in only


def test_a_transform_is_found_and_not_run(file):
    write("pipelines/items.yaml", source=str(file("sku", "a")), transform="acme.rules:clean")
    ran = "open('ran', 'w').close()"
    file(ran, name="pipelines/acme/__init__.py")
    for code, problem in {"def clean(": "not valid Python", "x = 1": "not define clean"}.items():
        file(ran, code, name="pipelines/acme/rules.py")
        (only,) = found()
        assert problem in only
    file(ran, "def clean(rows): return rows", name="pipelines/acme/rules.py")
    assert not found()
    assert not Path("ran").exists()


def test_a_narrow_role_is_led_to_a_working_setup(cli, postgres, file):
    role = f"narrow_{secrets.token_hex(4)}"
    write("config.yaml", database=postgres.url.replace("owner", role), ledger_schema="books")
    write("pipelines/items.yaml", source=str(file("sku,qty", "a,1")), mode="sync")
    assert "Cannot connect" in found()[0]
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    assert ["cannot create" in problem for problem in found()] == [True, True]
    postgres.sql(
        cli("init", "--sql").out.replace("-- GRANT", "GRANT").rpartition("-- And")[0],
        f"REVOKE DELETE ON books._importer_chunks FROM {role}",
        f"CREATE TABLE items (id {postgres.serial}, sku text UNIQUE, qty int)",
        "CREATE TABLE fired (n int)",
        "CREATE FUNCTION fire() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql"
        " AS 'BEGIN INSERT INTO fired VALUES (1); RETURN NULL; END'",
        "CREATE TRIGGER fire AFTER INSERT ON items EXECUTE FUNCTION fire()",
        f"GRANT SELECT, INSERT ON items TO {role}",
    )
    grants = re.findall(r"GRANT .*?;", " ".join(found()))
    assert [grant.partition(" ON ")[0] for grant in grants] == [
        "GRANT DELETE",
        "GRANT UPDATE, DELETE",
    ]
    postgres.sql(*grants)
    assert not found()
    assert postgres.count("fired") == 0
    assert importer.run("items").rows.inserted == 1


def test_redis_and_workers(broker):
    write("config.yaml", broker=broker.url())
    server, ours = redis.Redis.from_url(broker.url()), Broker(load_config())
    assert not found()
    persistence, workers = (one for one in found("warning") if "disk" not in one)
    assert "appendonly yes" in persistence
    assert "importer worker" in workers
    assert server.keys() == []
    server.config_set("maxmemory-policy", "allkeys-lru")
    ours.announce(WorkerState("old:1", "0.0.0", ["imports"], 1, 0))
    ours.announce(WorkerState("new:1", __version__, ["imports"], 1, 0))
    eviction, version = found()
    assert "noeviction" in eviction
    assert "old:1 runs version 0.0.0" in version
    broker.stop()
    assert "Start Redis" in found()[0]
    broker.start()


def test_s3_and_sqs(aws):  # noqa: F811
    aws.put("in/a.csv", b"sku\na\n")
    queue = aws.queue(notified=False)
    write("config.yaml", spool=aws.url("spool"))
    write("pipelines/a.yaml", source=aws.url("in/*.csv"), trigger={"sqs": queue})
    assert not found()
    assert (aws.keys(), aws.uploads()) == (["in/a.csv"], [])
    write("config.yaml", spool="s3://no-such-bucket/spool")
    write("pipelines/a.yaml", source="s3://no-such-bucket/*.csv", trigger={"sqs": f"{queue}-no"})
    assert [re.findall(r"For `(\w+)`", one) for one in found()] == [
        ["source"],
        ["trigger"],
        ["spool"],
    ]


def test_a_narrow_role_on_mariadb(cli, mariadb, file):
    role, name = f"narrow_{secrets.token_hex(4)}", mariadb.url.rpartition("/")[2]
    mariadb.sql(
        f"CREATE USER {role} IDENTIFIED BY '{PASSWORD}'",
        f"GRANT SELECT ON {name}.* TO {role}",
        "CREATE TABLE items (sku VARCHAR(9) PRIMARY KEY, qty INT)",
    )
    write("config.yaml", database=re.sub(r"//\w+", f"//{role}", mariadb.url))
    write("pipelines/items.yaml", source=str(file("sku,qty", "a,1")))
    ledger, items = found()
    assert "cannot create" in ledger
    script = cli("init", "--sql").out.replace("-- GRANT", "GRANT").rpartition(";\n-- And")[0]
    mariadb.sql(*script.split(";\n"), *re.findall(r"GRANT INSERT, UPDATE ON .*;", items))
    assert not found()
    assert importer.run("items").rows.inserted == 1


def test_a_database_that_is_only_exported_needs_no_ledger(postgres, monkeypatch):
    postgres.sql("CREATE TABLE items (sku text)")
    monkeypatch.setenv("SHOP", postgres.url)
    write("pipelines/out.yaml", export={"table": "items", "to": "-", "database": "${SHOP}"})
    fine = found("ok")
    assert "pipeline out: May SELECT in items. None" in fine
    assert ["importer.db" in one for one in fine if one.startswith("ledger")] == [True]
    assert not [one for one in fine if one.startswith("pipeline out") and "written" in one]
