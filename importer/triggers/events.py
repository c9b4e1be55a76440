"""Which objects an event speaks of: from S3 itself, through SNS or SQS, or from EventBridge."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_plus

from importer import storage
from importer.errors import InputError, SourceMissingError
from importer.storage import Pinned


@dataclass(frozen=True)
class Notification:
    """A hint to look at an object. What is there now counts, however late the hint."""

    uris: tuple[str, ...]
    """The spellings that its key may have."""
    etag: str
    time: str

    def pin(self, timeout: float) -> Pinned | None:
        found = []
        for uri in self.uris:
            with suppress(SourceMissingError):
                found.append(storage.pin(uri, timeout))
        return min(found, key=lambda file: file.version != self.etag, default=None)


def parse(event: object) -> list[Notification]:
    """Deletions and S3's test event give none. What is no S3 event at all is an error."""
    try:
        return list(_notices(event))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError("It is not an S3 event.") from None


def in_message(body: str, message_id: str) -> list[Notification]:
    """Anyone may send anything to a queue, so noise there is no error."""
    try:
        return parse(body)
    except InputError as error:
        logging.getLogger("importer").warning("Dropped message %s. %s", message_id, error)
        return []


def _notices(event: Any) -> Iterator[Notification]:
    if isinstance(event, str | bytes):
        yield from _notices(json.loads(event))
    elif "Records" in event:
        for record in event["Records"]:
            yield from _notices(record)
    elif "s3" in event:
        if "ObjectCreated" in event.get("eventName", "ObjectCreated"):
            key = unquote_plus(event["s3"]["object"]["key"])
            yield _notice(event["s3"], [key], event.get("eventTime"))
    elif "detail" in event:
        if event.get("detail-type", "Object Created") == "Object Created":
            key = event["detail"]["object"]["key"]
            yield _notice(event["detail"], [key, unquote_plus(key)], event.get("time"))
    elif "messageId" in event:
        yield from in_message(event["body"], event["messageId"])
    elif event.get("Event") != "s3:TestEvent":
        yield from _notices(event.get("Sns") or event.get("body") or event["Message"])


def _notice(about: Any, keys: list[str], time: object) -> Notification:
    uris = dict.fromkeys(f"s3://{about['bucket']['name']}/{key}" for key in keys)
    etag = about["object"].get("eTag") or about["object"].get("etag") or ""
    return Notification(tuple(uris), etag.strip('"'), str(time or ""))
