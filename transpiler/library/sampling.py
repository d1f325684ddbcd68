"""Random numbers beyond the uniform ones."""

import math
from typing import Any

from glisk.transpiler import language as ti


def randn(dt: Any = None) -> Any:
    """A sample of the standard normal distribution, of float type `dt`."""
    return _box_muller(float if dt is None else dt)


@ti.func
def _box_muller(dt: ti.Template) -> Any:
    radius = ti.sqrt(ti.max(-2 * ti.log(1 - ti.random(dt)), 0))  # 1 - random() is never 0
    return radius * ti.cos(ti.cast(math.tau, dt) * ti.random(dt))
