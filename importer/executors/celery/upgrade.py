"""Taking over the messages that 0.1.0 left in lists which other applications may share.

The ledger says what is due, so a message that a crash drops on the way is sent again.
"""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from redis import ResponseError
from redis.client import NEVER_DECODE

from importer.executors.celery import payload
from importer.executors.celery.broker import PREFIX, QUEUE_PREFIX, Broker
from importer.executors.celery.sending import ADVANCE, CHUNK, WRAP_UP

PAGE = 200
UNACKED = f"{PREFIX}unacked"


def _is_ours(raw: bytes) -> bool:
    with suppress(ValueError, LookupError, TypeError):
        message = json.loads(raw)
        if message["headers"]["task"] in (ADVANCE, CHUNK, WRAP_UP):
            return bool(payload.read(json.loads(base64.b64decode(message["body"]))[0][0]))
    return False


def _messages(client: Any, queue: str) -> Iterator[bytes]:
    """Newest first, so that neither a producer nor a consumer can make it miss one."""
    for start in count(0, PAGE):
        stop = start + PAGE - 1
        page = client.execute_command("LRANGE", queue, start, stop, **{NEVER_DECODE: True})
        yield from page
        if len(page) < PAGE:
            return


def move_old_messages(broker: Broker) -> None:
    client = broker.redis
    with broker.reporting():
        for tag, entry in client.hgetall(UNACKED).items():
            message, _, queue = json.loads(entry)
            client.zrem(f"{UNACKED}_index", tag)
            if client.hdel(UNACKED, tag):
                client.lpush(QUEUE_PREFIX + queue, json.dumps(message))
        for queue in broker.config.queues.by_priority:
            with suppress(ResponseError):  # The key is no list, or an ACL keeps us out of it.
                for raw in reversed(list(filter(_is_ours, _messages(client, queue)))):
                    if client.lrem(queue, -1, raw):
                        client.lpush(QUEUE_PREFIX + queue, raw)
