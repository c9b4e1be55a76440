"""The stored structs match the working types, and still read what format 1 had."""

import json

import pytest
from msgspec import inspect

from importer.ledger import stored
from importer.ledger.kv import Seen
from importer.ledger.specs import Spec
from importer.ledger.stored import HookJob, SlotMark
from importer.load.diff.cache import CacheManifest
from importer.load.spec import Coordinates, Plan
from importer.model import RejectGroup
from importer.runner.jobs import Scheduling
from tests.support.command import ROOT
from tests.support.json_shape import inner_types, shape

PAIRS = {
    Spec: stored.StoredSpec,
    Plan: stored.StoredPlan,
    Coordinates: stored.StoredCoordinates,
    Seen: stored.StoredSeen,
    CacheManifest: stored.StoredCacheManifest,
}
DOCUMENTS = {
    "spec": stored.StoredSpec,
    "plan": stored.StoredPlan,
    "report": stored.Report,
    "coordinates": stored.StoredCoordinates,
    "hook": HookJob,
    "causes": RejectGroup,
    "seen": stored.StoredSeen,
    "slot": SlotMark,
}
FORMAT_1 = json.loads((ROOT / "tests/frozen/0.1.0/json-names.json").read_text())
TODAY = {path: value for one in DOCUMENTS.items() for path, value in shape(*one).items()}


def attributes(info, path=""):
    for field in getattr(info, "fields", ()):
        yield f"{path}.{field.name}"
        yield from attributes(field.type, f"{path}.{field.name}")
    for inner in inner_types(info):
        yield from attributes(inner, path)


@pytest.mark.parametrize("working", PAIRS)
def test_a_working_type_and_its_stored_struct_have_the_same_fields(working):
    """A field that only one of them had would come back as its default, without a word."""
    mine, theirs = (set(attributes(inspect.type_info(one))) for one in (working, PAIRS[working]))
    assert mine == theirs - {".version"}


def test_what_the_runner_reads_of_a_plan_is_stored():
    assert set(Scheduling.__struct_fields__) <= set(stored.StoredPlan.__struct_fields__)


def test_every_name_and_default_of_format_1_stays():
    """The quote is now detected unless it is given. A plan has the one that its run read with."""
    expected = FORMAT_1 | {"spec.options.quote": None}
    assert {path: TODAY.get(path, "gone") for path in FORMAT_1} == expected


def test_no_later_field_is_required_of_format_1():
    old = {*DOCUMENTS, *FORMAT_1}
    added = [path for path in TODAY.keys() - old if path.rpartition(".")[0] in old]
    assert added
    assert [path for path in added if TODAY[path] == "required"] == []
