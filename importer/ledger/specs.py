"""A run's frozen settings and its plan, which are signed when stored and checked when read."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import DecodeError, Struct
from msgspec.structs import replace

from importer.errors import ImporterError, UsageError
from importer.ledger.runs import Run
from importer.ledger.store import Ledger
from importer.ledger.stored import VERSION, StoredPlan, StoredSpec, Versioned, decode, encode
from importer.settings.config import Retries, Timeouts
from importer.settings.export import Export
from importer.settings.hooks import Hook
from importer.settings.options import Options
from importer.settings.values import load
from importer.storage import Pinned

T = TypeVar("T")
SIGNED = ("id", "kind", "target", "table_name", "scope", "mode", "pipeline", "fingerprint")
"""The columns that a signature covers, so that signed text is of no use to another run."""


class UntrustedError(ImporterError):
    """What the ledger holds of a run may not be what importer stored, or is too new to read."""

    unsigned = False


class Spec(Struct, frozen=True, kw_only=True):
    """A run's frozen settings. Its jobs read these, never the files that they came from."""

    options: Options
    files: tuple[Pinned, ...] = ()
    spool: str
    timeouts: Timeouts
    retries: Retries
    undoes: str | None = None
    export: Export | None = None


def signed_spec(ledger: Ledger, run: Run, spec: Spec) -> str:
    signed = [getattr(run, name) for name in SIGNED]
    return _signed(ledger, "spec", encode(_without_secrets(ledger, spec), StoredSpec), signed)


def signed_plan(ledger: Ledger, run_id: str, plan: object) -> str:
    signed, stored = _stored(ledger, run_id, "spec")
    _check(ledger, "spec", stored, signed)
    return _signed(ledger, "plan", encode(plan, StoredPlan), signed)


def encrypted(ledger: Ledger, hook: Hook) -> Hook:
    """The hook as it is stored. Whoever knows a webhook's URL can post to it."""
    if not hook.webhook or re.fullmatch(r"\$\{\w+\}", hook.webhook):
        return hook
    label = f"https://{str(hook).removeprefix('webhook ')}/"
    return replace(hook, webhook=ledger.signer.encrypt(hook.webhook, label))


def _without_secrets(ledger: Ledger, spec: Spec) -> Spec:
    hooks = {
        name: tuple(encrypted(ledger, hook) for hook in getattr(spec.options, name))
        for name in ("then", "catch", "finally_", "failed")
    }
    export = spec.export
    if export and export.query:  # A pipeline's ${NAME} has been expanded in it.
        export = replace(export, query=ledger.signer.encrypt(export.query, "a query "))
    return replace(spec, options=replace(spec.options, **hooks), export=export)


def _signed(ledger: Ledger, column: str, text: str, signed: Sequence[object]) -> str:
    return ledger.signer.sign(ledger.storable(text), [column, *map(ledger.storable, signed)])


def _stored(ledger: Ledger, run_id: str, column: str) -> tuple[list[object], Any]:
    sql = f"SELECT {', '.join(SIGNED)}, {column} FROM {{runs}} WHERE id = ?"
    for *signed, stored in ledger.query(sql, run_id):
        return signed, stored
    raise UsageError(f"There is no run {run_id} in {ledger.db.name}.")


def _check(ledger: Ledger, column: str, stored: Any, signed: Sequence[object]) -> None:
    status, run_id = ledger.signer.verify(stored, [column, *signed]), signed[0]
    if status == "unsigned" and column == "spec":
        error = UntrustedError(
            f"Run {run_id} has no signature: importer 0.1.0 stored it, or someone has edited the"
            " ledger. It goes on only when a person checks what it does, and then uses"
            " `importer resume` or `importer approve`."
        )
        error.unsigned = True
        raise error
    if status != "valid":
        raise UntrustedError(
            f"The signature of run {run_id} does not match: it was recorded with another key, or"
            " someone has edited the ledger. Give every machine and user the same IMPORTER_SECRET."
            " To go on without it, check what the run does, and resume or approve it with --trust."
        )
    _check_version(stored, run_id)


def _check_version(stored: str, run_id: object) -> None:
    if load(stored, Versioned).version > VERSION:
        raise UntrustedError(f"A newer importer recorded run {run_id}. Upgrade importer.")


def verified(ledger: Ledger, run_id: str, column: str) -> Any:
    signed, stored = _stored(ledger, run_id, column)
    if stored is not None:
        _check(ledger, column, stored, signed)
    return stored


def spec(ledger: Ledger, run_id: str) -> Spec:
    """The settings to act on. Raises UntrustedError unless their signature is valid."""
    found = decode(verified(ledger, run_id, "spec"), StoredSpec, Spec)
    return replace(found, files=tuple(file.with_timeout(ledger.db.timeout) for file in found.files))


def plan(ledger: Ledger, run_id: str, working: type[T]) -> T:
    """The plan to act on. Raises UntrustedError unless its signature is valid."""
    return decode(verified(ledger, run_id, "plan") or "", StoredPlan, working)


def spool(ledger: Ledger, run_id: str) -> str | None:
    """The run's spool folder. If that cannot be verified, where this process would put it."""
    try:
        return spec(ledger, run_id).spool
    except UntrustedError:
        own = re.fullmatch("[0-9a-f]{12}", str(run_id))
        return f"{ledger.signer.config.spool}/{run_id}" if own else None


def unverified_spec(ledger: Ledger, run_id: str) -> Spec:
    """For showing a run, and for rules about rows. Never use a hook, a path or a query from it."""
    try:
        _check_version(stored := _stored(ledger, run_id, "spec")[1], run_id)
        return decode(stored, StoredSpec, Spec)
    except (DecodeError, TypeError, UsageError):
        raise UntrustedError(
            f"The settings of run {run_id} are damaged. Start a new run."
        ) from None


def readable_spec(ledger: Ledger, run_id: str) -> Spec | None:
    with suppress(UntrustedError):
        return unverified_spec(ledger, run_id)
    return None


def unverified_plan(ledger: Ledger, run_id: str, working: type[T]) -> T:
    """For the names and types of columns. Never use a path or SQL from it."""
    _check_version(stored := _stored(ledger, run_id, "plan")[1] or "", run_id)
    return decode(stored, StoredPlan, working)


def has_plan(ledger: Ledger, run_id: str) -> bool:
    return bool(ledger.query("SELECT 1 FROM {runs} WHERE id = ? AND plan IS NOT NULL", run_id))
