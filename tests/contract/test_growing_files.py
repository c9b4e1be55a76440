"""An append loads each row of a growing file once."""

import gzip
import json
from pathlib import Path

import pytest

import importer
from importer import Client, InputError
from importer.settings.values import Duration
from tests.support.aws import aws, moto_server  # noqa: F401

# ruff: noqa: F811


def append(data, name="log.csv", **options):
    """Write more to the file, and append that to the table."""
    with Path(name).open("ab") as stream:
        stream.write(data)
    return importer.run(options.pop("source", name), table="log", mode="append", **options)


def numbers(db):
    return sorted(n for (n,) in db.rows("log", "n"))


def test_only_the_new_rows_are_appended(db):
    append(b"n,v\n1,a\n2,a\n3,a\n", chunk_rows=2)
    assert append(b"4,a\n5,a,a\n", dry_run=True).rows.inserted == 1
    grown = append(b"")
    assert (grown.rows.read, grown.rejects[0].line) == (2, 6)
    assert (append(b"").status, append(b"").rows.read) == ("succeeded", 0)
    with Client() as client:
        append(b"6,a\n")
        assert client.prune(Duration("0s"))["runs"]
    append(b"7,a\n")
    assert numbers(db) == [1, 2, 3, 4, 6, 7]


def test_another_file_under_the_same_name_loads_whole(sqlite):
    append(b"n,v\n1,a\n")
    append(b"2,a\n")
    Path("log.csv").write_bytes(b"n,v\n1,a\n3,a\n4,a\n")
    append(b"")
    assert numbers(sqlite) == [1, 1, 2, 3, 4]


@pytest.mark.parametrize("statement", ["DROP TABLE log", "DELETE FROM log"])
def test_an_emptied_table_gets_the_whole_file(sqlite, statement):
    append(b"n,v\n1,a\n")
    sqlite.sql(statement)
    append(b"2,a\n")
    assert numbers(sqlite) == [1, 2]


def test_a_glob_in_which_one_file_grew(sqlite):
    append(b"n,v\n1,a\n", "a.csv")
    append(b"n,v\n2,a\n", "b.csv")
    Path("c.csv").write_text("n,v\n4,a\n")
    append(b"3,a\n", "b.csv", source="*.csv")
    append(b"5,a\n", "c.csv", source="*.csv")
    assert numbers(sqlite) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("first", "more"),
    [
        (b"2,bb", b"\n3,c\n"),
        (b"2,bb\r", b"\n3,c\r\n"),
        (b"2", b",bb\n3,c\n"),
        (b'2,"b', b'b"\n3,c\n'),
    ],
)
def test_a_last_line_that_had_no_end(sqlite, first, more):
    append(b"n,v\r\n1,a\r\n" + first)
    assert append(more + b"4,d,d\n").rejects[0].line == 5
    assert sqlite.rows("log") == [(1, "a"), (2, "bb"), (3, "c")]


def test_a_last_cell_that_was_loaded_in_part_is_refused(sqlite):
    append(b"n,v\n1,a\n2,b")
    for more in (b"b\n3,c\n", b"4,d\n"):
        with pytest.raises(InputError, match="line 3 was loaded before it was complete"):
            append(more)
    assert numbers(sqlite) == [1, 2]


@pytest.mark.parametrize(
    ("name", "first", "more", "options"),
    [
        ("log.jsonl", b'{"n": 1}\n', b'{"n": 2}\n', {}),
        ("log.csv.gz", gzip.compress(b"n\n1\n"), gzip.compress(b"2\n"), {}),
        ("log.csv", "n\n1\n".encode("utf-16"), "2\n".encode("utf-16-le"), {"encoding": "utf-16"}),
    ],
    ids=["jsonl", "gzip", "utf-16"],
)
def test_files_that_are_read_from_a_copy(sqlite, name, first, more, options):
    append(first, name, **options)
    append(more, name, **options)
    assert numbers(sqlite) == [1, 2]


def test_a_copy_that_reads_otherwise_now_is_refused(sqlite):
    append(b'{"n": 1}\n{"n": 2}\n{"n"', "log.jsonl")
    with pytest.raises(InputError, match="has grown"):
        append(b": 3}\n", "log.jsonl")
    assert numbers(sqlite) == [1, 2]


def test_an_object_that_is_uploaded_again_with_more_rows(aws, sqlite):
    for body in ("n\n1\n", "n\n1\n2\n"):
        importer.run(aws.put("log.csv", body), mode="append")
    assert numbers(sqlite) == [1, 2]


def test_a_file_that_grows_during_its_run(db, cli, file):
    path = file("n", *range(6), name="log.csv")
    command = ["run", path, "--mode=append", "--chunk-rows=2", "--workers=1"]
    run = cli.start(*command, faults="chunk.starting:2:pause").paused()
    file("n", *range(8), name="log.csv")
    run.go().ends(1)
    assert numbers(db) == [0, 1]
    cli(*command)
    assert numbers(db) == list(range(8))


def test_a_run_that_left_gaps_is_not_continued(sqlite, cli, file):
    path = file("n", *range(6), name="log.csv")
    command = ["run", path, "--mode=append", "--chunk-rows=2"]
    cli(*command, faults="chunk.starting:=1:broken", code=1)
    with pytest.raises(InputError, match="missing in between"):
        append(b"6\n")
    assert numbers(sqlite) == [0, 1, 4, 5]


def test_a_run_from_before_there_were_marks(sqlite):
    append(b"n\n1\n")
    sqlite.sql("DELETE FROM _importer_marks")
    append(b"2\n")
    assert numbers(sqlite) == [1, 2]


def test_two_pipelines_each_follow_a_sender_that_reopens_its_file(sqlite, cli, file):
    for name in ("one", "two"):
        keys = {"source": "../log.csv", "table": "log", "mode": "append", "null": [name]}
        file(json.dumps({**keys, "trigger": {"poll": "10ms"}}), name=f"pipelines/{name}.yaml")
    for count in (2, 3):
        file("n", *range(count), name="log.csv")
        cli("watch", "--once")
    assert numbers(sqlite) == [0, 0, 1, 1, 2, 2]


def test_the_late_rows_of_an_archived_file(sqlite, cli, file):
    keys = {"source": "../log.csv", "mode": "append", "cleanup": {"archive": "../done"}}
    file(json.dumps(keys), name="pipelines/log.yaml")
    file("n", 1, name="log.csv")
    cli("run", "log")
    cli("run", "log", "--source", file("n", 1, 2, name="done/log.csv"))
    assert numbers(sqlite) == [1, 2]
