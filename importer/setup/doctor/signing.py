"""The key that signs runs: is there one, is it private, and does it fit the runs that wait?"""

import os
from contextlib import closing, suppress

from importer.errors import ImporterError
from importer.ledger import runs, trust
from importer.ledger.stores import Stores
from importer.settings import secret
from importer.settings.config import Config
from importer.setup.doctor.findings import Finding, Findings

SHORTEST = 16
SHARE = f"Every machine and user that shares a ledger needs the same {secret.VARIABLE}."


def _key(config: Config) -> Finding:
    if not (key := secret.find(config)):
        for path in secret.places(config):
            folder = next(one for one in path.parents if os.path.lexists(one))
            if folder.is_dir() and os.access(folder, os.W_OK):
                return Finding("key", "ok", f"The first run will make {path}. {SHARE}")
        return Finding("key", "problem", "No key can be stored.", f"Set {secret.VARIABLE}.")
    if key.file and key.file.stat().st_mode & 0o077:
        return Finding("key", "problem", f"Others can open {key.file}.", f"chmod 600 {key.file}")
    if len(key.value) < SHORTEST:
        fix = "Use the output of `openssl rand -hex 32`."
        return Finding("key", "warning", f"{key.origin} is short enough to guess.", fix)
    return Finding("key", "ok", f"Runs are signed with {key.origin}. {SHARE}")


def check(config: Config, database: str | None) -> Findings:
    yield _key(config)
    # The check of the databases reports one that is unreachable.
    with closing(Stores(config, database)) as stores, suppress(ImporterError):
        for store in stores.with_ledgers():
            with store.session() as ledger:
                for run in runs.unfinished(ledger):
                    if error := trust.problem(ledger, run):
                        fix = f"See `importer status {run.id}`."
                        yield Finding("key", "warning", str(error), fix)
