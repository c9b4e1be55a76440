"""The commands that show how things stand."""

import signal
from typing import TYPE_CHECKING

import click
from msgspec.structs import asdict

from importer.cli import logs
from importer.cli.root import Call, command, say
from importer.cli.text import counted, plain
from importer.errors import ImporterError, UsageError
from importer.settings.values import dump

if TYPE_CHECKING:
    from importer.monitoring.health import Health

DASHBOARD_NEEDS = ("flask", "jinja2", "markupsafe", "prometheus_client", "waitress", "werkzeug")


def _health_text(health: "Health") -> str:
    if health.problems:
        reasons = (f"  {plain(problem.reason)}" for problem in health.problems)
        return "\n".join([f"Unhealthy: {counted(len(health.problems), 'problem')}.", *reasons])
    checked = [counted(len(health.databases), "database")]
    checked += [counted(len(health.pipelines), "pipeline")]
    checked += [counted(len(health.workers), "worker") if health.broker else "no broker"]
    checked += [f"the {daemon.name}" for daemon in health.daemons]
    return f"Healthy: {', '.join(checked)}."


@command()
@click.option(
    "--webhook",
    metavar="URL",
    envvar="IMPORTER_MONITOR_WEBHOOK",
    show_envvar=True,
    help="When unhealthy, POST the findings here as JSON.",
)
def monitor(call: Call, webhook: str | None) -> int:
    """Check health once: exit 0 when healthy, else 1 with the reasons."""
    from importer.monitoring.checks import check

    if webhook and not webhook.startswith(("http://", "https://")):
        raise UsageError("--webhook takes a URL that starts with http:// or https://.")
    health = check(call.client)
    call.show(health, _health_text(health))
    if webhook and not health.healthy:
        from importer.runner.hooks import post

        body = dump({"text": _health_text(health), **asdict(health)})
        try:
            post(webhook, body, call.client.config.timeouts.io.amount)
        except ImporterError as error:
            say(f"Warning: The webhook was not delivered. {error}")
    return int(not health.healthy)


@command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8080, metavar="N", help="Default: 8080."
)
@click.option(
    "--token",
    envvar="IMPORTER_DASHBOARD_TOKEN",
    show_envvar=True,
    help="What visitors must give. Needed on any address but loopback.",
)
@click.option(
    "--allow-host",
    "names",
    multiple=True,
    metavar="NAME",
    help="Also answer to this name in `Host`, such as a proxy's. Needs a token.",
)
def dashboard(call: Call, host: str, port: int, token: str | None, names: tuple[str, ...]) -> None:
    """Serve the web page, with Prometheus text at /metrics, and /healthz."""
    try:
        from importer.dashboard import Gate, listen
    except ModuleNotFoundError as error:
        if error.name not in DASHBOARD_NEEDS:
            raise
        raise UsageError(
            "This needs the `dashboard` extra. In importer's folder: pip install '.[dashboard]'"
        ) from None
    logs.configure(daemon=True)
    url, serve = listen(call.client, Gate(host, token, names), port)
    call.show({"url": url}, f"The dashboard is at {url}")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    serve()
