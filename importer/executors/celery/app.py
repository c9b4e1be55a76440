"""The Celery application. Each setting closes one way in which work gets lost, doubled or stuck."""

import ssl
import time
from typing import Any

from celery import Celery
from celery.app.amqp import AMQP
from celery.backends.redis import RedisBackend

from importer.executors.celery.broker import CONNECT_SECONDS, PREFIX, QUEUE_PREFIX
from importer.settings.config import Config

DAY = 86400


class Counting(RedisBackend):  # type: ignore[misc]
    """Results only count a chord's jobs off. Nobody waits for one, so nobody subscribes."""

    def on_task_call(self, *args: Any) -> None:
        pass

    def add_pending_result(self, result: Any, *args: Any, **options: Any) -> Any:
        return result

    def remove_pending_result(self, result: Any) -> Any:
        return result


class Publisher(AMQP):  # type: ignore[misc]
    """Celery's own sends signals, which every application in the process would receive.

    A message goes straight to its queue's list, so it needs no exchange or binding.
    """

    def send_task_message(
        self, producer: Any, name: str, message: Any, queue: Any, **options: Any
    ) -> None:
        producer.publish(
            message.body,
            exchange="",
            routing_key=queue.name,
            serializer="json",
            headers=message.headers | {"sent": time.time()},
            retry=True,
            retry_policy=self.app.conf.task_publish_retry_policy,
            **message.properties,
        )


class App(Celery):  # type: ignore[misc]
    """Kept apart from any other Celery application in the process or its environment."""

    amqp_cls = Publisher
    current_worker_task = None
    """Or a task that starts a run would have our jobs among the children in its result."""

    # Celery lets CELERY_BROKER_*_URL override any setting.
    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(url or self.conf.get("broker_read_url"), **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(url or self.conf.get("broker_write_url"), **options)


def create(config: Config) -> Celery:
    io, redelivery = config.timeouts.io.amount, config.timeouts.retry_after.amount
    app = App("importer", loader="app", set_as_current=False, fixups=[], config_source=object())
    app.conf.update(
        broker_read_url=config.broker,
        broker_write_url=config.broker,
        broker_connection_timeout=min(io, CONNECT_SECONDS),
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={
            "queue_order_strategy": "priority",
            "priority_steps": [0],
            "visibility_timeout": redelivery,
            "unacked_restore_interval": max(1, min(10, int(redelivery / 10))),
            "unacked_restore_throttle": 1,
            "global_keyprefix": QUEUE_PREFIX,
            "unacked_key": "_kombu.unacked",
            "unacked_index_key": "_kombu.unacked_index",
            "unacked_mutex_key": "_kombu.unacked_mutex",
            "socket_timeout": io,
            "socket_connect_timeout": min(io, CONNECT_SECONDS),
            "socket_keepalive": True,
        },
        result_backend_transport_options={"global_keyprefix": PREFIX},
        result_backend_always_retry=True,
        result_backend_max_retries=5,
        result_expires=3600,
        result_chord_expires=7 * DAY,
        redis_socket_timeout=io,
        redis_socket_connect_timeout=min(io, CONNECT_SECONDS),
        accept_content=["json"],
        task_default_queue=config.queues.import_,
        # A job counts its own attempts in the ledger, so one that kills its worker does not loop.
        task_acks_late=True,
        task_reject_on_worker_lost=True,
        task_acks_on_timeout=False,
        worker_prefetch_multiplier=1,
        worker_disable_prefetch=True,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        worker_proc_alive_timeout=60,
    )
    if str(config.broker).startswith("rediss:"):
        # Unless the URL says otherwise. Left alone, kombu trusts any server, and the backend none.
        verified = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
        app.conf.update(broker_use_ssl=verified, redis_backend_use_ssl=verified)
    app.backend_cls = f"{__name__}:Counting+{config.broker}"
    return app
