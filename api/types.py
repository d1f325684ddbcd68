"""Types, for annotations and for making fields and values."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from glisk._paths import stand_for
from glisk.transpiler.frontend.values import annotations as _annotations
from glisk.transpiler.frontend.values.datatypes import CompoundType as CompoundType
from glisk.transpiler.frontend.values.datatypes import DataType, MatrixType, matrix, vector
from glisk.transpiler.frontend.values.kinds import ScalarName
from glisk.transpiler.frontend.values.scalars import scalar_type
from glisk.transpiler.frontend.values.structs import argpack, struct
from glisk.transpiler.language import f16, f32, f64, i8, i16, i32, i64, ref, template, u1, u8, u16, u32, u64

if TYPE_CHECKING:
    from typing import Generic, TypeVarTuple

    _Parameters = TypeVarTuple("_Parameters")

    class NDArray(Any, Generic[*_Parameters]):  # type: ignore[misc]
        """`NDArray[dtype, Literal[ndim]]` annotates an ndarray or a NumPy array; either parameter may be left out."""

else:
    NDArray = _annotations.NDArray

ndarray: Any = _annotations.NDArray

# One assignment each, so that type checkers take them for aliases.
float16 = f16
float32 = f32
float64 = f64
int8 = i8
int16 = i16
int32 = i32
int64 = i64
uint1 = u1
uint8 = u8
uint16 = u16
uint32 = u32
uint64 = u64

stand_for(__name__, "annotations compound_types ndarray_type primitive_types texture_type utils")
NdarrayType, RefType, Template = _annotations.NDArray, _annotations.Ref, _annotations.Template
real_types = [f16, f32, f64, float]
integer_types = [i8, i16, i32, i64, u1, u8, u16, u32, u64, int, bool]
all_types = real_types + integer_types

sparse_matrix_builder: Any = _annotations.TripletList
_TEXTURE_TYPES = {"texture": "TextureType", "rw_texture": "RWTextureType"}
_TEXTURE_TYPES |= {name: name for name in _TEXTURE_TYPES.values()}


def __getattr__(name: str) -> Any:
    if name in _TEXTURE_TYPES:
        return getattr(import_module("glisk.transpiler.frontend.values.textures"), _TEXTURE_TYPES[name])
    if name != "quant":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("glisk.runtime.quant.types")


def is_real(dtype: DataType) -> bool:
    """Whether it is a floating-point type."""
    return not is_tensor(dtype) and scalar_type(dtype).is_float


def is_integral(dtype: DataType) -> bool:
    """Whether it is an integer type, `u1` included."""
    return not is_tensor(dtype) and scalar_type(dtype).is_integer


def is_signed(dtype: ScalarName) -> bool:
    """Whether a scalar type has negative values."""
    return scalar_type(dtype).is_signed


def is_tensor(dtype: object) -> bool:
    """Whether it is a vector or matrix type."""
    return isinstance(dtype, MatrixType)


__all__ = [
    "NDArray", "argpack", "f16", "f32", "f64", "float16", "float32", "float64", "i8", "i16", "i32", "i64", "int8",
    "int16", "int32", "int64", "is_integral", "is_real", "is_signed", "is_tensor", "matrix", "ndarray", "ref",
    "sparse_matrix_builder",
    "struct", "template", "u1", "u8", "u16", "u32", "u64", "uint1", "uint8", "uint16", "uint32", "uint64", "vector",
]  # fmt: skip
