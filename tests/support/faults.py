"""The `importer` command, with a scripted fault.

FAULTS holds entries such as `chunk.committing:3:kill`: the third time that the process reaches
that signal (`*` for every time, `=2` for chunk number 2):

    kill     the process gets SIGKILL
    pause    it makes the file `paused`, and waits until `go` exists
    freeze   it makes the file `paused`, and stops the process group with SIGSTOP
    flaky    it raises a transient error
    go       it ends a pause
    slow     it takes a moment longer
    broken   it raises a permanent error

With `-once` after it, the fault happens once over all the processes that share a folder.
The entry `deliver-twice` doubles each queue message, and `always-cache` caches small tables too.
"""

import os
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from typing import get_args

from importer import signals
from importer.errors import DatabaseError, TransientError


def strike(fault):
    fault, _, once = fault.partition("-")
    if once:
        try:
            Path(f"struck-{fault}").touch(exist_ok=False)
        except FileExistsError:
            return
    if fault == "go":
        Path("go").touch()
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


def listen(faults):
    """Each fault is a signal, when it strikes, and what it does."""
    counts = Counter()

    def hear(event, args):
        if event == signals.EVENT:
            name, chunk = args
            counts[name] += 1
            times = ("*", str(counts[name]), f"={chunk}")
            for wanted, when, fault in faults:
                if wanted == name and when in times:
                    strike(fault)

    for name, _, _ in faults:
        assert name in (*get_args(signals.Signal), "celery.sending"), name
        if name == "celery.sending":
            signal_each_message()
    sys.addaudithook(hear)


def signal_each_message():
    from celery.app.amqp import AMQP

    build = AMQP.as_task_v2
    AMQP.as_task_v2 = lambda *args, **more: signals.emit("celery.sending") or build(*args, **more)


def deliver_twice():
    from kombu.transport.redis import Channel

    put = Channel._put
    Channel._put = lambda *args, **more: [put(*args, **more) for _ in range(2)]


def always_cache():
    from importer.load.diff import cache, target

    cache.WORTH_KEEPING, target.MOST_TOUCHED = 0, 9


if __name__ == "__main__":
    entries, switches = os.environ["FAULTS"].split(), [deliver_twice, always_cache]
    switches = {switch.__name__.replace("_", "-"): switch for switch in switches}
    for entry in set(entries) & set(switches):
        switches[entry]()
    listen([entry.split(":") for entry in entries if entry not in switches])
    from importer.cli import main

    main(prog_name="importer")
