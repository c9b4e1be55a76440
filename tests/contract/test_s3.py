"""S3 as a source, a spool and a destination."""

import gzip
import io
import json
import random
import socket
from pathlib import Path
from urllib.request import urlopen

import polars as pl
import pytest

import importer
from importer import storage
from importer.errors import (
    InputError,
    SourceChangedError,
    SourceMissingError,
    TimedOutError,
    TransientError,
)
from importer.storage import aws as adapter
from importer.storage import s3
from importer.storage.s3 import ranges, upload
from tests.support.aws import TIMEOUT, aws, moto_server  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def traffic(aws):
    """Each operation that importer asks of S3, with the bytes that a GET brought."""
    calls = []

    def note(model, parsed, **_):
        calls.append((model.name, parsed.get("ContentLength", 0) * (model.name == "GetObject")))

    events = adapter.client("s3", TIMEOUT).meta.events
    events.register("after-call.s3", note)
    yield calls
    events.unregister("after-call.s3", note)


def test_an_upload_appears_only_when_whole(aws):
    data = random.Random(1).randbytes(upload.PART_BYTES + 1000)
    with storage.creating(aws.url("out/a b+é.bin"), TIMEOUT) as stream:
        stream.write(data[:7])
        stream.write(data[7:])
        assert (aws.keys(), len(aws.uploads()), stream.tell()) == ([], 1, len(data))
    assert aws.get("out/a b+é.bin") == data
    with urlopen(storage.link(aws.url("out/a b+é.bin"), 60, TIMEOUT)) as answer:
        assert answer.read() == data
    assert storage.link("out.csv", 60, TIMEOUT) is None


def test_a_failed_upload_is_aborted_and_spares_the_old_object(aws):
    def write():
        with storage.creating(aws.put("out.bin", "old"), TIMEOUT) as stream:
            stream.write(bytes(upload.PART_BYTES + 1))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert (aws.get("out.bin"), aws.uploads()) == (b"old", [])


def test_globs_and_folders_name_what_they_do_on_a_disk(aws, file):
    keys = ["in/a.csv", "in/b[1].csv", "in/.c.csv", "in/_SUCCESS", "in/x/d.csv", "inner/e.csv"]
    for key in keys:
        aws.put(key, "id\n")
        file("id", name=key)
    aws.put("in/", "")
    for source in ["in", "in/", "in/*.csv", "in/**/*.csv", "in/**", "*/?.csv", "in/b[1].csv"]:
        remote = [one.uri.removeprefix(aws.url()) for one in storage.find(aws.url(source), TIMEOUT)]
        assert remote == [
            str(Path(one.uri).relative_to(Path.cwd())) for one in storage.find(source, TIMEOUT)
        ]
    with pytest.raises(SourceMissingError):
        storage.find(aws.url("in/none.csv"), TIMEOUT)
    with pytest.raises(InputError, match="NoSuchBucket"):
        storage.find("s3://no-such-bucket/*.csv", TIMEOUT)


def test_listings_are_paged_and_check_many_files_at_once(aws, traffic):
    for number in range(s3.FEW + 5):
        aws.put(f"in/{number:02}.csv", "id\n")

    def small_pages(params, **_):
        params["MaxKeys"] = 10

    events, event = (
        adapter.client("s3", TIMEOUT).meta.events,
        "provide-client-params.s3.ListObjectsV2",
    )
    events.register(event, small_pages)
    files = storage.find(aws.url("in/*.csv"), TIMEOUT)
    events.unregister(event, small_pages)
    storage.check(*files)
    assert (len(files), traffic) == (s3.FEW + 5, [("ListObjectsV2", 0)] * 4)
    aws.put("in/07.csv", "other\n")
    with pytest.raises(SourceChangedError, match=r"07\.csv"):
        storage.check(*files)


def test_a_read_never_gives_another_version(aws):
    file = storage.pin(aws.put("a.bin", bytes(200_000)), TIMEOUT)
    with storage.open_pinned(file) as stream:
        assert stream.read(10) == bytes(10)
        storage.move(file, aws.url("copy.bin"))
        aws.put("a.bin", b"x" * 200_000)
        with pytest.raises(SourceChangedError):
            stream.read()
    with pytest.raises(SourceChangedError):
        storage.move(file, aws.url("copy.bin"))
    assert not storage.remove(file)
    assert (aws.keys(), aws.get("copy.bin")) == (["a.bin", "copy.bin"], bytes(200_000))


