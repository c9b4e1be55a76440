"""The manual is complete, its links lead somewhere, and its examples work."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from importer.settings import pipelines
from importer.settings.config import load_config
from scripts import reference
from tests.support.command import ROOT, SAMPLES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_MORE = r"s3://|\bjq\b|scripts/|benchmarks/|pipx? |\baws\b|importer (worker|dashboard)|BROKER"
"""Lines that install, serve or reach out. Other tests do those against servers of their own."""


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def with_examples(*languages):
    pages = [page for page in PAGES if any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.render(), "Run: python -m scripts.reference"


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


@with_examples("sh", "python")
def test_examples_run(page, tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "sample_data")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    lines = [
        line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()
    ]
    commands = [
        line
        for line in lines
        if line.startswith(("importer", "echo")) and not re.search(NEEDS_MORE, line)
    ]
    if page.name in ("exports.md", "operating.md", "queue.md"):
        sample = "importer run sample_data/prices.csv"
        commands[:0] = [sample, f"{sample} --db sqlite:///shop.db"]
    for command in commands:
        done = subprocess.run(command, shell=True, env=env, capture_output=True, text=True)
        assert done.returncode == (3 if "night2" in command else 0), (command, done.stderr)
    for code in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", code], check=True)


@with_examples("yaml")
def test_example_settings_are_valid(page, file, monkeypatch):
    for text in blocks(page, "yaml"):
        for name in re.findall(r"\$\{(\w+)\}", text):
            monkeypatch.setenv(name, "https://127.0.0.1/1/queue")
        if text.startswith("schedule:"):
            assert pipelines.read(file("source: feed.csv", text, name="example.yaml")).schedule
        elif re.search(r"(?m)^(source|export):", text):
            assert pipelines.read(file(text, name="example.yaml"))
        elif text.startswith(("where:", "columns:", "key:", "transform:")):
            assert pipelines.read(file("source: feed.csv", text, name="example.yaml"))
        elif "scrape_configs" not in text:  # That one is Prometheus's.
            assert load_config(file(text, name="example.yaml"))
