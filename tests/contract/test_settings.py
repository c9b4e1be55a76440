"""A setting that can have no effect is refused before anything is written."""

from pathlib import Path

import polars as pl
import pytest

import importer
from importer.settings.config import load_config

LOAD, EXPORT = "source: ../items.csv", "export: {table: items, to: ../out.csv}"


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ([EXPORT, "scope: {depot: 1}"], "scope is a setting of a load"),
        ([EXPORT, "mode: upsert"], "mode is a setting of a load"),
        ([EXPORT, "cleanup: delete"], "cleanup is a setting of a load"),
        ([EXPORT, "snapshots: true"], "snapshots is a setting of a load"),
        ([EXPORT, "timezone: Europe/Berlin"], "timezone has no effect"),
        (["export: {table: items, to: o.csv, link_expires: 1h}"], "link_expires has no effect"),
        (["export: {table: items, to: o, format: csv}", "format: tsv"], "format is given twice"),
        (["export: {table: items, to: 'xy://b/o.csv'}"], "xy://"),
        (["source: gs://bucket/items.csv"], "gs://"),
        ([LOAD, "cleanup: {archive: 'xy://bucket/done'}"], "xy://"),
        ([LOAD, "cleanup: {archive: 's3:/bucket/done'}"], "s3:/ is not"),
        ([LOAD, "rejects: sftp://me:secret@host/bad.csv"], "rejects: sftp:// is not"),
        ([LOAD, "cleanup: {archive: ''}"], "archive is empty"),
        ([LOAD, "key: []"], "key is empty"),
        ([LOAD, "update: ' , '"], "update is empty"),
        ([LOAD, "scope:"], "scope is empty"),
        ([LOAD, "scope: null"], "scope is empty"),
        ([LOAD, "table: ${BLANK}"], "table is empty"),
        ([LOAD, "columns: {qty: {check: }}"], "columns.qty.check is empty"),
        ([LOAD, "key: sku", "key: qty"], "line 3: the key 'key' is given twice"),
        ([LOAD, "scope: {a: 1, a: 2}"], "given twice"),
        ([LOAD, "scope: {a: 1, A: 2}"], "names 'a' twice"),
        ([LOAD, "local: true", "queued: true"], "either local or queued"),
        ([LOAD, "name: other"], "unknown key 'name'"),
        ([LOAD, "then: [{command: [ls], folder: /}]"], "unknown key 'folder'"),
        ([LOAD, "schedule: '0 30 2 * * *'"], "More than five fields"),
        ([LOAD, "max_deleted: 20%"], "max_deleted has no effect in mode upsert"),
        ([LOAD, "mode: append", "max_changed: 5"], "max_changed has no effect"),
        ([LOAD, "mode: append", "cascade: true"], "cascade has no effect"),
        ([LOAD, "queued: true", "workers: 2"], "workers sets the threads"),
        (["source: s3://b/*.csv", "trigger: {poll: 1s, settle: 5s}"], "settle has no effect"),
    ],
)
def test_a_pipeline_is_refused(file, monkeypatch, lines, said):
    monkeypatch.setenv("BLANK", "")
    file("sku,qty", "a,1")
    file(*lines, name="pipelines/p.yaml")
    with pytest.raises(importer.UsageError, match=said):
        importer.run("p")
    assert sorted(path.name for path in Path().iterdir()) == ["items.csv", "pipelines"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run items.csv --sheet a --sheet b", "--sheet takes one value"),
        ("run items.csv --db sqlite:///a.db --database=sqlite:///b.db", "takes one value"),
        ("failed list --queue a --queue b", "--queue takes one value"),
        ("run items.csv --queued --local", "either --queued or --local"),
        ("run items.csv --type qty=text --type qty=integer", "--type names 'qty' twice"),
        ("run items.csv --key sku --key=", "--key is empty"),
        ("runs --db=", "--database is empty"),
        ("run items.csv --source items.csv", "needs a pipeline"),
        ("init xy://bucket/items.csv", "xy://"),
    ],
)
def test_flags_are_refused(cli, file, words, said):
    file("sku,qty", "a,1")
    assert said in cli(*words.split(), code=2).err
    assert not list(Path().glob("*.db"))


@pytest.mark.parametrize(
    "options",
    [{"key": []}, {"database": ""}, {"max_deleted": 5}, {"cleanup": "delete"}],
)
def test_keywords_are_refused(options):
    with pytest.raises(importer.UsageError, match=f"{next(iter(options))} (is empty|has no eff)"):
        importer.run(pl.DataFrame({"sku": ["a"]}), table="items", **options)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("spool: xy://bucket/spool", "xy://"),
        ("pipelines: s3://bucket/pipelines", "not a URL"),
        ("database:", "database is empty"),
        ("timeouts: {io: 1s, io: 2s}", "given twice"),
    ],
)
def test_a_config_is_refused(file, text, said):
    with pytest.raises(importer.UsageError, match=said):
        load_config(file(text, name="config.yaml"))


def test_rejects_are_not_written_to_an_unknown_url(cli, file):
    importer.run(file("sku,qty", "a,1"))
    assert "xy:// is not" in cli("rejects", "last", "xy://bucket/bad.csv", code=2).err


def test_two_pipelines_cannot_share_a_name(file):
    for name in ("p.yaml", "p.yml"):
        file(LOAD, name=f"pipelines/{name}")
    with pytest.raises(importer.UsageError, match="have one name"):
        importer.run("p")


def test_ordinary_settings_pass(cli, file, sqlite):
    file("broker: null", "ledger_schema:", name="config.yaml")
    file("sku,qty", "a,1")
    keys = ["mode: sync", "max_deleted: 5", "quote: ''", "schedule: ~", "columns: {sku: {}}"]
    file(LOAD, *keys, "then: [{command: [echo, '']}]", name="pipelines/p.yaml")
    cli("run", "p", "--mode", "upsert", "--key", "sku", "--key", "qty", "--null", "", "--null", "-")
    assert sqlite.rows("items") == [("a", 1)]
