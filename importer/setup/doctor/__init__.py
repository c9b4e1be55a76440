"""Checks of all that runs depend on. None of them changes anything."""

from msgspec.structs import asdict

from importer.errors import UsageError
from importer.settings import pipelines
from importer.settings.config import Config, load_config
from importer.settings.timing import zone
from importer.setup.doctor import broker, databases, loads, places, signing
from importer.setup.doctor.findings import Finding, Findings, guarded


def _settings(config: Config) -> Findings:
    zone(config.timezone)
    yield Finding("settings", "ok", "Every key is known, and every value fits.")


def examine(file: str | None, database: str | None) -> Findings:
    """With a `database`, all pipelines are checked against that one."""
    try:
        config = load_config(file)
    except UsageError as error:
        fix = "Correct that, and run this again: every other check needs the settings."
        yield Finding("settings", "problem", str(error), fix)
        return
    timeout = config.timeouts.io.amount
    yield from guarded("settings", _settings(config), "Correct `timezone` in the config.")
    rungs = (f"{name} {value}" for name, value in asdict(config.timeouts).items())
    yield Finding("timeouts", "ok", " < ".join(rungs))
    valid, broken = pipelines.read_all(config)
    for name, problem in broken.items():
        fix = "Correct the file or set its variable. A pipeline that is not in use can be removed."
        yield Finding(f"pipeline {name}", "problem", problem, fix)
    for pipeline in valid:
        yield from loads.check(pipeline, timeout)
    yield from databases.check(config, database, valid)
    yield from guarded("key", signing.check(config, database), "Set IMPORTER_SECRET.")
    fix = "Start Redis, or correct `broker` or IMPORTER_BROKER."
    yield from guarded("broker", broker.check(config), fix)
    yield from places.writable("spool", config.spool, "spool", timeout)
