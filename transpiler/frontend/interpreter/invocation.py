"""Calling whatever stands before the brackets: a @ti.func, a type, a built-in, or plain Python."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, MethodType

from glisk.transpiler.errors import KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.function import Function
from glisk.transpiler.frontend.interpreter import holders, intrinsics, native
from glisk.transpiler.frontend.interpreter.frame import Frame
from glisk.transpiler.frontend.interpreter.items import items_of
from glisk.transpiler.frontend.interpreter.variables import new_variable
from glisk.transpiler.frontend.values import printing, stand_ins
from glisk.transpiler.frontend.values.kinds import PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.ir import types

# With `glisk` itself, the homes of the language's own callables, which take places as they are.
_OWN_MODULES = ("glisk.transpiler", "glisk.types", "glisk.lang")
# Built-ins that only look at their arguments, and are called too often to be watched for nothing.
_INSPECTIONS = frozenset(map(id, (len, range, abs, isinstance, super)))


def invoke(frame: Frame, callee: PythonValue, arguments: list[object], keywords: dict[str, object]) -> object:
    function = callee.__func__ if isinstance(callee, MethodType) else callee
    if isinstance(function, Function):
        bound = [callee.__self__] if isinstance(callee, MethodType) else []
        return frame.tracer.call(function, bound + arguments, keywords)
    if isinstance(callee, types.Scalar):
        if len(arguments) != 1 or keywords:
            raise KernelSyntaxError(f"`ti.{callee}(...)` takes one value")
        return intrinsics.typed(callee, arguments[0])
    if id(callee) in intrinsics.BUILTINS and (callee is print or not _runs_users_code(arguments, keywords)):
        arguments = [items_of(frame, each) if isinstance(each, Iterator) else each for each in arguments]
        return intrinsics.BUILTINS[id(callee)](*arguments, **keywords)
    if isinstance(callee, BuiltinMethodType) and isinstance(callee.__self__, str):
        if callee.__name__ == "format" and not frame.in_static:
            return printing.format_braces(callee.__self__, arguments, keywords)
    if not callable(callee):
        raise KernelTypeError(f"a {type(callee).__name__} cannot be called")
    if (callee is isinstance or callee is type) and not frame.in_static:
        return (stand_ins.type_of if callee is type else stand_ins.is_instance)(*arguments, **keywords)
    if id(callee) in _INSPECTIONS or callee is intrinsics.static:
        return callee(*arguments, **keywords)
    module = getattr(callee, "__module__", None) or ""
    fills_constant = function is Matrix.fill and isinstance(getattr(callee, "__self__", None), Matrix)
    if (module.startswith(_OWN_MODULES) or module == "glisk") and not fills_constant:
        result = callee(*arguments, **keywords)
        return frame.tracer.own(result) if isinstance(result, Matrix | Struct | list) else result
    result = native.run(frame, callee, arguments, keywords)
    if type(result) is callee and holders.is_record(result) and id(result) in frame.tracer.objects.origins:
        _make_assignable(frame, result)
    return result


def _runs_users_code(arguments: list[object], keywords: dict[str, object]) -> bool:
    """Whether a built-in would call a `key`, or a method such as `__int__`, on Python's values."""
    has_objects = any(holders.has_methods(each) and not isinstance(each, Iterable) for each in arguments)
    return ("key" in keywords or has_objects) and not holders.has_runtime_values(arguments)


def _make_assignable(frame: Frame, instance: object) -> None:
    """A new object's vectors and structs become variables, like the attributes that this function assigns to."""
    for name, value in holders.contents(instance).items():
        is_wanted = isinstance(value, Struct | Matrix) or name in frame.definition.assigned_attributes
        if is_wanted and not holders.has_runtime_values(value):
            holders.put(instance, name, new_variable(name, value))
