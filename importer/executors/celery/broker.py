"""What workers and commands share in Redis beside the queues. All of it may be lost unharmed."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import redis
from msgspec import Struct
from redis.backoff import NoBackoff
from redis.retry import Retry

from importer.destinations import public_url
from importer.errors import UnreachableError, UsageError
from importer.settings.config import Config
from importer.settings.values import dump, load

PREFIX = "importer:"
QUEUE_PREFIX = f"{PREFIX}queue:"
"""Before each of kombu's keys. A queue of any name stays clear of our other keys."""
CONNECT_SECONDS = 3
WORKER_SECONDS = 10
"""A worker that has not been heard of for this long counts as dead."""
PLACE = r"://[^/?#]*(/\d*)?"
TLS_OPTION = r"ssl_(ca_certs|certfile|keyfile|cert_reqs|check_hostname)=[^&]+"
URL = rf"redis{PLACE}|rediss{PLACE}(\?{TLS_OPTION}(&{TLS_OPTION})*)?"
"""What redis-py and Celery both take, and read alike."""


class WorkerState(Struct):
    name: str
    version: str
    queues: list[str]
    processes: int
    busy: int
    seen: float = 0


class QueueState(Struct):
    name: str
    length: int
    wait: float
    """Seconds that its oldest job has waited."""
    paused: bool
    workers: int


class Broker:
    def __init__(self, config: Config) -> None:
        if not config.broker:
            raise UsageError(
                "This needs a broker. Set `broker` in config.yaml, or IMPORTER_BROKER."
            )
        self.config, self.url, self.name = config, config.broker, public_url(config.broker)
        seconds = config.timeouts.io.amount
        try:
            if not re.fullmatch(URL, self.url):
                raise ValueError
            self.redis: Any = redis.Redis.from_url(
                self.url,
                socket_timeout=min(seconds, WORKER_SECONDS),
                socket_connect_timeout=min(seconds, CONNECT_SECONDS),
                retry=Retry(NoBackoff(), 0),
                decode_responses=True,
            )
        except ValueError:
            raise UsageError(
                f"The broker {self.name} is not a URL such as redis://localhost:6379/3."
            ) from None

    @contextmanager
    def reporting(self, *others: type[Exception]) -> Iterator[None]:
        """Turn Redis's errors, and these others, into one that names the broker."""
        errors: tuple[type[Exception], ...] = (redis.RedisError, *others)
        try:
            yield
        except errors as error:
            raise UnreachableError(f"Cannot use the broker {self.name}: {error}") from None

    def call(self, command: str, *arguments: object, **options: object) -> Any:
        with self.reporting():
            return getattr(self.redis, command)(*arguments, **options)

    def close(self) -> None:
        self.redis.close()

    def get(self, key: str) -> str | None:
        return cast(str | None, self.call("get", PREFIX + key))

    def put(self, key: str, value: str = "1", seconds: float = 0, new: bool = False) -> bool:
        """With `new`, only if the key is not there yet. Without `seconds`, it does not expire."""
        expiry = int(seconds * 1000) if seconds else None
        return bool(self.call("set", PREFIX + key, value, px=expiry, nx=new))

    def drop(self, key: str) -> bool:
        """Whether it was there."""
        return bool(self.call("delete", PREFIX + key))

    def length(self, queue: str) -> int:
        return int(self.call("llen", QUEUE_PREFIX + queue))

    def announce(self, worker: WorkerState) -> None:
        worker.seen = self.call("time")[0]
        self.call("hset", PREFIX + "workers", worker.name, dump(worker))

    def retire(self, name: str) -> None:
        self.call("hdel", PREFIX + "workers", name)

    def _announced(self, alive: bool) -> list[WorkerState]:
        now, found = self.call("time")[0], self.call("hvals", PREFIX + "workers")
        workers = (load(text, WorkerState) for text in found)
        return [worker for worker in workers if (now - worker.seen <= WORKER_SECONDS) == alive]

    def retire_dead(self) -> None:
        for worker in self._announced(alive=False):
            self.retire(worker.name)

    def workers(self, queue: str | None = None) -> list[WorkerState]:
        serving = (one for one in self._announced(alive=True) if queue in (None, *one.queues))
        return sorted(serving, key=lambda worker: worker.name)

    def paused(self) -> set[str]:
        return set(self.call("smembers", PREFIX + "paused"))

    def pause(self, queues: list[str], paused: bool) -> None:
        self.call("sadd" if paused else "srem", PREFIX + "paused", *queues)

    def queues(self) -> list[QueueState]:
        workers, paused, states = self.workers(), self.paused(), []
        for name in self.config.queues.by_priority:
            oldest = self.call("lindex", QUEUE_PREFIX + name, -1)
            sent = json.loads(oldest).get("headers", {}).get("sent") if oldest else None
            wait = round(max(0, time.time() - sent), 1) if sent else 0
            serving = sum(name in worker.queues for worker in workers)
            states.append(QueueState(name, self.length(name), wait, name in paused, serving))
        return states
