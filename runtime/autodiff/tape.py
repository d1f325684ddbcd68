"""`ti.ad.Tape`, and the decorators that change what it records."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, Self

from glisk.runtime import session, stream
from glisk.runtime.arrays import twins
from glisk.runtime.arrays.fields import Field, NumericField
from glisk.runtime.arrays.ndarrays import Ndarray
from glisk.runtime.autodiff.differences import check_gradients
from glisk.runtime.autodiff.following import Following, require_none_open
from glisk.runtime.autodiff.host_steps import clear
from glisk.runtime.autodiff.recording import Recording
from glisk.runtime.launch.foreign import gradient_of, is_tensor
from glisk.transpiler.errors import KernelRuntimeError, refuse
from glisk.transpiler.public import public


def clear_all_gradients() -> None:
    """Set the `grad` of every field and ndarray to zero."""
    for twin in twins.twins("grad").values():
        clear(twin.storage)


@public("glisk.ad")
class Tape:
    """Sets `loss` to zero, follows the kernels that the block calls, and then adds d loss / d x to each `x.grad`.

    `validation` raises where a kernel overwrites what a gradient needs, which only Taichi forbids.
    `grad_check` lists arrays whose gradients are to be compared with finite differences.
    """

    def __init__(
        self,
        loss: Any = None,
        clear_gradients: bool = True,
        validation: bool = False,
        grad_check: Sequence[Any] | None = None,
    ) -> None:
        self.loss, self.clear_gradients, self.eval_on_exit = loss, clear_gradients, loss is not None
        self.entered = self.gradient_evaluated = False
        self.validation = validation and session.current().options.debug
        if validation and not self.validation:
            warnings.warn("`validation` only checks under `ti.init(debug=True)`", stacklevel=2)
        self._checked = list(grad_check or ())

    def __enter__(self) -> Self:
        if self.entered:
            raise KernelRuntimeError("a tape can be entered only once: make another")
        require_none_open()
        if self.loss is not None:
            _check_loss(self.loss)
            self.loss.detach().zero_() if is_tensor(self.loss) else self.loss.fill(0)
        if self.clear_gradients:
            clear_all_gradients()
        self._recording = Recording(validates=self.validation, is_repeatable=bool(self._checked))
        self._release = weakref.finalize(self, self._recording.release)
        self._recording.open()
        self.entered = True
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        self._recording.close()
        if kind is None and self.eval_on_exit:
            self.grad()
        elif kind is not None:
            self._release()

    def insert(self, func: Any, args: Sequence[Any]) -> None:
        """Call `func.grad(*args)` at this point on the way back. `func` itself is not called."""
        if not (self.entered and self._release.alive and self._recording.is_open):
            raise KernelRuntimeError("`insert` adds to a tape inside its block")
        if not callable(gradient := getattr(func, "grad", None)):
            raise KernelRuntimeError(f"`insert` takes a kernel, or a function that has been given a `grad`: not {func}")
        self._recording.insert(gradient, tuple(args))

    def grad(self) -> None:
        """Go back through the calls. Leaving the block does that, unless there is no `loss`."""
        if not (self.entered and self._release.alive) or self._recording.is_open:
            raise KernelRuntimeError("a tape gives its gradients once, after its block has ended")
        recording, self.gradient_evaluated = self._recording, True
        try:
            recording.note_constants()
            if self.loss is not None:
                if not self.clear_gradients:
                    recording.clear_leftovers()
                gradient_of(self.loss).fill_(1) if is_tensor(self.loss) else self.loss.grad.fill(1)
            before = [array.grad.to_numpy() for array in self._checked]
            recording.mirrors.send_gradients()
            recording.unwind()
            recording.mirrors.fetch_gradients()
            if self._checked:
                check_gradients(recording.timeline, self.loss, self._checked, before)
        finally:
            self._release()


def _check_loss(loss: Any) -> None:
    if is_tensor(loss):
        is_single, has_grad = loss.numel() == 1, loss.requires_grad
    elif isinstance(loss, NumericField | Ndarray):
        loss._contents.storage.check_alive()
        is_single = not loss.element_shape and (set(loss.shape) <= {1} if isinstance(loss, Ndarray) else not loss.shape)
        has_grad = loss.dtype.is_float and loss._contents.storage in twins.twins("grad")
    else:
        raise KernelRuntimeError(f"a tape's loss is a field, an ndarray or a tensor, not a {type(loss).__name__}")
    if not is_single:
        advice = "a 0-D field, of shape ()" if isinstance(loss, Field) else "an array with only one element"
        raise KernelRuntimeError(f"a tape's loss is one number, so it must be {advice}")
    if not has_grad:
        raise KernelRuntimeError("the loss has no gradient: make it with `needs_grad=True`, or `requires_grad=True`")


def _silenced(function: Callable[..., Any], is_custom: bool) -> Any:
    @functools.wraps(function, updated=())
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        following = stream.differentiator
        if not isinstance(following, Following) or is_custom and not isinstance(following, Recording):
            return function(*arguments, **keywords)
        if following.silence:
            return function(*arguments, **keywords)
        custom = vars(wrapper)["grad"]
        if is_custom and custom is None:
            raise KernelRuntimeError(f"`{wrapper.__name__}` has no gradient: give it one with `@ti.ad.grad_for`")
        if is_custom and not following.uses_twins:
            refuse("`grad_replaced` inside `torch_function`")
        following.silence = "custom" if is_custom else "constant"
        try:
            result = function(*arguments, **keywords)
        finally:
            following.silence = ""
        if is_custom and isinstance(following, Recording):
            following.on_the_way_back(lambda: following.run_custom(custom, arguments, keywords))
        return result

    vars(wrapper).update(grad=None if is_custom else lambda *_, **__: None, is_replaced=is_custom)
    return wrapper


def grad_replaced(function: Callable[..., Any]) -> Any:
    """A tape goes back through calls of this function by calling the one that `grad_for` gives it."""
    return _silenced(function, is_custom=True)


def no_grad(function: Callable[..., Any]) -> Any:
    """The kernels that this function calls have no derivatives."""
    return _silenced(function, is_custom=False)


def grad_for(primal: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates the gradient of a function that is `grad_replaced`. It takes the same arguments."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        name = getattr(primal, "__name__", primal)
        if not getattr(primal, "is_replaced", False):
            raise KernelRuntimeError(f"`{name}` must be decorated with `@ti.ad.grad_replaced` to be given a gradient")
        primal.grad = function
        return function

    return register
