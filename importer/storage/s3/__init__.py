"""Objects on S3, or on any server that speaks its protocol. An object's version is its ETag."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os.path import commonprefix
from typing import Any, BinaryIO, cast

from botocore.exceptions import ClientError
from s3transfer.exceptions import S3CopyFailedError  # type: ignore[import-untyped]

from importer.errors import ImporterError, InputError, SourceChangedError, SourceMissingError
from importer.storage import patterns
from importer.storage.aws import asking, client
from importer.storage.pinned import Pinned
from importer.storage.s3.ranges import Ranges, Reader
from importer.storage.s3.upload import PART_BYTES, Upload

FEW = 20
"""Up to so many objects are asked after one by one. More are looked for in a listing."""
LONGEST_LINK = 7 * 86400


def _address(place: str) -> dict[str, str]:
    bucket, _, key = place.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _tag(file: Pinned) -> str:
    return f'"{file.version}"'


def _fetch(file: Pinned, start: int, stop: int) -> bytes:
    with asking(file.uri):
        answer = client("s3", file.timeout).get_object(
            **_address(file.uri), Range=f"bytes={start}-{stop - 1}", IfMatch=_tag(file)
        )
        with answer["Body"]:
            if answer["ETag"].strip('"') != file.version:  # The server ignores If-Match.
                raise file.changed()
            if answer["ContentLength"] != stop - start:
                raise InputError(f"Cannot read {file.uri}: the server does not serve byte ranges.")
            return cast(bytes, answer["Body"].read())


_ranges = Ranges(_fetch)
"""One for the process, as chunks are separate jobs. Its keys hold the version, so none is stale."""


class S3:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout

    def _pinned(self, uri: str, size: int, about: Any) -> Pinned:
        # A listing may give fractions of a second, which a HEAD lacks.
        modified = int(about["LastModified"].timestamp())
        return Pinned(uri, size, about["ETag"].strip('"'), modified, self.timeout)

    def pin(self, place: str) -> Pinned:
        with asking(place):
            about = client("s3", self.timeout).head_object(**_address(place))
        return self._pinned(place, about["ContentLength"], about)

    def _listing(self, start: str) -> Iterator[Pinned]:
        bucket, prefix = _address(start).values()
        with asking(start, "list"):
            pages = client("s3", self.timeout).get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=bucket, Prefix=prefix):
                for about in page.get("Contents", ()):
                    yield self._pinned(f"s3://{bucket}/{about['Key']}", about["Size"], about)

    def find(self, source: str) -> list[Pinned]:
        start = re.split(r"[*?\[]", source)[0]  # All before the first wildcard.
        if start == source:
            if _address(source)["Key"] and not source.endswith("/"):
                with suppress(SourceMissingError):
                    return [self.pin(source)]
            start = source.rstrip("/") + "/"
        found = []
        for file in self._listing(start):
            if patterns.names(source, file.uri):
                if file.uri == source:  # Its name only looks like a glob.
                    return [file]
                found.append(file)
        return sorted(found, key=lambda file: file.uri.split("/"))

    def check(self, *files: Pinned) -> None:
        listed = {}
        if len(files) > FEW:
            uris = {file.uri for file in files}
            last = max(uris)
            for found in self._listing(commonprefix(list(uris))):  # noqa: RUF071
                if found.uri > last:
                    break
                if found.uri in uris:
                    listed[found.uri] = found
        for file in files:
            if not (listed.get(file.uri) or self.pin(file.uri)).same(file):
                raise file.changed()

    @contextmanager
    def open_pinned(self, file: Pinned) -> Iterator[BinaryIO]:
        with Reader(file, _ranges) as reader:
            yield cast(BinaryIO, reader)

    def content_hash(self, file: Pinned) -> str:
        """The size and the MD5. An ETag is that only after a plain upload in one piece."""
        if re.fullmatch("[0-9a-f]{32}", file.version):
            with asking(file.uri):
                about = client("s3", self.timeout).head_object(
                    **_address(file.uri), IfMatch=_tag(file)
                )
            if about.get("ServerSideEncryption", "AES256") == "AES256":
                return f"{file.size} {file.version}"
        digest = hashlib.md5(usedforsecurity=False)
        with self.open_pinned(file) as stream:
            while block := stream.read(PART_BYTES):
                digest.update(block)
        return f"{file.size} {digest.hexdigest()}"

    @contextmanager
    def creating(self, place: str) -> Iterator[BinaryIO]:
        upload = Upload(place, _address(place), self.timeout)
        try:
            yield cast(BinaryIO, upload)
            upload.complete()
        except BaseException:
            upload.abort()
            raise

    scratch = creating

    def move(self, file: Pinned, place: str) -> bool:
        same = {"CopySourceIfMatch": _tag(file)}
        try:
            with asking(file.uri, f"write {place} from"):
                client("s3", self.timeout).copy(
                    _address(file.uri), **_address(place), ExtraArgs=same
                )
        except S3CopyFailedError as error:  # A copy in parts reports a 412 so.
            raise file.changed() from error
        self.remove(file)
        return True

    def remove(self, file: Pinned) -> bool:
        """Naming no VersionId leaves a versioned bucket its history, behind a delete marker."""
        try:
            self.check(file)  # For servers that ignore If-Match on a delete.
            with asking(file.uri, "delete"):
                client("s3", self.timeout).delete_object(**_address(file.uri), IfMatch=_tag(file))
        except (SourceChangedError, SourceMissingError):
            return False
        return True

    def remove_folder(self, folder: str) -> None:
        """What cannot be removed now is tried again when the run is pruned."""
        with suppress(ImporterError), asking(folder, "delete"):
            for file in list(self._listing(folder + "/")):
                client("s3", self.timeout).delete_object(**_address(file.uri))

    def link(self, place: str, seconds: float) -> str:
        address = _address(place)
        with asking(place, "sign a link to"):
            # The signature must name the bucket's own region, which even a refusal tells.
            try:
                answer = client("s3", self.timeout).head_bucket(Bucket=address["Bucket"])
            except ClientError as error:
                answer = error.response
            region = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
            url: str = client("s3", self.timeout, region).generate_presigned_url(
                "get_object", address, ExpiresIn=int(min(seconds, LONGEST_LINK))
            )
        return url
