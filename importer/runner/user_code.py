"""Importing a user's `module:function` from a pipeline's folder.

Many folders may each hold a `hooks.py`, and so may the host application. So a folder becomes a
package with a private name, and the `import` statements in its modules look there first.
"""

import builtins
import hashlib
import importlib
import importlib.util
import operator
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

PREFIX = "_importer_folder_"
_folders: dict[str, str] = {}
"""The folder of each private package."""


def _is_private(name: str, folder: str) -> bool:
    """Whether the folder has this top-level module, and a plain import would not find that one."""
    own = PathFinder.find_spec(name, [folder])
    if own is None:
        return False
    try:
        usual = importlib.util.find_spec(name)
    except ValueError:  # Such as __main__, which has no spec.
        return bool(own.origin)
    if usual is None:
        return True
    if not own.origin:  # A bare directory, which may only hold data.
        return False
    return not usual.origin or Path(usual.origin).resolve() != Path(own.origin).resolve()


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        super().exec_module(module)

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        package, top = self.name.partition(".")[0], name.partition(".")[0]
        if level or top in sys.stdlib_module_names or not _is_private(top, _folders[package]):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{package}.{top}"]


class _Finder:
    """Finds the private packages and their modules, and nothing else."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in _folders:
            root = ModuleSpec(name, None)
            root.submodule_search_locations = [_folders[name]]
            return root
        spec = PathFinder.find_spec(name, path) if name.startswith(PREFIX) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


def _module(name: str, folder: str) -> ModuleType:
    if not _is_private(name.partition(".")[0], folder):
        return importlib.import_module(name)
    package = PREFIX + hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]
    _folders[package] = folder
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    return importlib.import_module(f"{package}.{name}")


@contextmanager
def imported(reference: str, folder: str) -> Iterator[Callable[..., Any]]:
    """The function, from the folder, else from what is installed, else from the current folder.

    Call it inside the block, as it may import more from the current folder.
    """
    module, _, name = reference.partition(":")
    # The trailing separator tells this entry from any that the host application has.
    current = f"{Path.cwd()}{os.sep}"
    sys.path.append(current)
    try:
        yield operator.attrgetter(name)(_module(module, str(Path(folder).resolve())))
    finally:
        with suppress(ValueError):
            sys.path.remove(current)
