"""Who may ask for what."""

import hmac
from collections.abc import Sequence
from hashlib import sha256
from ipaddress import ip_address
from urllib.parse import urlsplit

from flask import Response, request

from importer.errors import UsageError

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self';"
    " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def is_loopback(name: str) -> bool:
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _digest(token: str) -> bytes:
    """Digests have one length, so comparing them does not give the token's away."""
    return sha256(token.encode(errors="replace")).digest()


def _cross_site() -> bool:
    """Every browser sends one of these with a POST. Other clients carry nobody's credentials."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.origin or request.referrer
    return bool(origin) and (origin or "").partition("://")[2].partition("/")[0] != request.host


def _refusal(status: int, reason: str) -> Response:
    return Response(reason + "\n", status, mimetype="text/plain")


class Gate:
    """`names` are those that `Host` may hold, beside loopback's own."""

    def __init__(
        self, address: str = "127.0.0.1", token: str | None = None, names: Sequence[str] = ()
    ) -> None:
        self.address, self.names = address.strip("[]"), set(map(_host_name, names))
        self._token = _digest(token.strip()) if token and token.strip() else None
        if not self._token and (names or not is_loopback(self.address)):
            raise UsageError(
                f"Other machines could reach the dashboard at {', '.join(names) or address}, so it"
                " needs a token. Set IMPORTER_DASHBOARD_TOKEN, or give --token."
            )

    def _knows_host(self) -> bool:
        """On loopback, a foreign name means that some site's DNS has been pointed here."""
        name = _host_name(request.headers.get("Host", ""))
        any_will_do = not (self.names or is_loopback(self.address))
        return any_will_do or is_loopback(name) or name in self.names

    def _has_token(self) -> bool:
        given = request.authorization
        offered = (given.token or given.password or "") if given else ""
        return self._token is None or hmac.compare_digest(_digest(offered), self._token)

    def refuse(self) -> Response | None:
        """The answer to a request that may go no further."""
        if not self._knows_host():
            return _refusal(403, "The dashboard does not answer to this Host. See --allow-host.")
        if request.method not in ("GET", "HEAD") and _cross_site():
            return _refusal(403, "The dashboard takes no requests from other sites.")
        if request.path == "/healthz" or self._has_token():
            return None
        asking = _refusal(401, "Give the token as a bearer token, or as the password of any user.")
        asking.headers["WWW-Authenticate"] = 'Basic realm="importer", charset="UTF-8"'
        return asking


def harden(response: Response) -> Response:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
