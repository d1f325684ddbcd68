"""Kernels inside torch's own graphs."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from glisk.runtime import stream
from glisk.runtime.autodiff.host_steps import clear
from glisk.runtime.autodiff.mirrors import Mirror
from glisk.runtime.autodiff.numbers import Followed, plain
from glisk.runtime.autodiff.recording import Recording
from glisk.runtime.autodiff.tracks import Arena, Checkpoint
from glisk.runtime.launch.foreign import foreign_arrays, is_tensor
from glisk.transpiler.errors import KernelRuntimeError


def torch_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel, or a function that calls kernels, as a `torch.autograd.Function`.

    It leaves its tensors alone. It returns a new tensor for each that is written, in the order of the arguments, and
    then one for each number or other tensor in the result. What fields hold at the start counts as constant.
    """
    import torch  # type: ignore[import-not-found, unused-ignore]

    class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc, unused-ignore]
        def __torch_function__(self, operation: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
            result, keywords = operation(*arguments, **keywords or {}), keywords or {}
            assert isinstance(stream.differentiator, Recording)
            _check_operation(stream.differentiator, operation.__name__, [*arguments, *keywords.values()], result)
            return result

    class Kernels(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
        @staticmethod
        def forward(context: Any, call_with: Callable[..., Any], *arguments: Any) -> Any:
            context.call = call = _Call(call_with, arguments, context.needs_input_grad[1:], Watch())
            outputs = call.outputs(torch)
            context.mark_non_differentiable(*(each for each in outputs if not each.is_floating_point()))
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        @staticmethod
        @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator, unused-ignore]
        def backward(context: Any, *adjoints: Any) -> Any:
            return None, *context.call.backward(torch, adjoints)

    @functools.wraps(function, updated=())
    def apply(*arguments: Any, **keywords: Any) -> Any:
        count, names = len(arguments), tuple(keywords)

        def call_with(*values: Any) -> Any:
            return function(*values[:count], **dict(zip(names, values[count:], strict=True)))

        return Kernels.apply(call_with, *arguments, *keywords.values())

    return apply


def _check_operation(recording: Recording, name: str, arguments: Sequence[Any], result: Any) -> None:
    """Refuses torch's own work on the tensors that vary, whose result the recording would take for a constant."""
    if recording.is_busy or recording.silence or name.endswith("_like") or name.startswith("new_"):
        return
    is_in_place = name == "__setitem__" or name.endswith("_") and is_tensor(result)
    made = [x for x in _listed(result) if is_tensor(x) and not any(x is each for each in arguments)]
    sources = arguments[1:] if name in ("__setitem__", "copy_", "fill_", "zero_") else arguments
    if is_in_place or any(each.is_floating_point() for each in made):
        varied = {id(x.array.source) for x in recording.mirrors.known.values() if x.storage in recording.derivatives}
        if any(id(each) in varied for source in sources for each in _listed(source)):
            raise KernelRuntimeError(
                f"in a `torch_function`, a derivative cannot follow torch's own `{name.strip('_')}`\n"
                "Do that outside the function, or in a kernel."
            )


def _listed(value: Any) -> Sequence[Any]:
    return () if value is None else value if isinstance(value, tuple | list) else (value,)


class _Call:
    def __init__(
        self, function: Callable[..., Any], arguments: Sequence[Any], wanted: Sequence[bool], watch: Any
    ) -> None:
        self._recording = recording = Recording(uses_twins=False)
        weakref.finalize(self, recording.release)
        self._wanted = wanted
        copies = [each.detach().contiguous().clone() if is_tensor(each) else each for each in arguments]
        self._mirrors = [recording.mirrors.of(foreign_arrays(x)[0]) if is_tensor(x) else None for x in copies]
        for mirror, is_wanted in zip(self._mirrors, wanted, strict=True):
            if mirror and is_wanted:
                recording.vary(mirror.storage)
        recording.open()
        try:
            with watch:
                results = _listed(function(*copies))
        finally:
            recording.close()
        if recording.mirrors.gradients or any(is_tensor(each) and each.requires_grad for each in results):
            raise KernelRuntimeError("a tensor that requires a gradient must be an argument of the `torch_function`")
        for mirror in filter(None, self._mirrors):
            if mirror.array.has_changed(mirror.fingerprint):
                raise KernelRuntimeError("in a `torch_function`, only kernels may change the tensors")
        # Each is a mirror or a number.
        self._outputs: list[Any] = [mirror for mirror in self._mirrors if mirror and mirror.is_written]
        for each in results:
            output = recording.mirrors.of(foreign_arrays(each)[0]) if is_tensor(each) else each
            if not (is_tensor(each) and any(output is other for other in self._outputs)):
                self._outputs.append(output)
        self._sealed = recording.seal() if any(wanted) else None

    def outputs(self, torch: Any) -> list[Any]:
        # Aliases, since torch hangs its graph on what is returned, and that graph holds this call.
        like = next((each.array.source for each in self._mirrors if each and each.array.dtype.kind == "f"), None)
        tensor = torch.tensor if like is None else like.new_tensor
        return [x.array.source.detach() if isinstance(x, Mirror) else tensor(plain(x)) for x in self._outputs]

    def backward(self, torch: Any, adjoints: tuple[Any, ...]) -> tuple[Any, ...]:
        recording, now = self._recording, Checkpoint(Arena())
        recording.reached.clear()
        for derivative in recording.derivatives.values():
            clear(derivative)
        for output, adjoint in zip(self._outputs, adjoints, strict=True):
            if isinstance(output, Followed):
                output.derivative += adjoint.item()
            elif isinstance(output, Mirror) and output.storage in recording.derivatives and adjoint.numel():
                foreign_arrays(adjoint.detach().contiguous())[0].send(recording.derivatives[output.storage])
                recording.reached.add(output.storage)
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
