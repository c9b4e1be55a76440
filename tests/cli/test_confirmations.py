"""A confirmation covers the figures that were shown with it, and no others."""

import html
import re
from functools import partial
from pathlib import Path

import pytest

import importer
from importer.api.confirming import StaleError
from importer.dashboard import Gate, create_app
from tests.support.servers import wait_for


@pytest.fixture
def client(request):
    for name in {"db", "fleet"} & set(request.fixturenames):  # They set the default database.
        request.getfixturevalue(name)
    with importer.Client() as client:
        yield client


@pytest.fixture
def tab(client):
    """Opens a confirmation page, and gives the function that presses its button."""
    web = create_app(client, Gate()).test_client()

    def press(path, page=None):
        page = page or web.get(path)
        fields = dict(re.findall(r'<input type="hidden" name="(\w+)" value="(\w*)"', page.text))
        return partial(web.post, path, data=fields)

    press.web = web
    return press


def settled(client, run):
    def over():
        found = client.find(run)[1]
        return not (found.active or found.holder)

    wait_for(over, "the run's end")
    return client.status(run)


def add(db, ids):
    db.sql("INSERT INTO items (id) VALUES " + ", ".join(f"({n})" for n in ids))


def hold(file):
    """A sync that would delete 4 rows of 10."""
    importer.run(file("id", *range(10)))
    held = importer.run(file("id", *range(6)), mode="sync")
    assert held.status == "held"
    return held


def fail_a_hook(file, table):
    hook = {"command": ["sh", "-c", "echo >> calls; test -e fixed"]}
    return importer.run(file("id", 1), table=table, then=[hook]).run


def test_approve_in_two_tabs(db, file, client, tab):
    run = hold(file).run
    path = f"/runs/{run}/approve"
    first, second = tab(path), tab(path)
    add(db, range(100, 150))
    assert first().status_code == 303
    assert settled(client, run).status == "held"
    refused = second()
    assert (refused.status_code, "To delete: 54." in refused.text) == (409, True)
    assert tab.web.post(path).status_code == 409
    assert (client.status(run).status, db.count("items")) == ("held", 60)
    assert tab(path, refused)().status_code == 303
    assert settled(client, run).rows.deleted == 54


def test_approve_in_two_terminals(sqlite, file, cli):
    held = hold(file)
    add(sqlite, range(100, 150))
    again = cli("approve", held.run, "--expect", held.revision, "--json", code=4)
    assert "0 updated, 4 deleted" in again.err
    refused = cli("approve", held.run, "--expect", held.revision, code=1)
    assert "54 deleted" in refused.err
    assert again.summary["revision"] in refused.err
    assert sqlite.count("items") == 60
    assert "54 deleted" in cli("approve", held.run).err
    assert sqlite.count("items") == 6


def test_undo_and_resume_of_a_run_that_has_gone_on(db, file, client, tab, cli):
    source = file("id", *range(6))
    crash = "chunk.starting:3:kill"
    cli("run", source, "--chunk-rows", 1, "--workers", 1, faults=crash, code=-9)
    run = client.cancel("last").run
    undo, resume = tab(f"/runs/{run}/undo"), tab(f"/runs/{run}/resume")
    client.resume(run)
    refused = undo()
    assert (refused.status_code, "It inserted 6," in refused.text) == (409, True)
    assert resume().status_code == 409
    assert (len(client.runs()), db.count("items")) == (1, 6)
    assert client.undo(run, expect=client.status(run).revision).rows.deleted == 6


def test_retry_all_leaves_out_nothing_and_adds_nothing(sqlite, file, client, tab):
    file("retries: {tries: 1}", name="config.yaml")
    for table in "ab":
        fail_a_hook(file, table)
    (link,) = re.findall(r'href="([^"]+)">Retry all', tab.web.get("/failed").text)
    stale = tab(path := html.unescape(link))
    fail_a_hook(file, "c")
    Path("fixed").touch()
    refused = stale()
    assert (refused.status_code, "Retry 3 jobs?" in refused.text) == (409, True)
    listed = client.failed()
    assert len(listed) == 3
    assert tab(path, refused)().status_code == 303
    for job in listed:
        settled(client, job.run)
    assert client.failed() == []


@pytest.mark.parametrize("method", ["retry", "forget"])
def test_one_stale_job_refuses_the_whole_list(db, file, client, method):
    file("retries: {tries: 1}", name="config.yaml")
    for table in "ab":
        fail_a_hook(file, table)
    listed = client.failed()
    client.retry(listed[1:])
    before, calls = client.failed(), Path("calls").read_text()
    with pytest.raises(StaleError, match=listed[1].id):
        getattr(client, method)(listed)
    assert (client.failed(), Path("calls").read_text()) == (before, calls)


def test_cancelling_withdraws_an_approval(fleet, file, client):
    importer.run(file("id", *range(10)), queued=False)
    run = importer.run(file("id", *range(6)), mode="sync", queued=False).run
    client.approve(run, queued=True, detach=True)
    client.cancel(run)
    assert client.resume(run, queued=False).status == "held"


def test_a_run_is_not_resumed_under_its_waiting_undo(fleet, file, client):
    run = importer.run(file("id", 1), queued=False).run
    with client.opened(run) as (ledger, _):
        ledger.execute("UPDATE {runs} SET status = ? WHERE id = ?", "cancelled", run)
    client.undo(run, queued=True, detach=True)
    with pytest.raises(importer.ImporterError, match="being undone"):
        client.resume(run, queued=False)


@pytest.mark.parametrize(
    "edit", ["qty = 1 WHERE id = 1", "qty = CASE id WHEN 1 THEN 16 ELSE 1 END"]
)
def test_an_approved_jump_does_not_cover_another(db, file, client, edit):
    importer.run(file("id,qty", "1,10", "2,10"))
    run = importer.run(file("id,qty", "1,16", "2,10"), max_jump={"qty": "50%"}).run
    db.sql(f"UPDATE items SET {edit}")
    again = client.approve(run)
    assert (again.status, again.preview.breaches[0].rows) == ("held", 1)
    assert client.approve(run).status == "succeeded"


@pytest.mark.parametrize("size", [2, 1000])
def test_approved_deletes_may_shrink_but_not_move(db, file, client, monkeypatch, size):
    monkeypatch.setattr("importer.load.plan.approval.SAMPLE_SIZE", size)
    importer.run(file("id", *range(40)))
    run = importer.run(file("id", 0), mode="sync").run
    db.sql("DELETE FROM items WHERE id > 1")
    add(db, range(100, 138))
    assert client.approve(run).status == "held"
    db.sql("DELETE FROM items WHERE id > 120")
    assert client.approve(run).rows.deleted == 22


def test_cancelling_a_held_run_does_not_stop_it_once_approved(fleet, file, client, tab):
    importer.run(file("id", *range(10)), queued=False)
    run = importer.run(file("id", *range(6)), mode="sync", queued=False).run
    cancel = tab(f"/runs/{run}/cancel")
    printed = re.search("To go ahead: importer (approve .* --expect .*)", fleet.cli("status").out)
    fleet.cli(*printed[1].split(), "--detach")
    assert (cancel().status_code, client.status(run).status) == (409, "queued")
    assert tab(f"/runs/{run}/cancel")().status_code == 303
    assert settled(client, run).status == "cancelled"
