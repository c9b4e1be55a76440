import pytest

import importer
from importer.ledger import migrations


def test_a_new_migration_runs_once_and_keeps_the_runs(db, file, monkeypatch):
    first = importer.run(file("sku", "a"))
    added = [*migrations.MIGRATIONS, ("ALTER TABLE {runs} ADD extra INTEGER",)]
    monkeypatch.setattr(migrations, "MIGRATIONS", added)
    for _ in range(2):
        with importer.Client() as client:
            assert client.status(first.run).rows == first.rows
    assert db.count("_importer_runs", "extra IS NULL") == 1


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
