"""config.yaml, with the environment laid over it."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import fields, replace

from importer.errors import UsageError, nearest
from importer.settings.validation import MAY_BE_EMPTY, check_values
from importer.settings.values import Duration, Rate, Section, Size, checked

SQLITE = "sqlite:///"


class Timeouts(Section, frozen=True):
    io: Duration = Duration("30s")
    job: Duration = Duration("120s")
    retry_after: Duration = Duration("150s")
    shutdown: Duration = Duration("180s")

    def __post_init__(self) -> None:
        if (
            not 0
            < self.io.amount
            < self.job.amount
            < self.retry_after.amount
            < self.shutdown.amount
        ):
            raise ValueError(
                "Expected io < job < retry_after < shutdown, got "
                f"{self.io}, {self.job}, {self.retry_after} and {self.shutdown}"
            )


class Retries(Section, frozen=True):
    tries: Annotated[int, Meta(ge=1)] = 3
    backoff: Annotated[tuple[Duration, ...], Meta(min_length=1)] = (
        Duration("10s"),
        Duration("60s"),
        Duration("300s"),
    )

    max_exceptions: Annotated[int, Meta(ge=1)] | None = None
    retry_until: Duration | None = None
    fail_on_timeout: bool = False


class Queues(Section, frozen=True):
    """The routing table."""

    import_: str = field(default="imports", name="import")
    export: str = "exports"
    hooks: str = "high"

    def of(self, kind: str) -> str:
        """The queue for a kind of run, or for a hook."""
        return {"export": self.export, "hook": self.hooks}.get(kind, self.import_)

    @property
    def by_priority(self) -> list[str]:
        return list(dict.fromkeys([self.hooks, self.import_, self.export]))


class Worker(Section, frozen=True):
    max_jobs: Annotated[
        int, Meta(ge=1, description="Replace a process after this many jobs.", title="N")
    ] = 1000
    max_time: Annotated[
        Duration | None, Meta(description="Drain and exit after this long.", title="TIME")
    ] = None
    memory: Annotated[
        Size, Meta(description="Replace a process that has grown past this.", title="SIZE")
    ] = Size("512MB")


class Keep(Section, frozen=True):
    runs: Duration = Duration("30d")
    failed_jobs: Duration = Duration("7d")


class Monitor(Section, frozen=True):
    max_queued: int = 500
    max_wait: Duration = Duration("5m")
    max_failures: Rate = Rate("10/h")


class Config(Section, frozen=True):
    database: str = SQLITE + "importer.db"
    databases: dict[str, str] = {}  # noqa: RUF012
    broker: str | None = None
    pipelines: str = "pipelines"
    ledger_schema: str | None = None
    secret: str | None = None
    spool: str = ".importer/spool"
    timezone: str = "UTC"
    queues: Queues = Queues()
    timeouts: Timeouts = Timeouts()
    retries: Retries = Retries()
    worker: Worker = Worker()
    keep: Keep = Keep()
    monitor: Monitor = Monitor()

    def url(self, database: str | None = None) -> str:
        """The URL of a database given by URL or by name; None means the default one."""
        database = database or self.database
        if "://" in database:
            return anchored(database, Path())
        if database in self.databases:
            return anchored(expand(self.databases[database], f"databases.{database}"), Path())
        # Text that is not a plain name could be a connection string with a password in it.
        shown = repr(database) if re.fullmatch(r"[\w./-]+", database) else "as given"
        raise UsageError(
            f"The database {shown} is neither a name under `databases` nor a URL such as "
            f"sqlite:///prices.db or postgresql://host/name.{nearest(database, self.databases)}"
        )


def expand(value: Any, origin: str) -> Any:
    """The value, with each ${NAME} in it read from the environment."""

    def variable(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise UsageError(f"{origin} needs the environment variable {found[1]}.")
        return os.environ[found[1]]

    if isinstance(value, dict):
        return {key: expand(item, origin) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, origin) for item in value]
    return re.sub(r"\$\{(\w+)\}", variable, value) if isinstance(value, str) else value


def anchored(place: str, folder: Path) -> str:
    """A path or a URL, with a relative path in it started at the folder."""
    if place.startswith(SQLITE):
        return SQLITE + anchored(place.removeprefix(SQLITE), folder)
    if "://" in place or place.startswith("${"):
        return place
    return os.path.abspath(folder / os.path.expanduser(place))  # noqa: PTH100, PTH111


def read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            mapping, seen = super().construct_mapping(node, deep), set()
            for key, _ in node.value:
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise UsageError(f"{path}, line {line}: the key {key.value!r} is given twice.")
                seen.add(key.value)
            return mapping

    try:
        # Every scalar stays text until its key's type is known, so `NO`, `007` and `1.10` survive.
        values = yaml.load(path.read_bytes(), Loader) or {}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{path}, line {line}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise UsageError(f"{path} is not UTF-8 text.") from None
    if not isinstance(values, dict):
        raise UsageError(f"{path}: expected keys with values, one a line.")
    return values


def without_nulls(values: dict[str, Any], spec: type[Struct]) -> dict[str, Any]:
    """YAML's null leaves out a setting that may be absent. For any other it is an empty value."""
    optional = {one.encode_name for one in fields(spec) if one.default is None}
    nulls = [key for key in values if values[key] in ("null", "~") and key not in MAY_BE_EMPTY]
    return {
        key: "" if key in nulls else value
        for key, value in values.items()
        if not (key in nulls and key in optional)
    }


def load_config(file: str | os.PathLike[str] | None = None) -> Config:
    named = file or os.environ.get("IMPORTER_CONFIG")
    path = Path(named or "config.yaml")
    values = without_nulls(read_yaml(path), Config) if named or path.exists() else {}
    if database := os.environ.get("IMPORTER_DATABASE"):
        values["database"] = anchored(database, Path()) if "://" in database else database
    if "IMPORTER_BROKER" in os.environ:
        values["broker"] = os.environ["IMPORTER_BROKER"] or None
    # A named database is expanded when used, so one unset variable does not stop the others.
    values = {k: v if k == "databases" else expand(v, str(path)) for k, v in values.items()}
    # One file may serve machines with and without these, by a variable that is empty.
    optional = ("broker", "ledger_schema", "secret")
    values = {k: v for k, v in values.items() if v != "" or k not in optional}
    # A section with no keys means what it says: the defaults.
    check_values({k: v for k, v in values.items() if v != {}}, str(path))
    config = checked(values, Config, str(path))
    if "://" in config.pipelines:
        raise UsageError(f"{path}: pipelines is a folder on this machine, not a URL.")
    folder = path.parent
    return replace(
        config,
        database=anchored(config.database, folder) if "://" in config.database else config.database,
        databases={name: anchored(url, folder) for name, url in config.databases.items()},
        pipelines=anchored(config.pipelines, folder),
        spool=anchored(config.spool, folder),
    )
