"""Loads a watched program's files with their main loops and `__init__`s rewritten."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

from glisk.runtime.reload import hooks, originals, rewriting


def compile_module(tree: ast.Module, module: ModuleType) -> CodeType:
    give_hooks(module)
    return rewriting.compile_rewritten(tree, str(module.__file__))


def give_hooks(module: ModuleType) -> None:
    vars(module)[rewriting.HOOKS] = hooks


def rewrite_imports() -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if not (spec and type(spec.loader) is SourceFileLoader and originals.is_users(name, spec.loader.path)):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    """It leaves the cache of bytecode alone, which is for runs that are not watched."""

    def exec_module(self, module: ModuleType) -> None:
        text = originals.contents.get(self.path) or self.get_data(self.path)
        exec(compile_module(ast.parse(text, self.path), module), vars(module))
