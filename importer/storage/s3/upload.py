"""A stream into a multipart upload. One part is sent while the next is filled."""

import base64
import hashlib
import io
import logging
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from importer.errors import ImporterError
from importer.storage.aws import asking, client

log = logging.getLogger("importer")
PART_BYTES = 8 << 20


def _checksum(data: bytearray) -> str:
    """Object Lock demands one. Of the kinds that it takes, only MD5 is known to every server."""
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


class Upload(io.BufferedIOBase):
    """Closing it does nothing. The object appears on `complete`."""

    def __init__(self, place: str, address: dict[str, str], timeout: float) -> None:
        self._place, self._timeout, self._address = place, timeout, dict(address)
        self._held, self._written = bytearray(), 0
        self._parts: list[Future[dict[str, Any]]] = []
        self._sender = ThreadPoolExecutor(1)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B") if len(data) else memoryview(b"")
        size = len(rest)
        while rest:
            # An upload has at most 10,000 parts, so they double after each thousand.
            room = (PART_BYTES << len(self._parts) // 1000) - len(self._held)
            self._held += rest[:room]
            if len(rest) >= room:
                self._send()
            rest = rest[room:]
        self._written += size
        return size

    def _call(self, operation: str, **arguments: object) -> Any:
        with asking(self._place, "write"):
            return getattr(client("s3", self._timeout), operation)(**self._address, **arguments)

    def _send(self) -> None:
        if self._parts:
            self._parts[-1].result()
        else:
            self._address["UploadId"] = self._call("create_multipart_upload")["UploadId"]
        data, self._held = self._held, bytearray()
        self._parts.append(self._sender.submit(self._part, len(self._parts) + 1, data))

    def _part(self, number: int, data: bytearray) -> dict[str, Any]:
        answer = self._call("upload_part", PartNumber=number, Body=data, ContentMD5=_checksum(data))
        return {"PartNumber": number, "ETag": answer["ETag"]}

    def complete(self) -> None:
        if not self._parts:
            self._call("put_object", Body=self._held, ContentMD5=_checksum(self._held))
            return
        if self._held:
            self._send()
        parts = [part.result() for part in self._parts]
        self._sender.shutdown()
        self._call("complete_multipart_upload", MultipartUpload={"Parts": parts})

    def abort(self) -> None:
        self._sender.shutdown()  # A part that lands after the abort would stay, and be billed.
        if "UploadId" in self._address:
            try:
                self._call("abort_multipart_upload")
            except ImporterError as error:
                log.warning("An unfinished upload was left behind. %s", error)
