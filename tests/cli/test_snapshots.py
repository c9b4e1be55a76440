"""By hand or by schedule, a `snapshots` pipeline loads only its newest file."""

import os
from pathlib import Path

import pytest

import importer


@pytest.fixture
def drop(file):
    def write(*keys, ages=(1000, 2000)):
        lists = (["a", "gone"], ["a", "b"])
        for name, skus, time in zip(("p-1.csv", "p-2.csv"), lists, ages, strict=True):
            os.utime(file("sku", *skus, name=f"in/{name}"), (time, time))
        shared = ["source: ../in/p-*.csv", "mode: sync", "max_deleted: 100%", "snapshots: true"]
        file(*shared, "trigger: {poll: 1s, settle: 0s}", *keys, name="pipelines/feed.yaml")

    return write


@pytest.mark.parametrize("ages", [(1000, 2000), (1000, 1000)])
@pytest.mark.parametrize("start", [("run", "feed"), ("scheduler", "--once")])
def test_no_older_file_is_merged_cleaned_up_or_loaded_later(cli, drop, sqlite, ages, start):
    drop("cleanup: delete", "schedule: '* * * * *'", "missing_source: skip", ages=ages)
    cli(*start)
    assert [path.name for path in Path("in").iterdir()] == ["p-1.csv"]
    cli("watch", "--once")
    assert "older than the snapshot" in cli("run", "feed").err
    assert sqlite.rows("p") == [("a",), ("b",)]


def test_the_newest_goes_by_time_before_name(drop, sqlite):
    drop(ages=(2000, 1000))
    importer.run("feed")
    assert sqlite.rows("p") == [("a",), ("gone",)]
    importer.run("feed", source="in/p-2.csv")
    assert sqlite.rows("p") == [("a",), ("b",)]


@pytest.mark.parametrize("flags", [{"dry_run": True}, {"table": "trial"}])
def test_a_trial_leaves_the_files_to_the_watcher(cli, drop, sqlite, flags):
    drop()
    importer.run("feed", **flags)
    cli("watch", "--once")
    assert sqlite.rows("p") == [("a",), ("b",)]
