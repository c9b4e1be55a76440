"""The commands that run and control workers, and deal with failed jobs."""

import secrets
from collections import defaultdict
from typing import Any

import click
from msgspec.structs import asdict, replace

from importer.cli import logs, progress, text
from importer.cli.flags import flags, given
from importer.cli.root import Call, command, main, say
from importer.cli.runs import queue_options, show
from importer.errors import UsageError, nearest
from importer.model import FailedJob
from importer.settings.config import Worker
from importer.settings.options import names
from importer.settings.values import Duration, checked


@flags(Worker)
@command()
@click.option("--queues", metavar="NAME[,NAME]", help="In order of priority. Default: all.")
@click.option("--concurrency", type=click.IntRange(1), metavar="N", help="Default: one a core.")
@click.option("--autoscale", metavar="MAX,MIN", help="Grow and shrink between these.")
def worker(
    call: Call, queues: str | None, concurrency: int | None, autoscale: str | None, **values: Any
) -> int:
    """Execute queued runs. SIGTERM lets running jobs end first."""
    config = call.client.config
    limits = checked(asdict(config.worker) | given(Worker, values), Worker, "worker")
    scale = checked(names(autoscale), tuple[int, int], "--autoscale") if autoscale else None
    if scale and (min(scale) < 0 or max(scale) < 1):
        raise UsageError("--autoscale takes two counts, such as 8,2.")
    served = _queues(call, names(queues or ""))
    from importer.executors.celery.worker import work

    logs.configure(daemon=True)
    bounds = scale and (max(scale), min(scale))
    return work(replace(config, worker=limits), call.database, served, concurrency, bounds)


def _queues(call: Call, wanted: tuple[str, ...]) -> list[str]:
    known = call.client.config.queues.by_priority
    if unknown := [name for name in wanted if name not in known]:
        hint = nearest(unknown[0], known)
        raise UsageError(f"There is no queue {unknown[0]!r} under `queues`.{hint}")
    return list(wanted) or known


@main.group()
def queue() -> None:
    """See and control all workers."""


@command(queue, "status")
def queue_status(call: Call) -> None:
    """Show each queue's length and wait, and the live workers."""
    broker = call.client.sender.broker
    queues, workers = broker.queues(), broker.workers()
    rows = ([q.name, q.length, f"{q.wait:.0f} s", q.workers, "paused" * q.paused] for q in queues)
    waiting = text.table(["queue", "jobs", "oldest", "workers", ""], rows)
    lines = [[w.name, w.version, w.busy, w.processes, ",".join(w.queues)] for w in workers]
    header = ["worker", "version", "busy", "processes", "queues"]
    live = text.table(header, lines) if lines else "No live workers."
    call.show({"queues": queues, "workers": workers}, waiting, "", live)


def _pause(call: Call, wanted: tuple[str, ...], paused: bool) -> None:
    queues = _queues(call, wanted)
    call.client.sender.broker.pause(queues, paused)
    done = "Paused" if paused else "Resumed"
    call.show({"queues": queues, "paused": paused}, f"{done} {', '.join(queues)}.")


@command(queue)
@click.argument("queues", nargs=-1)
def pause(call: Call, queues: tuple[str, ...]) -> None:
    """Have all workers, new ones too, take no more jobs from these queues (default: all)."""
    _pause(call, queues, True)


@command(queue, "resume")
@click.argument("queues", nargs=-1)
def queue_resume(call: Call, queues: tuple[str, ...]) -> None:
    """Have the workers take jobs again."""
    _pause(call, queues, False)


@command(queue)
def restart(call: Call) -> None:
    """Have all workers end their jobs and exit, for their supervisor to start them again."""
    broker = call.client.sender.broker
    count = len(broker.workers())
    broker.put("restart", secrets.token_hex(8))
    call.show({"workers": count}, f"Told {text.counted(count, 'worker')} to drain and exit.")


@main.group()
def failed() -> None:
    """See, retry or forget the jobs that ran out of attempts."""


def _selecting(function: Any) -> Any:
    function = click.option("--run", metavar="RUN", help="The jobs of this run.")(function)
    return click.option("--queue", metavar="NAME", help="The jobs of this queue.")(function)


def _chosen(call: Call, ids: tuple[str, ...], everything: bool, **filters: Any) -> list[FailedJob]:
    if not (ids or everything or any(filters.values())):
        raise UsageError("Name jobs by id, or give --run, --queue or --all.")
    found = call.client.failed(ids, **filters)
    if not found:
        say("No failed jobs.")
    return found


@command(failed, "list")
@_selecting
def failed_list(call: Call, **filters: Any) -> None:
    """List failed jobs, grouped by cause."""
    found = call.client.failed(**filters)
    if call.emit(*found):
        return
    causes = defaultdict(list)
    for job in found:
        row = [job.id, job.kind, job.table, job.queue, len(job.attempts), job.attempts[-1].at]
        causes[job.error].append(row)
    for cause, rows in causes.items():
        click.echo(f"{text.counted(len(rows), 'job')}: {text.plain(cause)}")
        click.echo(text.table(["id", "kind", "table", "queue", "tries", "last"], rows, "  "))
    if not found:
        click.echo("No failed jobs.")


@command(failed, "show")
@click.argument("job")
def failed_show(call: Call, job: str) -> None:
    """Show a failed job with each of its attempts."""
    (found,) = call.client.failed([job])
    lines = [f"{found.id}: a {found.kind} job of run {found.run}, for {found.table}"]
    for number, attempt in enumerate(found.attempts, 1):
        lines.append(f"  {number}. {attempt.at} on {attempt.worker}: {attempt.error}")
    call.show(found, *map(text.plain, lines))


@command(failed)
@click.argument("ids", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every failed job.")
@_selecting
@queue_options
def retry(call: Call, queued: bool | None, detach: bool, **choice: Any) -> int:
    """Try failed jobs again. The last one to succeed completes its run."""
    client, jobs = call.client, _chosen(call, **choice)
    with progress.showing() as client.on_progress:
        ended = client.retry(jobs, queued=queued, detach=detach)
    for summary in ended:
        show(call, summary)
    codes = {summary.exit_code for summary in ended}
    return 1 if 1 in codes else max(codes, default=0)


@command(failed)
@click.argument("ids", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every failed job.")
@_selecting
def forget(call: Call, **choice: Any) -> None:
    """Take failed jobs off the list. Their rows stay unloaded."""
    jobs = _chosen(call, **choice)
    call.client.forget(jobs)
    call.show({"forgotten": [job.id for job in jobs]}, f"Forgot {text.counted(len(jobs), 'job')}.")


@command()
@click.option("--older-than", metavar="TIME", help="Such as 30d. Default: the ages under `keep`.")
@click.option("--unfinished", is_flag=True, help="Also held, partial and dead runs.")
def prune(call: Call, older_than: str | None, unfinished: bool) -> None:
    """Delete old runs, with their rejects and undo records, and old failed jobs."""
    age = checked(older_than, Duration, "--older-than") if older_than else None
    pruned = call.client.prune(age, unfinished=unfinished)
    runs = text.counted(pruned["runs"], "run")
    call.show(pruned, f"Pruned {runs} and {text.counted(pruned['failed_jobs'], 'failed job')}.")
