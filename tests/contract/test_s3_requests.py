"""What importer sends to S3: timeouts, checksums, and reads in place of trust in an ETag."""

import base64
import hashlib
import json
import re
from pathlib import Path
from urllib.parse import quote_plus

import pytest
from botocore.client import BaseClient

import importer
from importer import storage
from importer.api import sources
from importer.errors import ImporterError
from importer.storage.s3.upload import PART_BYTES
from importer.triggers import handle_event
from tests.support.aws import TIMEOUT, aws, moto_server  # noqa: F401
from tests.support.command import ROOT

# ruff: noqa: F811

BODY = b"id\n1\n2\n3\n"


@pytest.fixture
def requests(aws, monkeypatch):
    """The operation, arguments and timeout of each request that is not the test's own."""
    made, call = [], BaseClient._make_api_call

    def note(client, operation, arguments):
        if client is not aws.s3:
            made.append((operation, arguments, client.meta.config.read_timeout))
        return call(client, operation, arguments)

    monkeypatch.setattr(BaseClient, "_make_api_call", note)
    return made


def put_in_parts(aws, key, body):
    place = {"Bucket": aws.bucket, "Key": key}
    place["UploadId"] = aws.s3.create_multipart_upload(**place)["UploadId"]
    part = {"PartNumber": 1, "ETag": aws.s3.upload_part(**place, PartNumber=1, Body=body)["ETag"]}
    aws.s3.complete_multipart_upload(**place, MultipartUpload={"Parts": [part]})
    return aws.url(key)


def client_with(aws, seconds):
    settings = {"timeouts": {"io": f"{seconds}s"}, "spool": aws.url("spool")}
    Path(f"{seconds}.yaml").write_text(json.dumps(settings))
    return importer.Client(config=f"{seconds}.yaml")


def test_each_client_has_its_own_timeout(aws, sqlite, requests):
    with client_with(aws, 11) as first, client_with(aws, 12) as second:
        for seconds, client in (11, first), (12, second):
            requests.clear()
            source = aws.put(f"t{seconds}.jsonl", '{"id": 1}\n')
            run = client.run(source, {"cleanup": {"archive": aws.url("done/")}}).run
            client.save_rejects(run, aws.url("rejects.csv"))
            assert {"GetObject", "PutObject", "CopyObject"} <= {one[0] for one in requests}
            assert {one[2] for one in requests} == {seconds}


def stop_after_one_chunk(aws, client, source, monkeypatch):
    from importer.load.context import RunContext

    read = RunContext.read

    def fail(job, coordinates, rows):
        if coordinates.spans[0].first_row:
            raise importer.errors.InputError("Stopped.")
        return read(job, coordinates, rows)

    options = {"mode": "append", "chunk_rows": 1, "workers": 1, "fail_fast": True}
    with monkeypatch.context() as patch:
        patch.setattr(RunContext, "read", fail)
        with pytest.raises(ImporterError):
            client.run(source, options)
    return options


def test_a_resumed_run_takes_the_present_timeout(aws, sqlite, requests, monkeypatch):
    with client_with(aws, 11) as first, client_with(aws, 12) as second:
        stop_after_one_chunk(aws, first, aws.put("items.csv", BODY), monkeypatch)
        requests.clear()
        assert second.resume("last").status == "succeeded"
    assert {one[2] for one in requests} == {12}


@pytest.mark.parametrize("known_by", ["its bytes", "its ETag, as in the first release"])
def test_a_stopped_append_of_an_upload_in_parts_resumes(aws, sqlite, monkeypatch, known_by):
    source = put_in_parts(aws, "items.csv", BODY)
    with importer.Client() as client:
        with monkeypatch.context() as patch:
            if known_by != "its bytes":
                patch.setattr(sources.storage, "content_hash", lambda f: f"{f.size} {f.version}")
            options = stop_after_one_chunk(aws, client, source, monkeypatch)
        assert sqlite.rows("items") == [(1,)]
        if known_by == "its bytes":
            aws.put("items.csv", BODY)
        client.run(source, options)
    assert sqlite.rows("items") == [(1,), (2,), (3,)]


def test_a_trigger_knows_the_same_bytes_under_another_etag(aws, sqlite):
    Path("pipelines").mkdir()
    pipeline = {"source": aws.url("*.csv"), "table": "t", "mode": "append"}
    Path("pipelines/drop.yaml").write_text(json.dumps(pipeline | {"trigger": {"poll": "1m"}}))
    about = {"bucket": {"name": aws.bucket}, "object": {"key": quote_plus("a.csv")}}
    event = {"Records": [{"s3": about}]}
    aws.put("a.csv", BODY)
    assert len(handle_event(event)) == 1
    put_in_parts(aws, "a.csv", BODY)
    assert len(handle_event(event)) == 0
    put_in_parts(aws, "a.csv", BODY.replace(b"1", b"4"))
    assert len(handle_event(event)) == 1


@pytest.mark.parametrize(("encryption", "reads"), [("AES256", 0), ("aws:kms", 1)])
def test_an_object_is_read_only_if_its_etag_is_no_hash(aws, requests, encryption, reads):
    aws.s3.put_object(Bucket=aws.bucket, Key="a", Body=BODY, ServerSideEncryption=encryption)
    found = storage.content_hash(storage.pin(aws.url("a"), TIMEOUT))
    assert found == f"{len(BODY)} {hashlib.md5(BODY).hexdigest()}"
    assert [one[0] for one in requests].count("GetObject") == reads


@pytest.mark.parametrize(("size", "uploads"), [(0, 1), (9, 1), (PART_BYTES + 1, 2)])
def test_each_upload_and_part_has_a_checksum(aws, requests, size, uploads):
    with storage.creating(aws.url("a"), TIMEOUT) as stream:
        stream.write(bytes(size))
    sent = [arguments for _, arguments, _ in requests if "Body" in arguments]
    assert len(sent) == uploads
    for one in sent:
        assert base64.b64decode(one["ContentMD5"]) == hashlib.md5(one["Body"]).digest()


def test_the_documented_policy_covers_archiving_a_tagged_object(aws, sqlite, requests):
    needs = {
        "HeadObject": ["GetObject"],
        "ListObjectsV2": ["ListBucket"],
        "CopyObject": ["GetObject", "GetObjectTagging", "PutObject", "PutObjectTagging"],
    }
    aws.s3.put_object(Bucket=aws.bucket, Key="in/a.csv", Body=BODY, Tagging="owner=acme")
    importer.run(aws.url("in/*.csv"), table="t", cleanup={"archive": aws.url("done/")})
    assert aws.s3.get_object_tagging(Bucket=aws.bucket, Key="done/a.csv")["TagSet"]
    policy = (ROOT / "docs/schedules.md").read_text().partition("### IAM policy")[2]
    used = {action for name, *_ in requests for action in needs.get(name, [name])}
    assert "PutObjectTagging" in used
    assert used <= set(re.findall(r'"s3:(\w+)"', policy))
