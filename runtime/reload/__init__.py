"""Hot reload: apply saved edits to the kernels and constants of a running program."""

from functools import cache

from glisk.runtime.reload.reloader import Reloader


@cache
def watch() -> Reloader:
    """Start watching the program's files, for as long as the process lasts."""
    return Reloader()
