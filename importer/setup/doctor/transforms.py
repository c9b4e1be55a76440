"""Finding a pipeline's `transform` where a run would, without running any of its code."""

import importlib.util
import re
import symtable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path

from importer.errors import UsageError
from importer.setup.doctor.findings import Finding, Findings


def _find(module: str, folder: str) -> ModuleSpec | None:
    """Part by part, as `find_spec` would import the packages above a dotted name."""
    top, *parts = module.split(".")
    specs = [PathFinder.find_spec(top, [folder])]
    with suppress(ValueError, ImportError):
        specs.append(importlib.util.find_spec(top))
    specs.append(PathFinder.find_spec(top, [str(Path.cwd())]))
    for spec in specs:
        for part in parts:
            spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
        if spec and spec.origin:
            return spec
    return None


def _may_define(path: str, name: str) -> bool:
    try:
        source = importlib.util.decode_source(Path(path).read_bytes())
        names = symtable.symtable(source, path, "exec").get_identifiers()
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"transform: {path} is not valid Python: {error}.") from None
    return name in names or bool(re.search(r"import\s*\*|__getattr__|globals\(", source))


def check(subject: str, reference: str, folder: str) -> Findings:
    module, _, function = reference.partition(":")
    if not (spec := _find(module, folder)):
        raise UsageError(f"transform: there is no module {module} in {folder}, nor installed.")
    name = function.partition(".")[0]
    if isinstance(spec.loader, SourceFileLoader) and not _may_define(spec.loader.path, name):
        raise UsageError(f"transform: {spec.origin} does not define {name}.")
    yield Finding(subject, "ok", f"Its transform {reference} is in {spec.origin}.")
