"""Files that keep the daemons running. They name secrets' variables, and never their values."""

import glob
import math
import os
import pwd
import re
import shlex
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from importer.errors import UsageError
from importer.settings import pipelines, secret
from importer.settings.config import Config
from importer.setup.writing import WITHHELD, comment, create, shareable

DAEMONS = ("worker", "scheduler", "watcher", "dashboard")
MARGIN = 15
"""Seconds past the shutdown timeout, so that a daemon ends by itself before it is killed."""
ENVIRONMENT = "importer.env"
KEY_FILE = "importer-secret.env"
PORT = 8080
SHARED_KEY = (
    "In another account, container or machine, set IMPORTER_SECRET to the key that signs your runs."
)
PYTHON = (sys.executable, "-P", "-m", "importer")

UNIT = """\
# importer-{name}.service
{remarks}[Unit]
Description=importer {name}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
User={user}
WorkingDirectory={folder}
EnvironmentFile=-{key_file}
EnvironmentFile=-{environment}
ExecStart={command}
# A worker exits with 0 after `queue restart` and --max-time.
Restart=always
RestartSec=2
# Only the main process gets SIGTERM, so running jobs can end.
KillMode=mixed
TimeoutStopSec={grace}

[Install]
WantedBy=multi-user.target
"""
PROGRAM = """
{remarks}[program:importer-{name}]
command={command}
directory={folder}
user={user}
{home}autostart={autostart}
autorestart=true
startretries=1000000
stopsignal=TERM
stopasgroup=false
killasgroup=true
stopwaitsecs={grace}
redirect_stderr=true
"""


@dataclass(frozen=True)
class Site:
    """Where and as whom the daemons run."""

    config: Config
    file: Path
    """The config's absolute path. There may be no file."""
    database: str | None = None
    user: str | None = None
    concurrency: int | None = None

    @property
    def grace(self) -> int:
        return math.ceil(self.config.timeouts.shutdown.amount) + MARGIN

    @property
    def account(self) -> str:
        name = self.user or pwd.getpwuid(os.getuid()).pw_name
        if not re.fullmatch(r"\w[\w.@-]*", name):
            raise UsageError(f"--user takes the name of an account, not {name!r}.")
        return name

    def arguments(self, name: str) -> list[str]:
        words = ["watch" if name == "watcher" else name]
        words += ["--config", str(self.file)] if self.file.exists() else []
        words += ["--database", url] if (url := shareable(self.config, self.database)) else []
        if name == "worker" and self.concurrency:
            words += ["--concurrency", str(self.concurrency)]
        return words

    def obstacle(self, name: str) -> str | None:
        """Why a daemon would not start as things stand."""
        if name == "worker" and not self.config.broker:
            return "Start this one once a broker is set."
        if name == "dashboard" and not find_spec("flask"):
            return "Start this one once the `dashboard` extra is installed."
        return None

    def remarks(self, where: str) -> list[str]:
        """What the daemons' environment must hold."""
        files = (self.file, *pipelines.files(self.config).values())
        text = "\n".join(file.read_text(errors="replace") for file in files if file.is_file())
        names = set(re.findall(r"\$\{(\w+)\}", re.sub(r"(?m)^\s*#.*", "", text)))
        names.update(filter(re.compile("AWS_|PG[A-Z]+$|IMPORTER_(?!CONFIG)").match, os.environ))
        remarks = [f"Set these {where}: {', '.join(sorted(names))}."] if names else []
        remarks += [SHARED_KEY] * (not self.config.secret)
        withheld = self.database and not shareable(self.config, self.database)
        return remarks + [WITHHELD] * bool(withheld)


def _comments(*remarks: str | None) -> str:
    return "".join(f"{comment(remark)}\n" for remark in remarks if remark)


def _value(text: object, cuts: str = r"\\$") -> str:
    """For a line of a unit or an ini file: % starts a variable, and some text has no escape."""
    value = str(text)
    if not value.isprintable() or re.search(rf"\s$|{cuts}", value):
        raise UsageError(f"This kind of file cannot hold {value!r}. Use a plainer path.")
    return value.replace("%", "%%")


def _word(word: str) -> str:
    """One word of a systemd command line."""
    plain = re.fullmatch(r"[\w@%+=:,./-]+", word)
    return word if plain else '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'


