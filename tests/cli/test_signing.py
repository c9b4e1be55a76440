"""Access to the ledger gives no power over importer's machines, and secrets stay out of it."""

import json
import os
import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import importer
from importer.api.start import start_pipeline
from importer.errors import ImporterError
from importer.executors.local import drive
from importer.ledger.signing import split
from importer.runner.lease import Lease
from importer.settings import pipelines, secret
from importer.settings.config import Config, load_config
from importer.settings.values import Duration

HOOK = [{"command": ["touch", "../good.done"]}]


def pipeline(name="feed", **keys):
    Path("pipelines").mkdir(exist_ok=True)
    Path(f"pipelines/{name}.yaml").write_text(json.dumps(keys))


def feed(**keys):
    Path("good.csv").write_text("sku,qty\na,1\nb,2\n")
    pipeline(source="../good.csv", table="items", **keys)


def held(**keys):
    """A run that would change every row."""
    feed()
    importer.run("feed")
    pipeline(source="../good.csv", table="items", max_changed="0", **keys)
    Path("good.csv").write_text("sku,qty\na,3\nb,4\n")
    summary = importer.run("feed")
    assert summary.status == "held"
    return summary.run


def edit(db, run, change, column="spec"):
    ((text,),) = db.rows(f"_importer_runs WHERE id = '{run}'", column)
    if text:
        literal = change(text).replace("'", "''")
        if db.url.startswith("mysql"):
            literal = literal.replace("\\", "\\\\")
        db.sql(f"UPDATE _importer_runs SET {column} = '{literal}' WHERE id = '{run}'")


def unsign(db, run):
    """As the first release stored it."""
    for column in ("spec", "plan"):
        edit(db, run, lambda text: split(text)[1], column)


def evil(text):
    return text.replace("good", "evil")


def work():
    """What a worker does with each run that has something left to do."""
    with importer.Client() as client:
        store = client.stores.get()
        with store.session() as ledger:
            found = ledger.query("SELECT id FROM {runs}")
        for (run,) in found:
            if lease := Lease.take(store, run):
                drive(lease)


def test_an_edited_run_needs_trust_and_shows_what_it_would_do(db, cli):
    run = held(then=HOOK)
    edit(db, run, lambda text: text.replace("good.done", "evil.done"))
    assert "does not match" in " ".join(cli("status", run, "--json").summary["notes"])
    assert "touch ../evil.done" in cli("approve", run, code=1).err
    assert not Path("evil.done").exists()
    cli("approve", run, "--trust")
    assert Path("evil.done").exists()


def test_removing_the_signature_does_not_get_a_command_approved(sqlite):
    run = held(then=HOOK)
    unsign(sqlite, run)
    edit(sqlite, run, lambda text: text.replace("good.done", "evil.done"))
    with importer.Client() as client, pytest.raises(ImporterError, match="--trust"):
        client.approve(run)


def test_an_unsigned_run_finishes_when_a_person_approves(db, cli):
    run = held(then=HOOK)
    unsign(db, run)
    assert "touch ../good.done" in cli("approve", run).err
    assert Path("good.done").exists()
    assert db.rows("items") == [("a", 3), ("b", 4)]


def test_unsigned_hooks_wait_for_a_resume(sqlite, cli, file):
    feed(then=HOOK)
    cli("run", "feed", faults="hook.starting:1:kill", code=-9)
    ((run,),) = sqlite.rows("_importer_runs", "id")
    unsign(sqlite, run)
    importer.run(file("sku", "a", name="other.csv"))
    assert not Path("good.done").exists()
    cli("resume", run)
    assert Path("good.done").exists()


@pytest.mark.parametrize("how", ["resume", "run"])
def test_a_half_done_unsigned_run_finishes_without_its_stored_sql(sqlite, cli, how):
    feed(mode="append", chunk_rows=1, workers=1)
    cli("run", "feed", faults="chunk.starting:2:kill", code=-9)
    ((run,),) = sqlite.rows("_importer_runs", "id")
    unsign(sqlite, run)
    edit(sqlite, run, lambda text: evil(text).replace('"sql":"', '"sql":"evil '), "plan")
    assert cli(how, run if how == "resume" else "feed", "--json").summary["run"] == run
    assert sqlite.rows("items") == [("a", 1), ("b", 2)]


def test_a_signature_fits_no_other_run_or_ledger(sqlite):
    run = held()
    Path("copy.db").write_bytes(Path("importer.db").read_bytes())
    with (
        importer.Client("sqlite:///copy.db") as client,
        pytest.raises(ImporterError, match="match"),
    ):
        client.approve(run)
    sqlite.sql(
        f"UPDATE _importer_runs SET spec = (SELECT spec FROM _importer_runs WHERE id <> '{run}')"
    )
    with importer.Client() as client, pytest.raises(ImporterError, match="match"):
        client.approve(run)


def test_a_hook_row_cannot_add_a_command_or_a_cleanup(sqlite):
    feed(then=HOOK)
    importer.run("feed")
    for change in ("replace(coordinates, 'good', 'evil')", "json_remove(coordinates, '$.hook')"):
        sqlite.sql(
            "UPDATE _importer_chunks SET state = 'pending', due_at = 0,"
            f" coordinates = {change} WHERE kind = 'hook'"
        )
        sqlite.sql("UPDATE _importer_runs SET owed = 1")
        work()
        assert sqlite.rows("_importer_chunks WHERE kind = 'hook'", "state") == [("failed",)]
    assert Path("good.csv").exists()
    assert not Path("evil.done").exists()


