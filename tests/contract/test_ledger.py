import pytest

import importer
from importer.ledger import migrations, specs, stored


def test_a_new_migration_runs_once_and_keeps_the_runs(db, file, monkeypatch):
    first = importer.run(file("sku", "a"))
    added = [*migrations.MIGRATIONS, ("ALTER TABLE {runs} ADD extra INTEGER",)]
    monkeypatch.setattr(migrations, "MIGRATIONS", added)
    for _ in range(2):
        with importer.Client() as client:
            assert client.status(first.run).rows == first.rows
    assert db.count("_importer_runs", "extra IS NULL") == 1


def test_a_migration_that_a_crash_cut_short_is_finished(mariadb, file):
    importer.run(file("sku", "a"), database=mariadb.url)
    mariadb.sql("DELETE FROM _importer_format")
    assert importer.run(file("sku", "b"), database=mariadb.url).rows.inserted == 1
    assert mariadb.count("_importer_format") == len(migrations.MIGRATIONS)


def test_a_newer_ledger_is_left_alone(db, file):
    importer.run(file("sku", "a"))
    db.sql("INSERT INTO _importer_format VALUES (999)")
    with pytest.raises(importer.DatabaseError, match="Upgrade importer"):
        importer.run(file("sku", "b"))
    assert db.count("items") == 1


def test_looking_creates_nothing(db, tmp_path):
    with importer.Client() as client:
        assert client.runs() == []
    assert not list(tmp_path.iterdir())
    assert not db.tables()


def test_a_run_of_a_newer_version_is_listed_but_not_acted_on(db, file, monkeypatch):
    importer.run(file("sku", "a", "b", "c"))
    with monkeypatch.context() as newer:
        newer.setattr(stored, "VERSION", stored.VERSION + 1)
        newer.setattr(specs, "VERSION", stored.VERSION)
        held = importer.run(file("sku", "a"), mode="sync", max_deleted="1")
    with importer.Client() as client:
        assert "Upgrade importer" in client.status(held.run).notes[-1]
        with pytest.raises(importer.ImporterError, match="Upgrade importer"):
            client.approve(held.run, trust=True)
        assert [run.status for run in client.runs()] == ["held", "succeeded"]
    assert db.count("items") == 3