def test_an_object_replaced_during_a_copy_in_parts_is_not_copied(aws):
    file = storage.pin(aws.put("a.bin", bytes(9 << 20)), TIMEOUT)
    with (
        aws.refusing("UploadPartCopy", 412, "PreconditionFailed"),
        pytest.raises(SourceChangedError),
    ):
        storage.move(file, aws.url("copy.bin"))
    assert (aws.keys(), aws.uploads()) == (["a.bin"], [])


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (400, "ThrottlingException", TransientError),
        (400, "KMS.ThrottlingException", TransientError),
        (403, "OverLimit", TransientError),
        (503, "SlowDown", TransientError),
        (403, "AccessDenied", InputError),
    ],
)
def test_throttling_passes_and_a_refusal_does_not(aws, status, code, kind):
    with aws.refusing("ListObjectsV2", status, code), pytest.raises(kind, match=code) as caught:
        storage.find(aws.url("*.csv"), TIMEOUT)
    assert ("IAM" in str(caught.value)) == (kind is InputError)


def test_a_refused_source_fails_the_run_and_fires_its_hooks(aws, sqlite):
    source, hook = aws.put("items.csv", "id\n1\n"), {"command": ["sh", "-c", "cat >> heard"]}
    with aws.refusing("HeadObject", 403, "403"):
        with pytest.raises(InputError, match="IAM policy"):
            importer.run(source)
        assert not sqlite.path.exists()
        with pytest.raises(InputError, match="IAM policy"):
            importer.run(source, catch=[hook], finally_=[hook], missing_source="skip")
    heard = [json.loads(line) for line in Path("heard").read_text().splitlines()]
    assert [(one["status"], "IAM policy" in one["error"]) for one in heard] == [
        ("failed", True)
    ] * 2


@pytest.mark.parametrize("form", ["csv", "csv.gz", "parquet"])
def test_an_import_fetches_at_most_about_twice_the_object(aws, traffic, monkeypatch, form):
    monkeypatch.setattr(ranges, "KEPT_BYTES", 500_000)  # As if the object were far too large.
    rng, data = random.Random(2), io.BytesIO()
    frame = pl.DataFrame(
        {"id": range(30_000), "v": [rng.randbytes(40).hex() for _ in range(30_000)]}
    )
    if form == "parquet":
        frame.write_parquet(data, row_group_size=3000)
    else:
        frame.write_csv(data)
    body = gzip.compress(data.getvalue(), 1) if form == "csv.gz" else data.getvalue()
    summary = importer.run(aws.put(f"items.{form}", body), mode="append", chunk_rows=2000)
    assert (summary.table, summary.rows.inserted) == ("items", 30_000)
    assert sum(size for _, size in traffic) <= 2.1 * len(body)


def test_cleanup_keeps_a_versioned_bucket_s_history(aws):
    aws.keep_versions()
    aws.put("in/items.csv", "id\n1\n")
    importer.run(aws.put("in/items.csv", "id\n2\n"), cleanup={"archive": aws.url("done/")})
    assert (aws.keys(), aws.get("done/items.csv")) == (["done/items.csv"], b"id\n2\n")
    assert len(aws.s3.list_object_versions(Bucket=aws.bucket, Prefix="in/")["Versions"]) == 2


def test_an_object_replaced_mid_run_fails_the_run(aws, cli, sqlite):
    source = aws.put("items.csv", "id,v\n1,old\n2,old\n3,old\n")
    fault = "chunk.reading:2:pause"
    run = cli.start("run", source, "--chunk-rows", 1, "--workers", 1, faults=fault).paused()
    aws.put("items.csv", "id,v\n1,new\n2,new\n3,new\n")
    assert "changed during the run" in run.go().ends(1).err
    assert sqlite.rows("items") == [(1, "old")]


def test_workers_take_standard_input_from_a_spool_on_s3(aws, fleet):
    fleet.configure(spool=aws.url("spool/"))
    fleet.worker()
    data = gzip.compress(b"id\n1\n2\n")
    done = fleet.cli("run", "-", "--table", "t", "--json", stdin=data)
    assert (done.rows["inserted"], aws.keys()) == (2, [])
    assert not Path(".importer").exists()


def test_a_silent_server_meets_the_timeout(aws, monkeypatch):
    Path("config.yaml").write_text(json.dumps({"timeouts": {"io": "100ms"}}))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(TimedOutError):
            importer.run(aws.url("items.csv"))
