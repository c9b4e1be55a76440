"""When a pipeline starts by itself: its `schedule` and its `trigger`."""

from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from msgspec import Meta

from importer.errors import UsageError
from importer.settings.values import Duration, Section

SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Trigger(Section, frozen=True):
    sqs: Annotated[str, Meta(pattern=r"^(https?://|\$\{)")] | None = None
    """A ${NAME} in it is read only by the watcher, so other processes do not need it."""
    poll: Duration | None = None
    settle: Duration | None = None
    """How long a file on a disk must stay as it is."""

    def __post_init__(self) -> None:
        if bool(self.sqs) == bool(self.poll):
            raise ValueError("A trigger has exactly one of sqs and poll")
        if self.poll and not self.poll.amount:
            raise ValueError("poll must be above zero")
        if self.sqs and self.settle:
            raise ValueError("settle has no effect with sqs, as an object appears only when whole")


def cron(schedule: str, after: datetime) -> CronSim:
    return CronSim(SHORTHANDS.get(schedule, schedule), after)


def check_schedule(schedule: str) -> None:
    try:
        if len(schedule.split()) > 5:  # cronsim would take the first of six for seconds.
            raise CronSimError("More than five fields")
        next(cron(schedule, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(
            f"schedule: {str(error) or 'No such day'} in {schedule!r}. Expected cron's minute,"
            ' hour, day, month and weekday, such as "30 2 * * *"'
        ) from None


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UsageError(
            f"timezone: there is no zone {name!r}. Expected one such as Europe/Berlin."
        ) from None
