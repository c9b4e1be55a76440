"""Standard streams whose failure cannot change a command's exit code.

A run that has loaded its rows and exits with 1 gets run again, and an append then doubles them.
"""

import errno
import io
import os
import sys
from contextlib import suppress
from typing import Any, Literal


class _BestEffort(io.FileIO):
    failed = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError as error:
            if not self.failed and self.fileno() == 1 and error.errno != errno.EPIPE:
                sys.stderr.write(f"Warning: The summary was not printed: {error.strerror}.\n")
            self.failed = True
            return len(data)


def ignore_errors(name: Literal["stdout", "stderr"]) -> None:
    """From here on, drop what the stream cannot take, and escape what it cannot encode."""
    stream = getattr(sys, name)
    if stream is None:  # It was closed when the process started.
        raw, encoding = _BestEffort(os.devnull, "w"), "utf-8"
    elif stream is getattr(sys, f"__{name}__"):
        with suppress(OSError):
            stream.flush()
        raw, encoding = _BestEffort(stream.fileno(), "w", closefd=False), stream.encoding
    else:
        return
    text = io.TextIOWrapper(
        io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True
    )
    setattr(sys, name, text)
