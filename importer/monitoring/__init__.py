"""How things stand: one look at everything, as a verdict or as metrics. It needs no polars."""

from importer.monitoring.checks import check
from importer.monitoring.health import Health

__all__ = ["Health", "check"]
