"""One pipeline: its rules, its source, its trigger, its hooks and where it writes."""

import os
import shutil
from pathlib import Path

from importer import storage
from importer.errors import InputError, SourceMissingError, UsageError
from importer.settings.config import expand
from importer.settings.export import STDOUT_NAMES
from importer.settings.hooks import Hook
from importer.settings.pipelines import Pipeline
from importer.setup.doctor import places, transforms
from importer.setup.doctor.findings import Finding, Findings, guarded


def _rules(subject: str, pipeline: Pipeline) -> Findings:
    conditions = {"where": pipeline.where, "delete_when": pipeline.delete_when}
    if pipeline.columns or pipeline.type or any(conditions.values()):
        from importer.columns.types import parse_type
        from importer.load.transform.expressions import Expression
        from importer.load.transform.rewriting import check_pattern

        types = [*pipeline.type.values(), *(rule.type for rule in pipeline.columns.values())]
        for type in filter(None, types):
            parse_type(type)
        for name, rule in pipeline.columns.items():
            for sql in filter(None, [rule.expr, rule.check]):
                Expression(sql, f"columns.{name}")
            for column, value in rule.lookup.values.items() if rule.lookup else ():
                Expression(str(value), f"columns.{name}.lookup.values.{column}")
            if rule.extract:
                check_pattern(rule.extract, f"columns.{name}.extract")
        for name, condition in conditions.items():
            if condition and not Expression(condition, name).names:
                raise UsageError(f"{name}: {condition!r} reads no column.")
    yield Finding(subject, "ok", "Its file is valid.")


def _source(subject: str, pipeline: Pipeline, timeout: float) -> Findings:
    try:
        files = storage.find(pipeline.source, timeout)
    except SourceMissingError as error:
        if pipeline.trigger or pipeline.missing_source == "skip":
            yield Finding(subject, "ok", f"No file is waiting at {pipeline.source}.")
        else:
            fix = "Correct `source`. If the file comes and goes, say `missing_source: skip`."
            yield Finding(subject, "warning", str(error), fix)
        return
    with storage.open_pinned(files[-1]) as stream:
        stream.read(1)
    yield Finding(subject, "ok", f"{pipeline.source} can be read.")


def _events(subject: str, sqs: str, timeout: float) -> Findings:
    from importer.triggers.sqs import Queue

    queue = Queue(expand(sqs, "The trigger"), timeout)
    try:  # To receive a message would hide it from the watcher.
        queue.check()
    except InputError as error:
        if "AccessDenied" not in str(error):
            raise
        fix = "To have it checked, allow sqs:GetQueueAttributes. The watcher does not need that."
        yield Finding(subject, "warning", f"Could not look at {queue.name}.", fix)
    else:
        yield Finding(subject, "ok", f"Found {queue.name}.")


def _hook(subject: str, hook: Hook) -> Findings:
    try:
        _, _, *command = expand([hook.sql, hook.webhook, *(hook.command or ())], f"The hook {hook}")
    except UsageError as error:
        yield Finding(subject, "warning", str(error), "Set it wherever the pipeline's runs end.")
        return
    for program in command[:1]:
        if not shutil.which(Path(hook.folder, program) if os.sep in program else program):
            fix = f"Install it, or make it executable. A relative path starts at {hook.folder}."
            yield Finding(subject, "problem", f"A hook cannot run {program}.", fix)


def check(pipeline: Pipeline, timeout: float) -> Findings:
    subject = f"pipeline {pipeline.name}"
    yield from guarded(subject, _rules(subject, pipeline), "Correct that rule.")
    if pipeline.transform:
        found = transforms.check(subject, pipeline.transform, pipeline.transform_folder)
        yield from guarded(subject, found, "Correct `transform`, or its module.")
    if pipeline.source:
        how = places.AWS if storage.is_remote(pipeline.source) else "give this user read access"
        yield from guarded(subject, _source(subject, pipeline, timeout), f"For `source`, {how}.")
    if pipeline.trigger and pipeline.trigger.sqs:
        events = _events(subject, pipeline.trigger.sqs, timeout)
        yield from guarded(subject, events, f"For `trigger`, {places.AWS}.")
    for hook in (*pipeline.then, *pipeline.catch, *pipeline.finally_, *pipeline.failed):
        yield from _hook(subject, hook)
    if pipeline.archive:
        yield from places.writable(subject, pipeline.archive, "cleanup", timeout)
    files = {"rejects": pipeline.rejects, "export": pipeline.export and pipeline.export.to}
    for setting, file in files.items():
        if file and file not in STDOUT_NAMES:
            yield from places.writable(subject, file.rpartition("/")[0] or "/", setting, timeout)
