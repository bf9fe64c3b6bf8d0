"""Numba intrinsics for SIMD vectors of float32.

Numba's auto-vectoriser does not keep an accumulator in registers across an outer loop, which is a projector's main
operation. These intrinsics emit vector instructions explicitly, and LLVM lowers them for any processor. None of them
checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

VECTOR_WIDTH = 32

_IR_INT = ir.IntType(32)
_IR_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
_IR_INDEX_VECTOR = ir.VectorType(_IR_INT, VECTOR_WIDTH)
_IR_ZERO_VECTOR = ir.Constant(_IR_VECTOR, None)


class _VectorType(types.Type):
    pass


_VECTOR_TYPE = _VectorType("Float32Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, model_manager: Any, value_type: Any) -> None:
        super().__init__(model_manager, value_type, _IR_VECTOR)


def _create_lane_indices(start: int) -> Any:
    return ir.Constant(_IR_INDEX_VECTOR, list(range(start, start + VECTOR_WIDTH)))


def _broadcast_scalar(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.Constant(ir.VectorType(value.type, VECTOR_WIDTH), None), value, _IR_INT(0))
    return builder.shuffle_vector(vector, vector, ir.Constant(_IR_INDEX_VECTOR, None))


def _call_intrinsic(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    value_type = ir.FunctionType(result_type, [value.type for value in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), arguments)


def _compute_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _IR_VECTOR.as_pointer())


def _create_lane_mask(builder: Any, lane_count: Any) -> Any:
    return builder.icmp_signed(
        "<", _create_lane_indices(0), _broadcast_scalar(builder, builder.trunc(lane_count, _IR_INT))
    )


@intrinsic
def create_zero_vector(typing_context: Any) -> Any:
    return _VECTOR_TYPE(), lambda *_: _IR_ZERO_VECTOR


@intrinsic
def load_vector(typing_context: Any, array: Any, start: Any) -> Any:
    """Return `array.flat[start : start + VECTOR_WIDTH]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_compute_address(context, builder, signature, arguments), align=4)

    return _VECTOR_TYPE(array, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, array: Any, start: Any, vector: Any) -> Any:
    """Assign `array.flat[start : start + VECTOR_WIDTH] = vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _compute_address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _VECTOR_TYPE), generate_code


@intrinsic
def load_masked_vector(typing_context: Any, array: Any, start: Any, lane_count: Any) -> Any:
    """Load the first `lane_count` lanes. The other lanes are zero, and their memory is not accessed."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask = (
            _compute_address(context, builder, signature, arguments),
            _create_lane_mask(builder, arguments[2]),
        )
        return _call_intrinsic(
            builder, f"llvm.masked.load.v{VECTOR_WIDTH}f32.p0", _IR_VECTOR, address, _IR_INT(4), mask, _IR_ZERO_VECTOR
        )

    return _VECTOR_TYPE(array, types.intp, types.intp), generate_code


@intrinsic
def store_masked_vector(typing_context: Any, array: Any, start: Any, lane_count: Any, vector: Any) -> Any:
    """Store the first `lane_count` lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, mask = (
            _compute_address(context, builder, signature, arguments),
            _create_lane_mask(builder, arguments[2]),
        )
        _call_intrinsic(
            builder, f"llvm.masked.store.v{VECTOR_WIDTH}f32.p0", ir.VoidType(), arguments[3], address, _IR_INT(4), mask
        )

    return types.void(array, types.intp, types.intp, _VECTOR_TYPE), generate_code


@intrinsic
def add_scaled_vector(typing_context: Any, accumulator: Any, weight: Any, vector: Any) -> Any:
    """Return `accumulator + weight * vector`, for a scalar `weight`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        weights = _broadcast_scalar(builder, arguments[1])
        return _call_intrinsic(
            builder, f"llvm.fmuladd.v{VECTOR_WIDTH}f32", _IR_VECTOR, weights, arguments[2], arguments[0]
        )

    return _VECTOR_TYPE(_VECTOR_TYPE, types.float32, _VECTOR_TYPE), generate_code


def _select_window(start: int) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.shuffle_vector(arguments[0], arguments[1], _create_lane_indices(start))

    return _VECTOR_TYPE(_VECTOR_TYPE, _VECTOR_TYPE), generate_code


@intrinsic
def shift_lanes_left(typing_context: Any, vector: Any, next_vector: Any) -> Any:
    """Return `vector[1:]`, followed by `next_vector[0]`."""
    return _select_window(1)


@intrinsic
def shift_lanes_right(typing_context: Any, previous_vector: Any, vector: Any) -> Any:
    """Return `previous_vector[-1]`, followed by `vector[:-1]`."""
    return _select_window(VECTOR_WIDTH - 1)
