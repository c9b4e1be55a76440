"""Files that a sender still holds, and output that cannot be written."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from importer import storage
from importer.storage import writers
from tests.support.servers import wait_for

linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux shows a file's writers.")


def pipeline(**keys):
    Path("pipelines").mkdir(exist_ok=True)
    Path("pipelines/items.yaml").write_text(json.dumps({"table": "items", **keys}))


def sender(path):
    """A process that holds the file open until it is given the rest."""
    with Path(path).open("ab") as stream:
        return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=stream)


@linux
def test_a_trigger_waits_while_the_file_is_open(sqlite, cli, file):
    pipeline(source="../in/*.csv", trigger={"poll": "10ms"}, cleanup={"archive": "../done"})
    writer = sender(file("sku,qty", "a,1", name="in/f.csv"))
    assert cli("watch", "--once", "--json").json == []
    writer.communicate(b"b,2\n")
    assert cli("watch", "--once", "--json").rows == {"read": 2, "inserted": 2}
    assert Path("done/f.csv").read_text() == "sku,qty\na,1\nb,2\n"


@linux
def test_a_run_by_hand_waits_and_in_the_end_refuses(sqlite, cli, file):
    writer = sender(path := file("sku,qty", "a,1"))
    Path("hasty.yaml").write_text("timeouts: {io: 1s}")
    assert f"process {writer.pid}" in cli("run", path, "--config", "hasty.yaml", code=1).err
    run = cli.start("run", path, "--json")
    wait_for(lambda: "still being written" in run.err, "the run to wait")
    writer.communicate(b"b,2\n")
    assert run.ends().rows["inserted"] == 2


def test_a_caller_may_keep_its_own_file_open(sqlite, cli, file):
    with file("sku,qty", "a,1").open("a") as held:
        assert cli("run", held.name, "--json").rows["inserted"] == 1


@linux
def test_a_writer_that_proc_does_not_show_is_seen(file):
    path = file("sku,qty")
    os.link(path, "other-name")
    writer = sender("other-name")
    assert writers.find([str(path)]) == {str(path): {writers.HIDDEN}}
    writer.communicate()
    with path.open():
        assert writers.find([str(path)]) == {}


@pytest.fixture(params=["delete", "archive", "another file system"])
def cleanup(request):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as far:
        folder = "../done" if request.param == "archive" else far
        yield "delete" if request.param == "delete" else {"archive": folder}


@linux
@pytest.mark.parametrize("closed", [False, True])
def test_cleanup_leaves_a_file_that_a_writer_came_back_to(sqlite, cli, file, cleanup, closed):
    path = file("sku,qty", "a,1")
    pipeline(source=str(path), cleanup=cleanup)
    run = cli.start("run", "items", faults="cleanup.starting:1:pause").paused()
    writer = sender(path)
    if closed:
        writer.communicate(b"b,2\n")
    assert "stays" in run.go().ends().err
    if not closed:
        writer.communicate(b"b,2\n")
    cli("run", "items")
    assert (sqlite.count("items"), path.exists()) == (2, False)


def test_an_archived_file_that_grows_is_reported_once(sqlite, cli, file):
    pipeline(source="../in/*.csv", trigger={"poll": "10ms"}, cleanup={"archive": "../done"})
    file("sku,qty", "a,1", name="in/f.csv")
    cli("watch", "--once")
    file("sku,qty", "a,1", "b,2", name="done/f.csv")
    assert "f.csv grew after it was archived" in cli("watch", "--once", code=1).err
    cli("watch", "--once")


def test_an_archive_keeps_the_late_bytes_of_a_writer_that_was_not_seen(file):
    path = file("sku,qty")
    with path.open("a") as unseen:
        storage.move(storage.pin(str(path), 30), "done/f.csv")
        unseen.write("a,1\n")
    assert Path("done/f.csv").read_text() == "sku,qty\na,1\n"


@linux
@pytest.mark.parametrize(
    "shell",
    [
        '"$@" >/dev/full',
        '"$@" --json >/dev/full 2>&1',
        '"$@" >&- 2>&-',
        '"$@" >&$PIPE 2>&$PIPE',
        'PYTHONIOENCODING=latin-1 "$@"',
    ],
)
def test_a_run_that_cannot_print_exits_with_its_own_code(sqlite, file, shell):
    path = file("sku,qty", "a,1", "b,2,3", name="表.csv")
    command = [sys.executable, "-m", "importer", "run", path, "--table=items", "--mode=append"]
    reader, pipe = os.pipe()
    os.close(reader)
    done = subprocess.run(
        ["bash", "-c", shell.replace("$PIPE", str(pipe)), "-", *command],
        pass_fds=[pipe],
        capture_output=True,
        check=False,
    )
    os.close(pipe)
    assert (done.returncode, sqlite.count("items")) == (3, 1), done.stderr
