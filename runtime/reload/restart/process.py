"""Clearing a stopped run out of the process."""

from __future__ import annotations

import atexit
import gc
import importlib
import logging
import os
import sys
from contextlib import suppress
from importlib.util import cache_from_source
from types import ModuleType

from glisk.runtime import session
from glisk.runtime.reload import originals


def program_modules() -> dict[str, ModuleType]:
    """The main one first. `multiprocessing` lists an earlier main module under a second name, which is left out."""
    modules = [module for module, _ in originals.user_modules() if sys.modules.get(module.__name__) is module]
    return {module.__name__: module for module in reversed(modules)}


class Process:
    """The process as it is before the program first runs."""

    def __init__(self) -> None:
        self._folder, self._search_path = os.getcwd(), list(sys.path)
        self._modules = set(sys.modules) - {"__main__"}

    def rewind(self) -> None:
        """Drop the program's modules and arrays, and what it registered, which the next run will register anew."""
        modules = program_modules()
        for name in modules.keys() - self._modules:
            sys.modules.pop(name, None)
            # Python trusts its bytecode after an edit within the same second that keeps the file's size.
            with suppress(OSError):
                os.remove(cache_from_source(str(modules[name].__file__)))
        importlib.invalidate_caches()
        atexit.unregister(_DefinedIn(set(modules)))  # type: ignore[arg-type]
        for logger in (logging.root, *logging.root.manager.loggerDict.values()):
            if isinstance(logger, logging.Logger) and (logger is logging.root or logger.name in modules):
                for handler in list(logger.handlers):
                    logger.removeHandler(handler)
                    handler.close()
        os.chdir(self._folder)
        sys.path[:] = self._search_path
        session.end()
        gc.collect()


class _DefinedIn:
    """Equal to every function of these modules: comparing is the only way to find what `atexit` holds."""

    def __init__(self, modules: set[str]) -> None:
        self._modules = modules

    def __eq__(self, function: object) -> bool:
        return getattr(function, "__module__", None) in self._modules
