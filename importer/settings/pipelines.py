"""pipelines/NAME.yaml: the options of a load, with its source and when it runs."""

import glob
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from importer.errors import UsageError, nearest
from importer.settings import validation
from importer.settings.config import Config, anchored, expand, read_yaml, without_nulls
from importer.settings.export import STDOUT, Export
from importer.settings.hooks import Archive
from importer.settings.modes import DELETING
from importer.settings.options import Options
from importer.settings.timing import Trigger, check_schedule, zone
from importer.settings.values import Duration, checked

EVENTS = tuple(Options().hooks)
SUFFIXES = (".yaml", ".yml")


class Pipeline(Options, frozen=True, kw_only=True):
    name: str
    source: str = ""
    export: Export | None = None
    database: str | None = None
    schedule: str | None = None
    trigger: Trigger | None = None
    snapshots: bool = False
    """Each file of the source is a whole list, so a run loads only one."""
    expect_every: Duration | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.source) == bool(self.export):
            raise ValueError("A pipeline has either a source or an export")
        if self.schedule:
            check_schedule(self.schedule)
        if self.trigger:
            self._check_trigger(self.trigger)

    def _check_trigger(self, trigger: Trigger) -> None:
        source = self.source
        if self.export:
            raise ValueError("trigger: an export has no source to watch")
        if trigger.sqs and not source.startswith("s3://"):
            raise ValueError("trigger: sqs needs a source on S3. For a folder, use poll")
        if trigger.settle and source.startswith("s3://"):
            raise ValueError("trigger: settle has no effect on S3, where objects appear whole")
        if self.archive and source.startswith(self.archive.rstrip("/") + "/"):
            raise ValueError("cleanup: the archive holds the source, so nothing would ever start")
        if glob.has_magic(source) or source.endswith("/") or Path(source).is_dir():
            self.check_one_of_many()

    def check_one_of_many(self) -> None:
        if self.mode in DELETING and not self.snapshots:
            raise ValueError(
                f"A trigger loads only the file that arrived, so mode {self.mode} would delete the"
                " other files' rows. If each file is a whole list, say `snapshots: true`"
            )

    @property
    def archive(self) -> str | None:
        return self.cleanup.archive if isinstance(self.cleanup, Archive) else None

    @property
    def options(self) -> Options:
        return Options(**{name: getattr(self, name) for name in Options.__struct_fields__})


def files(config: Config) -> dict[str, Path]:
    found = sorted(Path(config.pipelines).glob("*.y*ml"))
    return {path.stem: path for path in found if path.suffix in SUFFIXES and path.name[0] != "."}


def locate(config: Config, name: str) -> Path | None:
    """The pipeline that a name or a path stands for. A data file of that name comes first."""
    path = Path(name)
    if path.is_file():
        return path if path.suffix in SUFFIXES else None
    return _only(found) if (found := files(config).get(name)) else None


def _only(path: Path) -> Path:
    if all(path.with_suffix(suffix).exists() for suffix in SUFFIXES):
        raise UsageError(f"{path.stem}.yaml and {path.stem}.yml have one name. Rename one of them.")
    return path


