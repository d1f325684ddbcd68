"""Pickles written by Glisk 0.1.0 name its internal modules. This puts today's objects under those names."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from glisk.runtime.arrays import fields, ndarrays, numeric, shapes, trees
from glisk.runtime.launch import arguments, kernel
from glisk.transpiler import errors, target
from glisk.transpiler.frontend.values import annotations, arithmetic, expr, matrix, scalars, structs
from glisk.transpiler.ir import types


def _kept(module: ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _in_interpreter(module: str, kept: str) -> dict[str, Any]:
    """That loads only when it is needed."""

    def find(name: str) -> Any:
        if name != kept:
            raise AttributeError(name)
        return getattr(import_module(f"glisk.transpiler.frontend.interpreter.{module}"), name)

    return {"__getattr__": find}


_RELEASED = {
    "_left_out": _kept(errors, "NotSupported"),
    "runtime.arguments": _kept(arguments, "ArgumentError"),
    "runtime.arrays": _kept(numeric, "Layout") | _kept(shapes, "HostIndexError ShapeError"),
    "runtime.fields": _kept(fields, "Field MatrixField ScalarField StructField") | {"create_field": fields.field},
    "runtime.kernel": _kept(kernel, "CallError"),
    "runtime.ndarrays": _kept(ndarrays, "MatrixNdarray Ndarray ScalarNdarray VectorNdarray")
    | {"create_ndarray": ndarrays.ndarray},
    "runtime.snodes": _kept(trees, "Axis"),
    "transpiler.capabilities": _kept(target, "Capabilities"),
    "transpiler.frontend.annotations": _kept(annotations, "NDArray Ref Template"),
    "transpiler.frontend.arithmetic": _kept(arithmetic, "NegativeExponent"),
    "transpiler.frontend.calls": _in_interpreter("calls", "ArgumentMismatch"),
    "transpiler.frontend.conditionals": _in_interpreter("conditionals", "TensorCondition"),
    "transpiler.frontend.datatypes": _kept(matrix, "MatrixType"),
    "transpiler.frontend.expr": _kept(expr, "NegativeIndex"),
    "transpiler.frontend.loops": _in_interpreter("loops", "NestedArrayLoop"),
    "transpiler.frontend.matrix": _kept(matrix, "IndexCountError Matrix Vector _from_array"),
    "transpiler.frontend.scalars": _kept(scalars, "InvalidType"),
    "transpiler.frontend.structs": _kept(structs, "ArgPack ArgPackType InvalidMember MemberMismatch Struct StructType"),
    "transpiler.types": _kept(types, "tensor") | types.SCALARS,
}


def install() -> None:
    """`pickle` imports `glisk` on its way to any of these modules, and then finds the module already there."""
    for path, contents in _RELEASED.items():
        name = f"glisk.{path}"
        vars(sys.modules.setdefault(name, ModuleType(name))).update(contents)
