"""What a parameter or result may be annotated with."""

from __future__ import annotations

import typing
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from glisk.transpiler.errors import KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.values.datatypes import CompoundType, DataType, MatrixType
from glisk.transpiler.frontend.values.kinds import PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix, Vector
from glisk.transpiler.frontend.values.scalars import is_scalar_type
from glisk.transpiler.public import public


@public("glisk")
class Template:
    """The argument is a Python object that the code is compiled for; to a function, a reference."""

    def __init__(self, tensor: object = None, dim: object = None) -> None:
        pass

    def __class_getitem__(cls, hint: object) -> type:
        return cls


@public("glisk.types")
class NDArray:
    """The argument is an ndarray or a NumPy array. `dtype` is the type of an element, and None matches any.

    `NDArray[dtype, ndim]` means the same as `NDArray(dtype, ndim)`, and `ndim` may be written `Literal[2]`.
    """

    def __init__(
        self,
        dtype: DataType | None = None,
        ndim: int | None = None,
        element_dim: int | None = None,
        element_shape: tuple[int, ...] | None = None,
        field_dim: int | None = None,
        needs_grad: bool | None = None,
        boundary: str = "unsafe",
    ) -> None:
        if field_dim is not None:
            raise ValueError("`field_dim` is now called `ndim`")
        if element_dim is not None or element_shape is not None:
            dtype = _element_type(dtype, element_dim, element_shape)
        if boundary not in ("unsafe", "clamp"):
            raise ValueError(f"`boundary` is 'unsafe' or 'clamp', not {boundary!r}")
        if dtype in (Vector, Matrix):
            dtype = MatrixType(None, None, None, ndim=1 if dtype is Vector else 2)
        if not (dtype is None or is_scalar_type(dtype) or isinstance(dtype, CompoundType)):
            raise KernelSyntaxError(f"{dtype!r} is not a type that an ndarray can hold")
        self.dtype = dtype
        self.ndim = ndim
        self.needs_grad = needs_grad
        self.boundary = boundary

    def _objection(self, texture: Any) -> str | None:
        """What it has against an array that is this `ir.Texture`, or none."""
        return None

    def __class_getitem__(cls, parameters: object) -> NDArray:
        return cls(*map(_plain, parameters if isinstance(parameters, tuple) else (parameters,)))

    def __repr__(self) -> str:
        return f"ndarray(dtype={self.dtype}, ndim={self.ndim})"


def _element_type(dtype: DataType | None, rank: int | None, shape: tuple[int, ...] | None) -> DataType | None:
    """The older way to give an ndarray's element: a scalar type, and the element's rank or shape."""
    if isinstance(dtype, CompoundType):
        raise KernelTypeError(f"`dtype` is {dtype}, which has a shape already: leave out `element_dim` and its shape")
    extents = (None,) * (rank or 0) if shape is None else tuple(shape)
    if rank not in (None, len(extents)) or len(extents) > 2:
        raise ValueError(f"an element has 0, 1 or 2 dimensions; not `element_dim={rank}`, `element_shape={shape}`")
    return MatrixType(extents[0], extents[-1], dtype, ndim=len(extents)) if extents else dtype


class TripletList(NDArray):
    """The argument is a `ti.linalg.SparseMatrixBuilder`."""


def _plain(parameter: object) -> PythonValue:
    if typing.get_origin(parameter) == Literal:
        return typing.get_args(parameter)[0]
    return None if parameter is Any else parameter


@dataclass(frozen=True)
class Ref:
    """The argument is a variable of type `target`, which the function may assign to."""

    target: DataType


# What a parameter is declared to be. None stands for any value, passed by copy.
Annotation: TypeAlias = Template | NDArray | Ref | DataType | None
# One type, or a tuple of results. None where the annotation fixes no type.
ResultType: TypeAlias = DataType | tuple["ResultType", ...] | None


def parameter_type(annotation: object) -> Annotation:
    """`float` and `int` stay as they are, as their meaning depends on `init`."""
    if typing.get_origin(annotation) is typing.Annotated:
        return parameter_type(typing.get_args(annotation)[1])
    if annotation is Template or annotation is NDArray:
        return annotation()
    if isinstance(annotation, Template | NDArray | Ref | CompoundType) or is_scalar_type(annotation):
        return annotation
    if annotation is None or annotation is Any or annotation in (Vector, Matrix):
        return None
    if isinstance(annotation, type) and hasattr(annotation, "_annotates"):
        annotated: Annotation = annotation._annotates()
        return annotated
    if getattr(annotation, "_data_oriented", False) is True:
        return Template()
    raise KernelSyntaxError(f"{annotation!r} is not a type that kernels know")


def result_type(annotation: object) -> ResultType:
    if typing.get_origin(annotation) is tuple:
        annotation = typing.get_args(annotation)
    if isinstance(annotation, CompoundType) and annotation.is_pack:
        raise KernelSyntaxError("an argument pack cannot be a result\nUse a struct.")
    if isinstance(annotation, tuple | list):
        return None if ... in annotation else tuple(map(result_type, annotation))
    return annotation if is_scalar_type(annotation) or isinstance(annotation, CompoundType) else None