def test_a_path_in_place_of_stored_rows_is_not_read(sqlite, file):
    summary = importer.run(file("sku,qty", "a,1", "b,2,3", "c,3"))
    ((data,),) = sqlite.rows("_importer_rejects", "data")
    Path("other.parquet").write_bytes(data)
    sqlite.sql("UPDATE _importer_rejects SET data = 'other.parquet'")
    with importer.Client() as client, pytest.raises(TypeError):
        list(client.rejects(summary.run))


def texts(database):
    """Each text value in the ledger, with the statement that replaces it."""
    for (table,) in database.execute(
        "SELECT name FROM sqlite_master WHERE type = 'table'"
    ).fetchall():
        rows = database.execute(f"SELECT rowid, * FROM {table}")
        for rowid, *row in rows.fetchall():
            for (column, *_), value in zip(rows.description[1:], row, strict=True):
                if isinstance(value, str):
                    yield f"UPDATE {table} SET {column} = ? WHERE rowid = {rowid}", value


@pytest.mark.parametrize("kind", ["import", "export"])
def test_no_edit_of_a_waiting_run_touches_anything_else(sqlite, file, monkeypatch, tmp_path, kind):
    sqlite.sql("CREATE TABLE stock (sku TEXT)")
    Path("config.yaml").write_text("spool: good-spool")
    if kind == "import":
        feed(then=HOOK, rejects="../good.rejects.csv", cleanup={"archive": "../good-archive"})
    else:
        pipeline(export={"query": "SELECT * FROM stock", "to": "../good.out.csv"}, then=HOOK)
    with importer.Client() as client:
        run = start_pipeline(client, pipelines.named(client.config, "feed")).run_id
    sqlite.sql("UPDATE _importer_runs SET holder = NULL, queued = 1")
    decoys = {file("sku,qty", "evil,9", name=n) for n in ("evil.csv", f"evil-spool/{run}/x")}
    original, source = Path("importer.db").read_bytes(), Path("good-archive/good.csv")
    with closing(sqlite3.connect("importer.db")) as database:
        edits = [
            (sql, new)
            for sql, old in texts(database)
            for new in {evil(old), evil(split(old)[1]), str(tmp_path / "evil-spool")} - {old}
        ]
    assert len(edits) > 10
    fired = 0
    for sql, value in edits:
        Path("importer.db").write_bytes(original)
        with closing(sqlite3.connect("importer.db")) as database, database:
            database.execute(sql, [value])
        with suppress(ImporterError, ValueError, TypeError):
            work()
        with importer.Client() as client, suppress(ImporterError, ValueError):
            client.runs()
            client.prune(Duration("0s"), unfinished=True)
        assert {p for p in tmp_path.glob("**/*") if p.is_file() and "evil" in str(p)} == decoys, sql
        assert all(path.read_text() == "sku,qty\nevil,9\n" for path in decoys), sql
        assert not (
            sqlite.count("sqlite_master", "name = 'items'") and sqlite.count("items", "qty = 9")
        )
        fired += Path("good.done").exists()
        Path("good.done").unlink(missing_ok=True)
        if source.exists():
            source.rename("good.csv")
    assert 0 < fired < len(edits)


def test_a_worker_with_another_key_tells_the_submitter(fleet, cli):
    cli.env = {**cli.env, "IMPORTER_SECRET": "the key of the worker"}
    fleet.worker()
    cli.env = {**cli.env, "IMPORTER_SECRET": "the key of the submitter"}
    assert "IMPORTER_SECRET" in cli("run", "items", code=1).err
    assert not fleet.finals()
    cli("resume", "last")
    assert fleet.finals()[-1]["status"] == "succeeded"


def test_racing_processes_make_one_private_key():
    with ThreadPoolExecutor(8) as pool:
        (key,) = set(pool.map(secret.require, [Config()] * 8))
    assert stat.S_IMODE(key.file.stat().st_mode) == 0o600
    assert list(key.file.parent.iterdir()) == [key.file]


def test_without_a_home_the_key_is_kept_in_the_project(monkeypatch, tmp_path):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", os.devnull)
    assert secret.require(load_config()).file == tmp_path / ".importer/secret"


def test_service_files_hand_the_key_over_in_a_private_file(cli):
    done = cli("service-files", "compose", "--output", "out")
    key, path = secret.find(Config()).value, Path("importer-secret.env")
    assert path.read_text() == f"IMPORTER_SECRET='{key}'\n"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert key not in done.out + done.err + Path("out/compose.yaml").read_text() + cli("doctor").out


@pytest.mark.parametrize(
    "hook",
    [
        {"command": ["/no/such/${API_TOKEN}"]},
        {"command": ["ls", "${API_TOKEN}"]},
        {"command": ["sh", "-c", "echo $IMPORTER_SECRET; exit 1"]},
        {"sql": "SELECT * FROM ${API_TOKEN}"},
        {"python": "hooks:fail"},
    ],
)
def test_a_failing_hook_leaks_no_secret(sqlite, cli, monkeypatch, hook):
    monkeypatch.setenv("API_TOKEN", "Sekret77 x")
    monkeypatch.setenv("IMPORTER_SECRET", "sekret77-key")
    feed(then=[hook])
    Path("pipelines/hooks.py").write_text("import os\ndef fail(_): int(os.environ['API_TOKEN'])")
    done = cli("run", "feed", "--json")
    assert "hook" in done.err
    stored = b"".join(path.read_bytes() for path in Path().glob("importer.db*"))
    assert "sekret77" not in (done.out + done.err + stored.decode("latin-1")).lower()


def test_a_literal_webhook_is_called_and_not_stored(sqlite):
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        feed(then=[{"webhook": f"http://127.0.0.1:{server.server_port}/T0/sekret77"}])
        importer.run("feed")
    assert paths == ["/T0/sekret77"]
    assert not any(b"sekret77" in path.read_bytes() for path in Path().glob("importer.db*"))
