"""Leases: which process holds a run, and whether it still lives.

This only saves work. Safety comes from the owner's fencing token, which every write checks.
"""

import os
import secrets
import socket
from pathlib import Path

from importer.ledger.runs import Run
from importer.ledger.store import Ledger

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def _machine() -> str:
    """Equal for processes that see the same process ids, so also apart for two containers.

    Cloned hosts have the same name and the same namespace number, but not the same boot id.
    """
    namespace = Path("/proc/self/ns/pid")
    boot = BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""
    number = namespace.stat().st_ino if namespace.exists() else 0
    return f"{socket.gethostname()[:100]}/{boot}:{number}"


def new() -> str:
    return f"{_machine()}/{os.getpid()}/{secrets.token_hex(4)}"


def host_and_pid(holder: str) -> str:
    parts = holder.rsplit("/", 3)
    return f"{parts[0]}:{parts[2]}" if len(parts) == 4 else holder


def is_local(holder: str) -> bool:
    return holder.rsplit("/", 2)[0] == _machine()


def is_dead(holder: str) -> bool:
    """Whether the process is known to have ended. One on another machine never is."""
    import psutil

    try:
        pid = int(holder.rsplit("/", 2)[1])
        return is_local(holder) and psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except (psutil.NoSuchProcess, IndexError, ValueError):
        return True


def held(run: Run) -> bool:
    return run.holder is not None and run.lease_until > run.now and not is_dead(run.holder)


def alive(run: Run) -> bool:
    """Whether anything is left to carry an active run on. Workers renew a queued run's lease."""
    return run.lease_until > run.now if run.queued else held(run)


def take(ledger: Ledger, run: Run, holder: str, seconds: float) -> bool:
    """Become the holder, unless that has changed since the run was read."""
    return bool(
        ledger.execute(
            "UPDATE {runs} SET holder = ?, lease_until = {now} + ?"
            " WHERE id = ? AND coalesce(holder, '') = ?",
            *(holder, seconds, run.id, run.holder or ""),
        )
    )


def appoint(ledger: Ledger, run_id: str, holder: str | None, seconds: float) -> None:
    sql = "UPDATE {runs} SET holder = ?, lease_until = {now} + ? WHERE id = ?"
    ledger.execute(sql, holder, seconds, run_id)


def renew(
    ledger: Ledger, run_id: str, holder: str, seconds: float, progress: tuple[float, int]
) -> None:
    ledger.execute(
        "UPDATE {runs} SET lease_until = {now} + ?, progress = ?, scanned = ?"
        " WHERE id = ? AND holder = ?",
        *(seconds, *progress, run_id, holder),
    )


def keep_alive(ledger: Ledger, run: Run, seconds: float) -> None:
    """Show that workers are there for a queued run which no live process holds."""
    ledger.execute(
        "UPDATE {runs} SET holder = NULL, lease_until = {now} + ?"
        " WHERE id = ? AND coalesce(holder, '') = ? AND queued = 1",
        *(seconds, run.id, run.holder or ""),
    )


def release(ledger: Ledger, run_id: str, holder: str) -> None:
    ledger.execute("UPDATE {runs} SET holder = NULL WHERE id = ? AND holder = ?", run_id, holder)
