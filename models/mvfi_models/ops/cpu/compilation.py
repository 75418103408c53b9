"""Numba decorators, type aliases for compiled code, and constants that reach a kernel as compile-time literals."""

from functools import cache
from typing import Any

from numba import extending, njit, types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr

# Numba infers the types of compiled code, and mypy cannot model them. These aliases only document them.
type Array = Any  # a C-contiguous NumPy array; uint16 represents bfloat16, which NumPy lacks
type Buffer = Any  # an `Array` or a raw pointer, addressed by a flat offset in elements
type Constants = Any  # `LiteralConstants`, whose attributes are integer literals
type Float32 = Any
type Index = Any  # an `int` or a `numpy.intp`
type Vector = Any  # a SIMD vector of float32 lanes; see `simd.py`

# fastmath is off for two reasons. Its no-NaN assumption would remove the clamps that keep reads in bounds. And Numba
# optimizes a cached function once more than a newly compiled one, so with contraction or reassociation allowed, the
# first run would round differently from later runs.
_OPTIONS = {"error_model": "numpy", "nogil": True}
compile_kernel = njit(parallel=True, cache=True, **_OPTIONS)
compile_helper = njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)
compile_inline = njit(_nrt=False, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


class ConstantsType(types.Dummy):
    """The Numba type of `LiteralConstants`. The values are part of the type, and there is no run-time data."""

    def __init__(self, values: dict[str, int]) -> None:
        self.values = values
        super().__init__(f"Constants({values})")


class LiteralConstants:
    """Named integers. A kernel that takes them is compiled, and cached on disk, once for each set of values."""

    def __init__(self, values: dict[str, int]) -> None:
        self._numba_type_ = ConstantsType(values)


@cache
def get_literal_constants(**values: int) -> LiteralConstants:
    """Return the shared `LiteralConstants` for `values`."""
    return LiteralConstants({name: int(value) for name, value in values.items()})


extending.register_model(ConstantsType)(extending.models.OpaqueModel)
extending.unbox(ConstantsType)(lambda _type, _object, unboxer: extending.NativeValue(unboxer.context.get_dummy_value()))
lower_getattr_generic(ConstantsType)(
    lambda ctx, _builder, constants_type, _value, name: ctx.get_constant(types.intp, constants_type.values[name])
)


@infer_getattr
class _ConstantsAttributes(AttributeTemplate):
    key = ConstantsType

    def generic_resolve(self, constants_type: ConstantsType, name: str) -> types.IntegerLiteral:
        return types.IntegerLiteral(constants_type.values[name])
