"""Names for the kinds of value that a kernel's code handles.

Those made of Python's and NumPy's types are here. The others stand beside the classes that they are made of:

    tensors.Quantity, Subscript             a scalar, vector or matrix; what indexes one, or an array
    datatypes.DataType                      a scalar, vector, matrix or struct type
    annotations.Annotation, ResultType      what a parameter or a result is declared to be
    structs.Assignable                      a variable, an array's element, or a struct of those

An expression of a kernel can give any Python object, so the interpreter holds an `object` until it has looked.
Users' operands are `object`s too, and are checked when they arrive: mypy infers no more for `[[1, 2.0], [3, 4]]`.
"""

from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from glisk.transpiler.ir.types import Scalar

Number: TypeAlias = int | float | np.number[Any] | np.bool_
HostArray: TypeAlias = np.ndarray[Any, Any]
# What is known without a device, and NumPy can compute with.
HostValue: TypeAlias = Number | HostArray

Shape: TypeAlias = tuple[int, ...]
# A shape as users may give it.
Extents: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
# `ti.f32`, `float`, `int`, `bool`, or a NumPy dtype.
ScalarName: TypeAlias = Scalar | type | np.dtype[Any]

# The two kinds that a checker cannot follow.
# A result that users compute with. Whether it is a number or a tensor, and known now or at run time, depends on the
# operands' shapes and on the scope; to a user's checker it must pass for a `float` as well as for a vector.
Computed: TypeAlias = Any
# A user's object that is called, indexed or iterated just as Python would, failing as it would.
PythonValue: TypeAlias = Any
