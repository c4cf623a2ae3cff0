"""Puts off the parts of libraries that a run does not use, because imports are most of a guest's start.

A deferred module is imported as an empty shell, and runs its code when something first asks it for a name.
"""

import importlib.util
import sys
from collections.abc import Mapping, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


def defer(modules: Mapping[str, Sequence[str]]) -> None:
    """Each comes with the functions that others import from it, but need not call. Those wait for their first call."""
    sys.meta_path.insert(0, _Finder(modules))


def skip_front(package: str, homes: Mapping[str, str]) -> None:
    """For a package whose __init__ only gathers names. `homes` has the modules that define the ones in use."""
    spec = PathFinder.find_spec(package)
    if package in sys.modules or not spec or not spec.loader:
        return
    loader = spec.loader
    module = sys.modules[package] = importlib.util.module_from_spec(spec)

    def find(name: str) -> Any:
        if name in homes:
            return getattr(importlib.import_module(homes[name]), name)
        if PathFinder.find_spec(f"{package}.{name}", module.__path__):
            return importlib.import_module(f"{package}.{name}")
        del vars(module)["__getattr__"]
        loader.exec_module(module)
        return getattr(module, name)

    vars(module)["__getattr__"] = find


class _Finder:
    def __init__(self, modules: Mapping[str, Sequence[str]]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._modules else None
        if not spec or not spec.loader:
            return None
        spec.loader = _Shell(spec, spec.loader, self._modules[name])
        return spec


class _Shell(Loader):
    def __init__(self, spec: ModuleSpec, loader: Loader, functions: Sequence[str]) -> None:
        self._spec, self._loader, self._functions = spec, loader, functions

    def exec_module(self, module: ModuleType) -> None:
        names = vars(module)
        names["__loader__"] = self._spec.loader = self._loader
        # Importing a module of a package asks for its path, so hiding that makes the package's own code come first.
        # But `from package import function` asks too, so a package with such functions keeps its path.
        hidden = {}
        if "__path__" in names and not self._functions:
            hidden["__path__"] = names.pop("__path__")

        def load(name: str) -> Any:
            if names.get("__getattr__") is load:
                for key in ("__getattr__", *self._functions):
                    del names[key]
                names.update(hidden)
                self._loader.exec_module(module)
            return getattr(module, name)

        names["__getattr__"] = load
        for function in self._functions:
            names[function] = lambda *args, _name=function, **keys: load(_name)(*args, **keys)
