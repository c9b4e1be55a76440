"""Starting pipelines from a Lambda function."""

import os

from importer.api.client import Client
from importer.errors import ImporterError, UsageError
from importer.model import Summary
from importer.settings import pipelines
from importer.settings.config import Config
from importer.triggers import arrivals, events
from importer.triggers.starting import Starter


def handle_event(
    event: object,
    pipeline: str | None = None,
    *,
    database: str | None = None,
    config: Config | str | os.PathLike[str] | None = None,
) -> list[Summary]:
    """Start the named pipeline, or all that have a trigger, for the objects in an S3 event.

    Local runs are finished, and queued ones are left to the workers. It raises if some run may
    be missing, after starting the others. Handling an event again is harmless.
    """
    notices = events.parse(event)
    summaries: list[Summary] = []
    problems: list[ImporterError] = []
    with Client(database, config) as client:
        starter, settings = Starter(client, summaries.append), client.config
        if pipeline:
            chosen = [pipelines.named(settings, pipeline)]
        else:
            valid, broken = pipelines.read_all(settings)
            chosen = [one for one in valid if one.trigger]
            problems += [
                UsageError(problem)
                for name, problem in broken.items()
                if any(arrivals.might_want(settings, name, notice) for notice in notices)
            ]
        for one in chosen:
            wanted = [(n, lambda: None) for n in notices if arrivals.wants_any(settings, one, n)]
            try:
                if wanted:
                    starter.resume(one, wait=True)
                arrivals.take_notified(starter, one, wanted, problems.append)
            except ImporterError as error:
                problems.append(error)
    if problems:
        raise problems[0]
    return summaries
