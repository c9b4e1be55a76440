"""The `importer` command, with a scripted fault.

FAULTS holds entries such as `importer.ledger.chunks:advance:3:kill`: on the third call of that
function (`*` for every call, `=2` for those whose third argument is 2), before it runs:

    kill     the process gets SIGKILL
    pause    it makes the file `paused`, and waits until `go` exists
    freeze   it makes the file `paused`, and stops the process group with SIGSTOP
    flaky    it raises a transient error
    go       it ends a pause
    slow     it takes a moment longer
    twice    it runs once more
    broken   it raises a permanent error

With `-once` after it, the fault happens once over all the processes that share a folder.
An entry such as `importer.steps.memory:WORTH_KEEPING:0:set` gives a constant that value.
"""

import os
import signal
import time
from importlib import import_module
from itertools import count
from pathlib import Path

from importer.errors import DatabaseError, TransientError


def strike(fault):
    fault, _, once = fault.partition("-")
    if once:
        try:
            Path(f"struck-{fault}").touch(exist_ok=False)
        except FileExistsError:
            return
    if fault == "slow":
        time.sleep(0.12)
        return
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault in ("flaky", "broken"):
        raise (TransientError if fault == "flaky" else DatabaseError)(f"a scripted {fault} fault")
    Path("paused").touch()
    if fault == "freeze":
        os.killpg(0, signal.SIGSTOP)
    while fault == "pause" and not Path("go").exists():
        time.sleep(0.02)


def install(entry):
    module, path, when, fault = entry.split(":")
    *owners, name = path.split(".")
    owner = import_module(module)
    for step in owners:
        owner = getattr(owner, step)
    if fault == "set":
        setattr(owner, name, int(when))
        return
    real, calls = getattr(owner, name), count(1)

    def faulty(*args, **options):
        if when in ("*", str(next(calls))) or (when[0] == "=" and f"={args[2]}" == when):
            if fault == "twice":
                real(*args, **options)
            elif fault == "go":
                real(*args, **options)
                Path("go").touch()
            else:
                strike(fault)
        return real(*args, **options)

    setattr(owner, name, faulty)


if __name__ == "__main__":
    for entry in os.environ["FAULTS"].split():
        install(entry)
    from importer.cli import main

    main(prog_name="importer")
