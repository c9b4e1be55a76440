"""Redis, and the workers that it knows of."""

from contextlib import closing, suppress

from importer.errors import ImporterError
from importer.executors.celery.broker import Broker
from importer.settings.config import Config
from importer.setup.doctor.findings import Finding, Findings
from importer.version import __version__


def _redis(broker: Broker) -> Findings:
    broker.call("ping")
    about: dict[str, object] = {}
    with suppress(ImporterError):  # Hosted ones often refuse CONFIG.
        about |= broker.call("info")
        about |= broker.call("config_get", "save")
    policy, fix = about.get("maxmemory_policy"), "Set `maxmemory-policy noeviction` in redis.conf."
    if policy == "noeviction":
        yield Finding("broker", "ok", f"{broker.name} answers, and its policy is noeviction.")
    elif policy:
        message = f"When it is full, {broker.name} evicts jobs by {policy}, and runs stall."
        yield Finding("broker", "problem", message, fix)
    else:
        yield Finding("broker", "warning", f"{broker.name} does not tell its eviction policy.", fix)
    if about.get("aof_enabled") or about.get("save"):
        yield Finding("broker", "ok", "Persistence is on.")
    else:
        message = (
            f"Persistence {'is' if 'save' in about else 'may be'} off. After a restart of Redis,"
            " workers send its jobs again, but paused queues resume."
        )
        yield Finding("broker", "warning", message, "Set `appendonly yes` in redis.conf.")


def _workers(broker: Broker) -> Findings:
    workers, paused = broker.workers(), broker.paused()
    queues = broker.config.queues.by_priority
    if idle := [name for name in queues if not any(name in one.queues for one in workers)]:
        message = f"No worker serves {', '.join(idle)}."
        yield Finding("workers", "warning", message, "Start one with `importer worker`.")
    if paused:
        message = f"Paused: {', '.join(sorted(paused))}."
        yield Finding("workers", "warning", message, "Run `importer queue resume`.")
    for worker in workers:
        if worker.version == __version__:
            yield Finding("workers", "ok", f"{worker.name} runs this version, {__version__}.")
        else:
            message = f"{worker.name} runs version {worker.version}, and this is {__version__}."
            fix = "Install one version everywhere, workers first, and run `importer queue restart`."
            yield Finding("workers", "problem", message, fix)


def check(config: Config) -> Findings:
    if not config.broker:
        message = "None is set, so each run stays in the process that starts it."
        yield Finding("broker", "ok", message)
        return
    with closing(Broker(config)) as broker:
        yield from _redis(broker)
        yield from _workers(broker)
