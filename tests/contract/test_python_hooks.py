"""A Python hook comes from its own pipeline's folder."""

import importlib
import sys
from pathlib import Path

import pytest

import importer

HOOK = """
import json
import shared
import tools.names

def done(summary):
    from tools import late
    with open("called", "a") as called:
        print(json.dumps([shared.NAME, tools.names.NAME, late.NAME]), file=called)
"""


@pytest.fixture
def pipeline(file):
    def write(folder, hook):
        file("sku", "a")
        then = f"then: [{{python: '{hook}'}}]"
        return file("source: ../items.csv", then, name=f"{folder}/{folder}.yaml")

    return write


@pytest.fixture
def host(file, monkeypatch):
    """A module that the application itself has imported."""
    monkeypatch.syspath_prepend(file("seen = []", "done = seen.append", name="app/hooks.py").parent)
    yield importlib.import_module("hooks")
    del sys.modules["hooks"]


def test_each_folder_has_its_own_modules(file, pipeline, host):
    before = list(sys.path)
    for name in "ab":
        file(HOOK, name=f"{name}/hooks.py")
        file("raise ImportError", name=f"{name}/json.py")
        file(f"NAME = {name!r}", name=f"{name}/shared.py")
        file(name=f"{name}/tools/__init__.py")
        file("from shared import NAME", name=f"{name}/tools/names.py")
        file("from .names import NAME", name=f"{name}/tools/late.py")
    for name in "aba":
        importer.run(pipeline(name, "hooks:done"))
    assert Path("called").read_text().splitlines() == [f'["{n}", "{n}", "{n}"]' for n in "aba"]
    assert (sys.path, sys.modules["hooks"], host.seen) == (before, host, [])
    assert not {"shared", "tools"} & set(sys.modules)


@pytest.mark.parametrize("folder", ["app", "elsewhere"])
def test_the_applications_module_is_not_imported_twice(pipeline, host, folder):
    run = importer.run(pipeline(folder, "hooks:done")).run
    assert [summary.run for summary in host.seen] == [run]


def test_a_module_in_the_current_folder_is_found(cli, file, pipeline):
    file("def done(summary): open('called', 'w').close()", name="project/tasks.py")
    cli("run", pipeline("a", "project.tasks:done"))
    assert Path("called").exists()
