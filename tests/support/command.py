"""Running the `importer` command as a user would."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.servers import PASSWORD, wait_for

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "sample_data"


class Process:
    def __init__(self, folder, args, faults, env, stdin):
        self.folder = folder
        start = [str(Path(__file__).with_name("faults.py"))] if faults else ["-m", "importer"]
        name = f".output-{len(list(folder.glob('.output-*.out')))}"
        self.paths = [folder / f"{name}.out", folder / f"{name}.err"]
        with self.paths[0].open("wb") as out, self.paths[1].open("wb") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-P", *start, *map(str, args)],
                cwd=folder,
                env={**os.environ, "FAULTS": faults, **env},
                stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        if stdin is not None:
            self.process.stdin.write(stdin)
            self.process.stdin.close()

    @property
    def out(self):
        return self.paths[0].read_text()

    @property
    def err(self):
        return self.paths[1].read_text()

    @property
    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def summary(self):
        (found,) = self.json
        rows = dict(found["rows"])
        parts = (
            "inserted",
            "updated",
            "unchanged",
            "superseded",
            "skipped",
            "rejected",
            "unloaded",
        )
        assert rows["read"] == sum(rows[part] for part in parts)
        assert min(rows.values()) >= 0
        return found

    @property
    def rows(self):
        """The counts that are not zero."""
        return {name: count for name, count in self.summary["rows"].items() if count}

    def paused(self):
        def there():
            assert self.process.poll() is None, self.err
            return (self.folder / "paused").exists()

        wait_for(there, "the scripted pause")
        return self

    def go(self):
        (self.folder / "go").touch()
        return self

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def ends(self, code=0):
        self.process.wait(timeout=120)
        said = self.paths[0].read_text(errors="replace") + self.err
        assert "Traceback" not in said, said
        assert PASSWORD not in said
        assert self.process.returncode == code, said
        return self


class Command:
    """Calling it runs the command to its end, and checks the exit code."""

    def __init__(self, folder):
        self.folder, self.env, self.started = folder, {}, []

    def start(self, *args, faults="", stdin=None):
        self.started.append(Process(self.folder, args, faults, self.env, stdin))
        return self.started[-1]

    def __call__(self, *args, code=0, **options):
        return self.start(*args, **options).ends(code)

    def close(self):
        for one in self.started:
            if one.process.poll() is None:
                one.signal(signal.SIGKILL)
                one.process.wait()
