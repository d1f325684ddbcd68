"""The user's files as Python imported them. Watched or not, one may be edited before its factories make any kernel."""

from __future__ import annotations

import functools
import os
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from glisk.transpiler.frontend import source

_SITES = (site.getusersitepackages(), *site.getsitepackages())
_INSTALLED = tuple(folder + os.sep for folder in (os.path.dirname(os.__file__), *_SITES))

# By path.
contents: dict[str, bytes] = {}


class _Listener:
    """An import hook that finds nothing, but reads each of the user's files just before Python does."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> None:
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and is_users(name, spec.origin):
            keep(spec.origin)


def keep_all() -> None:
    """Keep the files that have been imported, and from now on those that are."""
    for _, path in user_modules():
        keep(path)
    sys.meta_path.insert(0, _Listener())


def keep(path: str) -> None:
    with suppress(OSError, SyntaxError, UnicodeError):  # for Python to report, if it does import the file
        content = Path(path).read_bytes()
        source.remember(path, decode_lines(content))
        contents[path] = content


def user_modules() -> Iterator[tuple[ModuleType, str]]:
    """Each with its file, after those that it imports."""
    # Python lists modules as they finish loading, except for the main one.
    for name, module in sorted(sys.modules.copy().items(), key=lambda item: item[0] == "__main__"):
        path = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(path, str) and (name == "__main__" or is_users(name, path)):
            yield module, path


def decode_lines(content: bytes) -> source.Lines:
    return tuple(line + "\n" for line in decode_source(content).removesuffix("\n").split("\n"))


def is_users(name: str, path: str) -> bool:
    is_ours = name.partition(".")[0] in ("glisk", "taichi")
    if is_ours or not path.endswith(".py") or path.startswith(_INSTALLED) or f"-packages{os.sep}" in path:
        return False
    script = getattr(sys.modules.get("__main__"), "__file__", None) or "notebook"
    return not path.startswith(_linked_libraries(script))


@functools.cache
def _linked_libraries(script: str) -> tuple[str, ...]:
    """The folders that `.pth` files add. One that belongs to the script's own project is no library."""
    folders = []
    for listing in (listing for folder in _SITES for listing in Path(folder).glob("*.pth")):
        with suppress(OSError):
            lines = listing.read_text(errors="replace").splitlines()
            named = (line.rstrip() for line in lines if line.strip() and not line.startswith(("#", "import ")))
            folders += [Path(os.path.abspath(listing.parent / line)) for line in named]
    projects = {folder: folder.parent if folder.name == "src" else folder for folder in folders}
    home = Path(script).absolute()
    return tuple(f"{folder}{os.sep}" for folder, project in projects.items() if not home.is_relative_to(project))
