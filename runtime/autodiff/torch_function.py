"""Kernels inside torch's own graphs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from glisk.runtime.autodiff.host_steps import clear
from glisk.runtime.autodiff.numbers import Followed, plain
from glisk.runtime.autodiff.recording import Recording
from glisk.runtime.autodiff.tracks import Arena, Checkpoint
from glisk.runtime.launch.foreign import foreign_arrays, is_tensor
from glisk.transpiler.errors import KernelRuntimeError


def torch_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel, or a function that calls kernels, as a `torch.autograd.Function`.

    It leaves its tensors alone. It returns a new tensor for each that is written, in the order of the arguments, and
    then one for the result, if there is one. What fields hold at the start counts as constant.
    """
    import torch  # type: ignore[import-not-found, unused-ignore]

    class Kernels(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
        @staticmethod
        def forward(context: Any, *arguments: Any) -> Any:
            context.call = call = _Call(function, arguments, context.needs_input_grad)
            outputs = call.outputs(torch)
            context.mark_non_differentiable(*(each for each in outputs if not each.is_floating_point()))
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        @staticmethod
        @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator, unused-ignore]
        def backward(context: Any, *adjoints: Any) -> Any:
            return context.call.backward(torch, adjoints)

    @functools.wraps(function, updated=())
    def apply(*arguments: Any) -> Any:
        return Kernels.apply(*arguments)

    return apply


class _Call:
    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...], wanted: tuple[bool, ...]) -> None:
        self._recording = recording = Recording(uses_twins=False)
        self._wanted = wanted
        copies = [each.detach().contiguous().clone() if is_tensor(each) else each for each in arguments]
        self._mirrors = [recording.mirrors.of(foreign_arrays(x)[0]) if is_tensor(x) else None for x in copies]
        for mirror, is_wanted in zip(self._mirrors, wanted, strict=True):
            if mirror and is_wanted:
                recording.vary(mirror.storage)
        recording.open()
        try:
            self._result = function(*copies)
        finally:
            recording.close()
        for mirror in filter(None, self._mirrors):
            if mirror.array.has_changed(mirror.fingerprint):
                raise KernelRuntimeError("in a `torch_function`, only kernels may change the tensors")
        self._written = [mirror for mirror in self._mirrors if mirror and mirror.is_written]
        self._sealed = recording.seal() if any(wanted) else None

    def outputs(self, torch: Any) -> list[Any]:
        # Aliases, since torch hangs its graph on what is returned, and that graph holds this call.
        outputs = [mirror.array.source.detach() for mirror in self._written]
        if self._result is not None:
            like = next((each.array.source for each in self._mirrors if each and each.array.dtype.kind == "f"), None)
            outputs.append(torch.tensor(plain(self._result)) if like is None else like.new_tensor(plain(self._result)))
        return outputs

    def backward(self, torch: Any, adjoints: tuple[Any, ...]) -> tuple[Any, ...]:
        recording, now = self._recording, Checkpoint(Arena())
        recording.reached.clear()
        for derivative in recording.derivatives.values():
            clear(derivative)
        for mirror, adjoint in zip(self._written, adjoints, strict=False):
            if mirror.storage in recording.derivatives and adjoint.numel():
                foreign_arrays(adjoint.detach().contiguous())[0].send(recording.derivatives[mirror.storage])
                recording.reached.add(mirror.storage)
        if isinstance(self._result, Followed):
            self._result.derivative = adjoints[-1].item()
        assert self._sealed is not None
        self._sealed.restore(now)
        try:
            recording.unwind()
        finally:
            now.restore()
        gradients = []
        for given, is_wanted in zip(self._mirrors, self._wanted, strict=True):
            gradients.append(torch.empty_like(given.array.source) if given and is_wanted else None)
            if given and is_wanted and given.array.nbytes:
                foreign_arrays(gradients[-1])[0].fetch(recording.derivatives[given.storage])
        return tuple(gradients)
