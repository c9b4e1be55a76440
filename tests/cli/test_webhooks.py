"""The POST that a webhook and `monitor --webhook` make."""

import base64
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from importer.errors import ImporterError, TransientError
from importer.runner.hooks import post


@pytest.fixture
def server(monkeypatch):
    """Answers each POST with its `answer`, and keeps the path and the headers in `seen`."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            made.seen.append((self.path, self.headers))
            self.wfile.write(made.answer)

    with HTTPServer(("127.0.0.1", 0), Handler) as made:
        made.seen, made.answer = [], b"HTTP/1.0 200 OK\r\n\r\n"
        made.host = f"127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
        yield made
        made.shutdown()


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def test_a_login_in_the_url_is_sent_as_a_header(server):
    post(f"http://me:p%40ß@{server.host}/hook?a=1", "{}", 5)
    ((path, headers),) = server.seen
    assert (path, headers["Authorization"]) == ("/hook?a=1", basic("me:p@ß"))


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_the_environment_names_the_proxy_and_the_hosts_that_skip_it(server, monkeypatch, scheme):
    url = f"http://{server.host}/hook"
    monkeypatch.setenv("http_proxy", f"{scheme}gate:key@{server.host}")
    post(url, "{}", 5)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    post(url, "{}", 5)
    seen = [(path, headers["Proxy-Authorization"]) for path, headers in server.seen]
    assert seen == [(url, basic("gate:key")), ("/hook", None)]


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (b"HTTP/1.0 307 Moved\r\nLocation: /other\r\n\r\n", ImporterError, "status 307"),
        (b"HTTP/1.0 503 Busy\r\nRetry-After: 0\r\n\r\n", TransientError, "status 503"),
        (b"hello\r\n", ImporterError, "not valid HTTP"),
        (b"", TransientError, "Cannot reach 127.0.0.1"),
    ],
)
def test_it_asks_once_and_its_error_holds_no_secret(server, answer, kind, words):
    server.answer = answer
    with pytest.raises(ImporterError, match=words) as raised:
        post(f"http://me:secret@{server.host}/secret", "{}", 5)
    assert (raised.type, len(server.seen)) == (kind, 1)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(("listening", "words"), [(False, "refused"), (True, "timed out")])
def test_a_refusal_or_a_silence_is_worth_another_try(server, listening, words):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        with pytest.raises(TransientError, match=words) as raised:
            post(f"http://127.0.0.1:{silent.getsockname()[1]}/secret", "{}", 0.2)
    assert "secret" not in str(raised.value)
