"""A Celery worker, with what Celery lacks: a reconciler, a pause for all, and a maximum age."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name
from typing import Any

from celery import bootsteps, signals
from celery.worker import state

from importer.errors import ImporterError
from importer.executors.celery import reconcile
from importer.executors.celery.broker import WorkerState
from importer.executors.celery.sending import ADVANCE, CHUNK, WRAP_UP, Sender
from importer.ledger.stores import Stores
from importer.runner.kinds import KINDS
from importer.settings.config import Config
from importer.version import __version__

log = logging.getLogger("importer")
TICK = 0.5


def _register(app: Any, config: Config, database: str | None) -> None:
    @cache
    def tasks() -> Any:
        """Made after the fork. A polars query before it would deadlock the child."""
        from importer.executors.celery.tasks import Tasks

        resolve_name(KINDS["import"])  # So that the first job does not wait for polars.
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Importing polars has taken it over.
        sender = Sender(config)
        sender.app = app
        return Tasks(Stores(config, database), sender)

    def register(name: str, **options: Any) -> None:
        def run(task: Any, message: dict[str, Any]) -> str:
            return str(tasks().handle(task, message, getattr(tasks(), name.partition(".")[2])))

        app.task(run, name=name, bind=True, max_retries=None, shared=False, lazy=False, **options)

    job, redelivery = config.timeouts.job.amount, config.timeouts.retry_after.amount
    register(CHUNK, soft_time_limit=job, time_limit=(job + redelivery) / 2)
    register(ADVANCE)  # Long steps have no limit. They prove life by a heartbeat.
    register(WRAP_UP)
    signals.worker_process_init.connect(lambda **_: tasks(), weak=False)


def _reconcile_while(parent: int, config: Config, database: str | None) -> None:
    """In a process of its own, so the worker forks with no threads and no database open."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    stores, sender = Stores(config, database), Sender(config)
    while os.getppid() == parent:
        reconcile.reconcile(stores, sender)
        time.sleep(reconcile.interval(stores))


class Supervisor:
    """Ticks in the worker's event loop."""

    def __init__(self, sender: Sender, database: str | None, queues: Sequence[str]) -> None:
        self.config, self.broker, self.database = sender.config, sender.broker, database
        self.queues = list(queues)
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self.born, self.restart = time.monotonic(), self.broker.get("restart")
        self.reconciler: multiprocessing.process.BaseProcess | None = None
        self.draining = False

    def keep_reconciler(self) -> None:
        if not (self.reconciler and self.reconciler.is_alive()):
            arguments = (os.getpid(), self.config, self.database)
            spawn = multiprocessing.get_context("spawn")
            self.reconciler = spawn.Process(target=_reconcile_while, args=arguments, daemon=True)
            self.reconciler.start()

    def tick(self, consumer: Any) -> None:
        self.keep_reconciler()
        age = self.config.worker.max_time
        if age and time.monotonic() - self.born > age.amount:
            self.leave(f"it has run for {age}")
        with suppress(ImporterError):  # Celery reports a lost broker, and reconnects.
            if self.broker.get("restart") not in (None, self.restart):
                self.leave("a restart was asked for")
            paused = self.broker.paused()
            wanted = [queue for queue in self.queues if queue not in paused]
            if wanted != (taken := [queue.name for queue in consumer.task_consumer.queues]):
                for queue in taken:  # All are taken up anew, as their order is their priority.
                    consumer.cancel_task_queue(queue)
                for queue in wanted:
                    consumer.add_task_queue(queue)
            busy, processes = len(state.active_requests), consumer.pool.num_processes
            self.broker.announce(WorkerState(self.name, __version__, self.queues, processes, busy))

    def leave(self, why: str) -> None:
        if not self.draining:
            log.info("Draining, because %s.", why)
            self.draining = True
            os.kill(os.getpid(), signal.SIGTERM)

    def drain(self, **_: Any) -> None:
        """Jobs get until the shutdown timeout. Cutting one off after that loses nothing."""
        self.draining = True
        timer = threading.Timer(self.config.timeouts.shutdown.amount, self.cut_off)
        timer.daemon = True
        timer.start()

    def cut_off(self) -> None:
        import psutil

        log.warning("Jobs were still running at the shutdown timeout.")
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                child.kill()
        os._exit(0)


def work(
    config: Config,
    database: str | None,
    queues: Sequence[str],
    concurrency: int | None,
    autoscale: tuple[int, int] | None,
) -> int:
    """Serve the queues, in strict order of priority, until told to stop. Gives the exit code."""
    sender = Sender(config)
    supervisor, app = Supervisor(sender, database, queues), sender.app
    _register(app, config, database)
    sender.broker.retire_dead()
    sender.broker.drop("scanned")

    class Ticking(bootsteps.StartStopStep):  # type: ignore[misc]
        requires = ("celery.worker.consumer.tasks:Tasks",)
        timer = None

        def start(self, consumer: Any) -> None:
            supervisor.tick(consumer)
            self.timer = consumer.timer.call_repeatedly(TICK, supervisor.tick, (consumer,))

        def stop(self, consumer: Any) -> None:
            if self.timer:
                self.timer.cancel()

    app.steps["consumer"].add(Ticking)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Logging is the caller's.
    signals.worker_shutting_down.connect(supervisor.drain, weak=False)
    app.set_current()
    worker = app.Worker(
        hostname=f"importer@{supervisor.name}",
        queues=list(queues),
        concurrency=concurrency,
        autoscale=autoscale,
        max_tasks_per_child=config.worker.max_jobs,
        max_memory_per_child=int(config.worker.memory.amount / 1024),
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    log.info("Worker %s serves %s.", supervisor.name, ", ".join(queues))
    try:
        worker.start()
    finally:
        with suppress(ImporterError):
            sender.broker.retire(supervisor.name)
    return int(worker.exitcode or 0)