def with_hooks_at(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The options, with their hooks, their transform and their archive tied to a folder."""
    placed = dict(values)
    if "transform_folder" in placed:
        raise UsageError("Unknown key 'transform_folder'. A transform is in its pipeline's folder.")
    if placed.get("transform"):
        placed["transform_folder"] = anchored(".", folder)
    if "finally_" in placed:
        if "finally" in placed:
            raise UsageError("Give either finally or finally_.")
        placed["finally"] = placed.pop("finally_")
    for event in (event for event in EVENTS if event in placed):
        hooks = placed[event] if isinstance(placed[event], list | tuple) else [placed[event]]
        if any(isinstance(hook, dict) and "folder" in hook for hook in hooks):
            raise UsageError(
                f"{event}: unknown key 'folder'. A hook runs in its pipeline's folder."
            )
        here = {"folder": anchored(".", folder)}
        placed[event] = [hook | here if isinstance(hook, dict) else hook for hook in hooks]
    cleanup = placed.get("cleanup")
    if isinstance(cleanup, dict) and isinstance(cleanup.get("archive"), str):
        placed["cleanup"] = cleanup | {"archive": anchored(cleanup["archive"], folder)}
    return placed


def _anchor(values: dict[str, Any], folder: Path) -> None:
    for key in ("source", "rejects", "database", "to"):
        if isinstance(place := values.get(key), str):
            named = (key == "database" and "://" not in place) or (key, place) == ("to", STDOUT)
            values[key] = place if named else anchored(place, folder)


def overridden(values: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """A flag beats a key. Where both are mappings, it does so column by column."""
    merged = dict(values)
    for key, value in flags.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both else value
    return merged


def _check_export(export: Export, values: Mapping[str, Any], origin: str) -> None:
    given = [key for key, value in values.items() if value is not None and value is not False]
    shared = ("export", "database", "schedule", "expect_every")
    validation.check_export((key for key in given if key not in shared), origin)
    validation.check_link(values["export"], origin)
    for key in ("database", "format"):
        if key in given and getattr(export, key) not in (None, values[key]):
            raise UsageError(f"{origin}: {key} is given twice, as export.{key} too.")
    if "timezone" in given and "schedule" not in given and "{date" not in export.to:
        raise UsageError(
            f"{origin}: timezone has no effect on an export with no schedule and no {{date}}."
            " Times are written in UTC."
        )


def read(path: Path, flags: Mapping[str, Any] | None = None) -> Pipeline:
    origin, folder, flags = str(path), path.parent, flags or {}
    values = {
        key: value if key in (*EVENTS, "trigger") else expand(value, origin)
        for key, value in without_nulls(read_yaml(path), Pipeline).items()
    }
    if "export" in values and values.get("source") == "":  # True of any export.
        del values["source"]
    validation.check_values(values, origin)
    if "name" in values:
        raise UsageError(f"{origin}: unknown key 'name'. A pipeline has its file's name.")
    if isinstance(values.get("null"), str):
        values["null"] = [values["null"]]
    for key, opposite in (("local", "queued"), ("allow_failures", "fail_fast")):
        if key in values:
            if opposite in values:
                raise UsageError(f"{origin}: give either {key} or {opposite}.")
            values[opposite] = not checked(values.pop(key), bool, f"{origin}: {key}")
    _anchor(values, folder)
    if isinstance(values.get("export"), dict):
        _anchor(values["export"], folder)
    if flags:  # Someone runs it by hand, perhaps in a mode that its trigger could not have.
        values.pop("trigger", None)
    if "finally_" in flags:
        values.pop("finally", None)
    # A flag that changes how it runs may rightly leave some of the file's keys with no effect.
    given = flags if flags.keys() & {"mode", "queued", "detach"} else {**values, **flags}
    values = overridden(values, flags)
    pipeline = checked(with_hooks_at(values, folder) | {"name": path.stem}, Pipeline, origin)
    if pipeline.export:
        _check_export(pipeline.export, values, origin)
    else:
        validation.check_load(pipeline, given, origin)
    if pipeline.schedule and pipeline.timezone:
        try:
            zone(pipeline.timezone)
        except UsageError as error:
            raise UsageError(f"{origin}: {error}") from None
    return pipeline


def named(config: Config, name: str, flags: Mapping[str, Any] | None = None) -> Pipeline:
    if path := locate(config, name):
        return read(path, flags)
    raise UsageError(
        f"There is no pipeline {name!r} in {config.pipelines}.{nearest(name, files(config))}"
    )


def read_all(config: Config) -> tuple[list[Pipeline], dict[str, str]]:
    """The valid pipelines, and what is wrong with each of the others."""
    valid, broken = [], {}
    for name, path in files(config).items():
        try:
            valid.append(read(_only(path)))
        except UsageError as error:
            broken[name] = str(error)
    return valid, broken
