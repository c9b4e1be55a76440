"""A person's approve, resume or retry of a run that this process cannot verify."""

import logging
import re

from importer.errors import UsageError
from importer.ledger import Ledger, specs, trust
from importer.ledger.runs import Run
from importer.ledger.specs import Spec, UntrustedError
from importer.settings import pipelines
from importer.settings.config import Config
from importer.settings.options import Options
from importer.storage import patterns

log = logging.getLogger("importer")


def _is_configured(config: Config, run: Run, spec: Spec) -> bool:
    """Whether its hooks, transform and cleanup are its pipeline's, as that stands on this machine.

    Whoever edits a run can also remove its signature, so lacking one proves no age.
    """
    own, stored, source = Options(), spec.options, ""
    if path := pipelines.files(config).get(run.pipeline or ""):
        try:
            own = pipeline = pipelines.read(path)
            source = pipeline.source
        except UsageError as error:
            log.warning("%s", error)
    own_files = all(patterns.names(source, file.uri) for file in spec.files)
    transforms = {(one.transform, one.transform_folder) for one in (stored, own)}
    return (
        all(hook in own.hooks[event] for event, hooks in stored.hooks.items() for hook in hooks)
        and (not stored.transform or len(transforms) == 1)
        and (stored.cleanup == "keep" or (stored.cleanup == own.cleanup and own_files))
        and re.search(r"/[0-9a-f]{12}\Z", spec.spool) is not None
    )


def sign_or_refuse(ledger: Ledger, config: Config, run: Run, trusted: bool = False) -> bool:
    """Sign a locked run that lacks a valid signature, or refuse. False if it had one."""
    if not (error := trust.problem(ledger, run)):
        return False
    spec = specs.unverified_spec(ledger, run.id)
    effects = "".join(f"\n  {line}" for line in trust.effects(spec))
    if not trusted and not error.unsigned:
        raise UntrustedError(f"{error}{effects}")
    if not trusted and not _is_configured(config, run, spec):
        raise UntrustedError(
            f"Run {run.id} has no signature, and its hooks, transform, cleanup or spool are not"
            " those of a pipeline on this machine. If you asked for all of this, add"
            f" --trust.{effects}"
        )
    log.warning("Signing run %s, for %s.%s", run.id, run.table_name, effects)
    trust.sign(ledger, run, spec)
    return True
