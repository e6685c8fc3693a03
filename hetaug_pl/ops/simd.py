"""A SIMD vector type for Numba kernels.

LLVM's loop vectorizer keeps a sum over neighbors in memory, and needs more channels than an attention head
has. With these vectors the sum stays in registers. LLVM maps them to the instruction set of the host CPU.
"""

from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

#: The number of elements of a vector.
LANE_COUNT = 16

#: A decorated function receives Numba types, and a kernel calls it with values, without the first argument.
intrinsic: Any = extending.intrinsic

_INT32 = ir.IntType(32)
_FLOAT_FLAGS = ("contract", "reassoc")


class Vector(types.Type):
    """The Numba type of `LANE_COUNT` floats of type `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element_type, LANE_COUNT))


@intrinsic
def make_zeros(_: Any, array: types.Array) -> Any:
    """Return a vector of zeros with the dtype of `array`."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return context.get_value_type(signature.return_type)(None)

    return Vector(array.dtype)(array), emit_code


@intrinsic
def load_vector(_: Any, array: types.Array, index: types.Type) -> Any:
    """Load the elements from `index` on along the last dimension, with zeros past its end."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        zeros = context.get_value_type(signature.return_type)(None)
        pointer, mask = _emit_address(context, builder, signature, arguments)
        operands = pointer, _INT32(1), mask, zeros
        return _emit_call(builder, f"masked.load.{_get_suffix(array.dtype)}.p0", zeros.type, *operands)

    return Vector(array.dtype)(array, index), emit_code


@intrinsic
def store_vector(_: Any, array: types.Array, index: types.Type, vector: Vector) -> Any:
    """Store `vector` from `index` on along the last dimension, up to its end."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointer, mask = _emit_address(context, builder, signature, arguments)
        operands = arguments[2], pointer, _INT32(1), mask
        _emit_call(builder, f"masked.store.{_get_suffix(array.dtype)}.p0", ir.VoidType(), *operands)

    return types.void(array, index, vector), emit_code


@intrinsic
def multiply_add(_: Any, total: Vector, factor: types.Type, vector: Vector) -> Any:
    """Return `total + factor * vector`, where `factor` is a scalar or a vector."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        left = arguments[1] if isinstance(factor, Vector) else _emit_broadcast(builder, arguments[1])
        product = builder.fmul(left, arguments[2], flags=_FLOAT_FLAGS)
        return builder.fadd(arguments[0], product, flags=_FLOAT_FLAGS)

    return total(total, factor, vector), emit_code


@intrinsic
def sum_lanes(_: Any, vector: Vector) -> Any:
    """Return the sum of the elements of `vector`."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        zero, name = arguments[0].type.element(-0.0), f"vector.reduce.fadd.{_get_suffix(vector.dtype)}"
        return _emit_call(builder, name, zero.type, zero, arguments[0], fastmath=_FLOAT_FLAGS)

    return vector.dtype(vector), emit_code


def _emit_address(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """Return the pointer to `array[index]`, and the mask of the lanes within the last dimension."""
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    items = zip(cgutils.unpack_tuple(builder, arguments[1]), index_types, strict=True)
    index = [context.cast(builder, value, value_type, types.intp) for value, value_type in items]
    count = builder.trunc(builder.sub(cgutils.unpack_tuple(builder, array.shape)[-1], index[-1]), _INT32)
    lanes = ir.VectorType(_INT32, LANE_COUNT)(list(range(LANE_COUNT)))
    mask = builder.icmp_signed("<", lanes, _emit_broadcast(builder, count))
    return cgutils.get_item_pointer(context, builder, array_type, array, index), mask


def _emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANE_COUNT)(None), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, LANE_COUNT)(None))


def _emit_call(builder: ir.IRBuilder, name: str, result_type: ir.Type, *operands: Any, **options: Any) -> Any:
    function_type = ir.FunctionType(result_type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}")
    return builder.call(function, operands, **options)


def _get_suffix(dtype: Any) -> str:
    """Return the suffix with which LLVM's intrinsics name a vector of `dtype`."""
    return f"v{LANE_COUNT}f{dtype.bitwidth}"
