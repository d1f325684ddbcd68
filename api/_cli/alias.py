"""Making `import taichi` and its submodules mean Glisk."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import glisk


class _Submodules(MetaPathFinder, Loader):
    """Answers `taichi.x` with the one and only `glisk.x`; the usual finder would load a second copy."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("taichi."):
            return None
        return ModuleSpec(name, self, loader_state=_counterpart(name))

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        _register(module.__name__, module.__spec__.loader_state)


def alias_taichi() -> None:
    sys.meta_path.insert(0, _Submodules())
    sys.modules["taichi"] = glisk


def _counterpart(name: str) -> Any:
    ours = "glisk" + name.removeprefix("taichi")
    try:
        return import_module(ours)
    except ModuleNotFoundError as error:
        if error.name != ours:
            raise
    parent, _, child = name.rpartition(".")
    try:
        return getattr(sys.modules[parent], child)
    except AttributeError:
        raise ModuleNotFoundError(f"Glisk has no counterpart of the module {name!r}", name=name) from None


def _register(name: str, module: Any) -> None:
    sys.modules[name] = module
    if isinstance(module, ModuleType) and not hasattr(module, "__path__"):
        # Python asks no finder about the children of a plain module, such as `taichi.simt.block`.
        for child, value in vars(module).items():
            if isinstance(value, ModuleType | SimpleNamespace | type) and not child.startswith("_"):
                sys.modules[f"{name}.{child}"] = value  # type: ignore[assignment]
