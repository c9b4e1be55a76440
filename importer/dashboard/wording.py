"""Numbers, times and text as the pages show them."""

import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from markupsafe import Markup, escape

from importer.monitoring.health import span
from importer.settings import timing
from importer.settings.config import Config

PASSWORD = re.compile(r"(?<=://)([^\s/:@]*):[^\s/]+(?=@)")


def masked(value: Any) -> Any:
    """Every value passes here, as a source's name or a database's error may quote a URL."""
    if type(value) is str and "@" in value:
        return PASSWORD.sub(r"\1", value)
    return "" if value is None else f"{value:,}" if type(value) is int else value


def prose(message: str) -> Markup:
    """A message, with the commands that it quotes set as code."""
    safe = str(escape(masked(message)))
    return Markup(re.sub(r"`(importer [\w -]+)`", r"<code>\1</code>", safe))


def ago(moment: str) -> str:
    past = time.time() - datetime.fromisoformat(moment).timestamp()
    if abs(past) < 60:
        return "just now" if past > -1 else "within a minute"
    length = span(abs(past)) if abs(past) >= 120 else "1 min"
    return f"{length} ago" if past > 0 else f"in {length}"


def filters(config: Config) -> dict[str, Callable[..., Any]]:
    zone = timing.zone(config.timezone)

    def clock(moment: str, form: str = "%Y-%m-%d %H:%M %Z") -> str:
        return datetime.fromisoformat(moment).astimezone(zone).strftime(form)

    return {
        "ago": ago,
        "clock": clock,
        "span": span,
        "prose": prose,
        "leaf": lambda place: place.rstrip("/").rpartition("/")[2],
    }
