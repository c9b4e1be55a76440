"""S3, SQS and SNS from moto's server on loopback. Import both fixtures to use `aws`."""

import secrets
import sys
from contextlib import contextmanager

import boto3
import pytest
from botocore.awsrequest import AWSResponse

from importer.settings.config import Timeouts
from importer.storage.aws import client
from tests.support.servers import Server

TIMEOUT = Timeouts().io.amount


class Moto(Server):
    def __init__(self):
        super().__init__()
        self.user = {}  # The virtual environment may be closed to nobody.
        self.url = f"http://127.0.0.1:{self.port}"

    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]


class Aws:
    """A bucket of the test's own."""

    def __init__(self):
        self.s3, self.sqs = (boto3.client(name) for name in ("s3", "sqs"))
        self.bucket = f"bucket-{secrets.token_hex(4)}"
        self.s3.create_bucket(Bucket=self.bucket)

    def url(self, key=""):
        return f"s3://{self.bucket}/{key}"

    def put(self, key, body):
        self.s3.put_object(Bucket=self.bucket, Key=key, Body=body)
        return self.url(key)

    def get(self, key):
        return self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def keys(self):
        return [o["Key"] for o in self.s3.list_objects_v2(Bucket=self.bucket).get("Contents", [])]

    def uploads(self):
        """The multipart uploads that were neither completed nor aborted."""
        return self.s3.list_multipart_uploads(Bucket=self.bucket).get("Uploads", [])

    def keep_versions(self):
        enabled = {"Status": "Enabled"}
        self.s3.put_bucket_versioning(Bucket=self.bucket, VersioningConfiguration=enabled)

    @contextmanager
    def refusing(self, operation, status, code, key=""):
        """Inside, importer gets an error that moto never gives, for the keys that end so."""

        def refuse(params, **_):
            if params["url_path"].endswith(key):
                parsed = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
                return AWSResponse("", status, {}, None), parsed
            return None

        events = client("s3", TIMEOUT).meta.events
        events.register(f"before-call.s3.{operation}", refuse)
        try:
            yield
        finally:
            events.unregister(f"before-call.s3.{operation}", refuse)

    def queue(self, notified=True, visibility=30):
        """The URL of a new queue, to which the bucket reports its uploads."""
        url = self.sqs.create_queue(
            QueueName=f"events-{secrets.token_hex(4)}",
            Attributes={"VisibilityTimeout": str(visibility)},
        )["QueueUrl"]
        if notified:
            rule = {"QueueArn": self._about(url)["QueueArn"], "Events": ["s3:ObjectCreated:*"]}
            self.s3.put_bucket_notification_configuration(
                Bucket=self.bucket, NotificationConfiguration={"QueueConfigurations": [rule]}
            )
        return url

    def messages(self, url):
        """How many have not been deleted."""
        about, name = self._about(url), "ApproximateNumberOfMessages"
        return int(about[name]) + int(about[f"{name}NotVisible"])

    def _about(self, url):
        return self.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]


@pytest.fixture(scope="session")
def moto_server():
    with Moto() as server:
        yield server


@pytest.fixture
def aws(moto_server, isolated, monkeypatch):
    for name, value in {
        "AWS_ENDPOINT_URL": moto_server.url,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "no-aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": "no-aws-credentials",
    }.items():
        monkeypatch.setenv(name, value)
    return Aws()
