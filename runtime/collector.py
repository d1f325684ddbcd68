"""Python's cycle collector, while Glisk compiles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collected_after() -> Iterator[None]:
    """Pause the cycle collector, then collect what was made meanwhile.

    A compile's garbage refers to arrays. Left to age, it would hold their memory long after they are dropped.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        gc.collect(0)