def systemd(site: Site) -> dict[str, str]:
    folder, units = site.file.parent, {}
    remarks = site.remarks(f"in {ENVIRONMENT}")
    for name in DAEMONS:
        words = [*PYTHON, *(word.replace("$", "$$") for word in site.arguments(name))]
        units[f"importer-{name}.service"] = UNIT.format(
            name=name,
            remarks=_comments(site.obstacle(name), *remarks),
            user=site.account,
            folder=_value(folder),
            environment=_value(glob.escape(str(folder / ENVIRONMENT))),
            key_file=_value(glob.escape(str(folder / KEY_FILE))),
            command=_value(" ".join(map(_word, words))),
            grace=site.grace,
        )
    return units


def supervisor(site: Site) -> dict[str, str]:
    cuts = r"(^|\s)[;#]"  # Either would start a comment.
    text = _comments(
        "Put this in Supervisor's conf.d, or run it alone: supervisord -n -c importer.conf",
        "Only a daemon's main process gets SIGTERM, so running jobs can end.",
        *site.remarks("in supervisord's own environment"),
    )
    text += "[supervisord]\n"
    # Supervisor changes the user but not HOME, where .pgpass and .aws are looked for.
    home = os.path.expanduser(f"~{site.account}")  # noqa: PTH111
    for name in DAEMONS:
        text += PROGRAM.format(
            name=name,
            remarks=_comments(site.obstacle(name)),
            command=_value(shlex.join([*PYTHON, *site.arguments(name)]), cuts),
            folder=_value(site.file.parent, cuts),
            user=site.account,
            home=f'environment=HOME="{home}"\n' if re.fullmatch(r"/[\w./ -]*", home) else "",
            autostart="false" if site.obstacle(name) else "true",
            grace=site.grace,
        )
    return {"importer.conf": text}


def _literal(text: object) -> str:
    """Text in which Compose finds no variable."""
    return str(text).replace("$", "$$")


def _container(site: Site, name: str) -> dict[str, Any]:
    folder, checkout = _literal(site.file.parent), Path(__file__).parents[2]
    elsewhere = "${IMPORTER_SOURCE:?the path or git URL of importer}"
    service: dict[str, Any] = {
        "build": _literal(checkout) if (checkout / "Dockerfile").exists() else elsewhere,
        "command": [_literal(word) for word in site.arguments(name)],
        "user": _literal(site.user or f"{os.getuid()}:{os.getgid()}"),
        # At the same path, the files of a run that was started outside are found inside.
        "working_dir": folder,
        "volumes": [{"type": "bind", "source": folder, "target": folder}],
        "env_file": [
            {"path": f"{folder}/{file}", "required": False} for file in (KEY_FILE, ENVIRONMENT)
        ],
        "init": True,
        "restart": "always",
        "stop_grace_period": f"{site.grace}s",
    }
    if name == "dashboard":
        service["command"] += ["--host", "0.0.0.0", "--port", str(PORT)]
        service["ports"] = [f"127.0.0.1:{PORT}:{PORT}"]
    if not site.config.broker:
        service |= {"environment": {"IMPORTER_BROKER": "redis://redis/0"}, "depends_on": ["redis"]}
    return service


def compose(site: Site) -> dict[str, str]:
    services = {name: _container(site, name) for name in DAEMONS}
    if not site.config.broker:
        services["redis"] = {
            "image": "redis:7",
            "command": ["redis-server", "--appendonly", "yes", "--maxmemory-policy", "noeviction"],
            "restart": "always",
        }
    text = _comments(
        f"The dashboard needs IMPORTER_DASHBOARD_TOKEN in {ENVIRONMENT}, beside the config.",
        *site.remarks("there too"),
        "Inside a container, localhost is the container: name servers by hosts that it can reach.",
    )
    document = {"name": "importer", "services": services}
    return {"compose.yaml": text + yaml.safe_dump(document, sort_keys=False, width=sys.maxsize)}


def hand_over_key(site: Site) -> Path | None:
    """Write the key where systemd and Compose read it, as the daemons may have another home."""
    path = site.file.parent / KEY_FILE
    if site.config.secret or os.path.lexists(path):
        return None
    key = secret.require(site.config)
    if not re.fullmatch(r"[^'\\\n]+", key.value):  # The two would read these differently.
        raise UsageError(f"{KEY_FILE} cannot hold a key with a quote, a backslash or a line break.")
    create(path, f"{secret.VARIABLE}='{key.value}'\n", mode=0o600)
    return path


KINDS = {"systemd": systemd, "supervisor": supervisor, "compose": compose}
