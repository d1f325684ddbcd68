"""`grad_check`: running a tape again with its inputs nudged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.autodiff.timeline import Timeline
from glisk.runtime.autodiff.tracks import Arena, Checkpoint
from glisk.transpiler.errors import KernelAssertionError, KernelRuntimeError

# A step that suits one program is too large, or lost in rounding, in another. One that agrees is enough.
_STEPS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
_TOLERANCES = {32: 1e-2, 64: 1e-5}


def check_gradients(timeline: Timeline, loss: Any, arrays: Sequence[Any], before: Sequence[NDArray[Any]]) -> None:
    """Compare what each gradient has gained, along a random direction, with the change in the loss."""
    if not hasattr(loss, "to_numpy"):
        raise KernelRuntimeError("`grad_check` needs a loss that is a field or an ndarray")
    random, final, ends = np.random.default_rng(0), Checkpoint(Arena()), [array.to_numpy() for array in arrays]

    def loss_at(array: Any, start: NDArray[Any], values: NDArray[Any]) -> float:
        array.from_numpy(values)
        timeline.repeat()
        value: float = loss.to_numpy().item()
        timeline.rewind(final)
        array.from_numpy(start)
        return value

    timeline.rewind(final)
    try:
        for number, (array, old) in enumerate(zip(arrays, before, strict=True)):
            start = array.to_numpy()
            direction = random.standard_normal(start.shape)
            claimed = float(np.sum((array.grad.to_numpy() - old) * direction))
            slopes = []
            for step in _STEPS:
                above, below = (loss_at(array, start, start + sign * step * direction) for sign in (1, -1))
                slopes.append((above - below) / (2 * step))
                noise = 4 * np.finfo(start.dtype).eps * abs(above) / _STEPS[0]
                if abs(slopes[-1] - claimed) <= _TOLERANCES.get(array.dtype.bits, 0.1) * abs(claimed) + noise:
                    break
            else:
                nearest = min(slopes, key=lambda slope: abs(slope - claimed))
                raise KernelAssertionError(
                    f"the gradient of `grad_check[{number}]` is wrong: along a random direction it gives a slope of "
                    f"{claimed:.6g}, and finite differences give {nearest:.6g}"
                )
    finally:
        final.restore()
        for array, end in zip(arrays, ends, strict=True):
            array.from_numpy(end)
