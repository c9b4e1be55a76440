"""The times at which a pipeline is due, in seconds since 1970."""

from collections import deque
from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile
from time import time
from zoneinfo import ZoneInfo

from importer.settings import timing
from importer.settings.config import Config
from importer.settings.pipelines import Pipeline


def zone(config: Config, pipeline: Pipeline) -> ZoneInfo:
    return timing.zone(pipeline.timezone or config.timezone)


def after(config: Config, pipeline: Pipeline, moment: float) -> Iterator[float]:
    if pipeline.schedule:
        start = datetime.fromtimestamp(moment, zone(config, pipeline))
        for slot in timing.cron(pipeline.schedule, start):
            # Around a clock change, cron's times can repeat or lie behind the start.
            if slot.timestamp() > moment:
                yield (moment := slot.timestamp())


def next_slot(config: Config, pipeline: Pipeline, now: float | None = None) -> datetime | None:
    """When the pipeline is next due, in its own zone. None if it has no schedule."""
    slot = next(after(config, pipeline, time() if now is None else now), None)
    return None if slot is None else datetime.fromtimestamp(slot, zone(config, pipeline))


def latest(config: Config, pipeline: Pipeline, since: float, now: float) -> float | None:
    """The last slot after `since` that has come. It looks back no further than it must."""
    span = 60.0
    while True:
        slots = after(config, pipeline, max(since, now - span))
        if found := deque(takewhile(lambda slot: slot <= now, slots), maxlen=1):
            return found[0]
        if now - span <= since:
            return None
        span *= 16
