"""Which processes have a file open for writing. Only Linux tells, and only of its own machine."""

import os
import signal
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# pathlib would take several times as long over every descriptor of the machine.
# ruff: noqa: PTH115, PTH208

HIDDEN = 0
"""Stands for a writer that /proc does not show, such as one in another container."""
NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb")


def find(paths: Iterable[str]) -> dict[str, set[int]]:
    """The ids of the other processes that write each path, for the paths that have any."""
    local = (path for path in paths if Path(path).is_absolute() or "://" not in path)
    suspects = {os.path.realpath(path): path for path in local if _is_open(path) is not False}
    found: dict[str, set[int]] = {path: set() for path in suspects.values()}
    for pid in _numbers("/proc") if suspects else ():
        for descriptor in _numbers(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{descriptor}"
            with suppress(OSError):  # It has just been closed.
                path = suspects.get(os.readlink(link))
                if path and os.lstat(link).st_mode & stat.S_IWUSR:  # Its mode is the link's.
                    found[path].add(pid)
    for path, pids in found.items():
        if not pids and _is_open(path) and not _on_network(path):
            pids.add(HIDDEN)
        pids.discard(os.getpid())
    return {path: pids for path, pids in found.items() if pids}


def _is_open(path: str) -> bool | None:
    """The kernel refuses a read lease on a file with a writer. None: only its owner may ask."""
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        with Path(path).open("rb", buffering=0) as file:
            # A writer that comes just now breaks the lease, and the default signal would kill us.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


def _on_network(path: str) -> bool:
    """There a lease is also refused when the server has not delegated the file."""
    import psutil

    real = Path(path).resolve()
    mounts = [
        one for one in psutil.disk_partitions(all=True) if real.is_relative_to(one.mountpoint)
    ]
    nearest = max(reversed(mounts), key=lambda one: len(one.mountpoint), default=None)
    return nearest is None or nearest.fstype.startswith(NETWORK_FILE_SYSTEMS)


def _numbers(folder: str) -> list[int]:
    with suppress(OSError):
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    return []
