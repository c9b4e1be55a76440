"""An SQS queue. A message stays on it until all that it asks for is in the ledger."""

import logging
import re
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from importer import signals
from importer.errors import ImporterError
from importer.storage import aws

LONG_POLL = 10
VISIBILITY = 60
BATCH = 10
"""The most messages that one request may be about."""


@dataclass(eq=False)
class Message:
    id: str
    body: str
    receipt: str
    sent: float
    renew_at: float = field(default_factory=lambda: time.monotonic() + LONG_POLL / 2)
    unacked: int = 1
    """How many parties still have to acknowledge it. The receiver is the first."""
    needed: bool = False
    """Someone could not deal with it, so it must come again."""


class Queue:
    def __init__(self, url: str, timeout: float) -> None:
        self._timeout = timeout
        self.url, self.name = url, f"the queue {url.rpartition('/')[2]}"
        region = re.search(r"//sqs\.([a-z0-9-]+)\.amazonaws\.", url)
        self._region = region[1] if region else None
        self._held: dict[str, Message] = {}
        self._lock = threading.Lock()

    def _call(self, operation: str, **arguments: object) -> Any:
        with aws.asking(self.name, "use"):
            client = aws.client("sqs", self._timeout, self._region, wait=LONG_POLL)
            return getattr(client, operation)(QueueUrl=self.url, **arguments)

    def check(self) -> None:
        """Raise unless the queue is reachable."""
        self._call("get_queue_attributes", AttributeNames=["QueueArn"])

    def receive(self, patient: bool) -> list[Message]:
        """The next few messages that are not in hand already; none if the queue stays empty."""
        wait = LONG_POLL if patient else 1  # With no wait, SQS asks only some of its servers.
        answer = self._call(
            "receive_message",
            MaxNumberOfMessages=BATCH,
            WaitTimeSeconds=wait,
            AttributeNames=["SentTimestamp"],
        )
        new = []
        for one in answer.get("Messages", ()):
            sent = int(one.get("Attributes", {}).get("SentTimestamp", 0)) / 1000
            message = Message(one["MessageId"], one["Body"], one["ReceiptHandle"], sent)
            held = self._held.setdefault(message.id, message)
            held.receipt = message.receipt  # Only the latest receipt can delete it.
            if held is message:
                new.append(message)
        return new

    def share(self, message: Message) -> None:
        with self._lock:
            message.unacked += 1

    def ack(self, message: Message, done: bool = True) -> None:
        """The last party to acknowledge a message deletes it, if all were done with it."""
        signals.emit("message.settling")
        with self._lock:
            message.unacked -= 1
            message.needed |= not done
            if message.unacked:
                return
            del self._held[message.id]
        if not message.needed:
            try:
                self._call("delete_message", ReceiptHandle=message.receipt)
            except ImporterError as error:  # It will come again, which does no harm.
                logging.getLogger("importer").warning("%s", error)

    def renew(self) -> None:
        """Keep hidden what waits behind a long run, lest it end in a dead-letter queue."""
        due = [one for one in list(self._held.values()) if one.renew_at < time.monotonic()]
        for start in range(0, len(due), BATCH):
            entries = []
            for number, message in enumerate(due[start : start + BATCH]):
                message.renew_at = time.monotonic() + VISIBILITY / 2
                entry = {"Id": str(number), "ReceiptHandle": message.receipt}
                entries.append({**entry, "VisibilityTimeout": VISIBILITY})
            # One that was deleted meanwhile, or has come round again, fails alone and in silence.
            self._call("change_message_visibility_batch", Entries=entries)
