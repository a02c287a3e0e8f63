"""SIMD intrinsics that make numba keep short vectors of floats in registers.

Without them, numba would accumulate its sums in memory.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

FLOAT, INTEGER = ir.FloatType(), ir.IntType(32)
# A vector is a whole number of these pieces, which LLVM maps to whatever registers the CPU has.
PIECE = ir.VectorType(FLOAT, 16)
FLAGS, INTEGERS = (ir.VectorType(kind, PIECE.count) for kind in (ir.IntType(1), INTEGER))
ANY_ORDER = ("contract", "reassoc", "nsz")
intrinsic: Any = extending.intrinsic  # callers leave out the first argument


class Lanes(types.Type):
    """The numba type of a vector of `count` float32 values, where `count` is a multiple of 16."""

    def __init__(self, count: int) -> None:
        self.pieces = count // PIECE.count
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(PIECE, lanes.pieces))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, start: Any, count: Any) -> Any:
    """Load `array[start : start + count]` from contiguous floats, with no bounds check. `count` must be a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes = Lanes(count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _addresses(context, builder, array, *arguments[:2])
        return cgutils.pack_array(builder, [builder.load(address(at), align=4) for at in range(lanes.pieces)])

    return lanes(array, types.intp, count), emit


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Write the vector `lanes` into contiguous floats from index `start`, with no bounds check."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _addresses(context, builder, array, *arguments[:2])
        for at, piece in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            builder.store(piece, address(at), align=4)

    return types.none(array, types.intp, lanes), emit


@intrinsic(prefer_literal=True)
def load_first(_: Any, array: Any, start: Any, first: Any, count: Any) -> Any:
    """Do `load` for only the `first` few of its lanes. The others are 0, and their memory is not touched."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes = Lanes(count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _addresses(context, builder, array, *arguments[:2])
        kind = ir.FunctionType(PIECE, [PIECE.as_pointer(), INTEGER, FLAGS, PIECE])
        masked = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.load.v{PIECE.count}f32.p0")
        given = (
            [address(at), INTEGER(4), _below(builder, arguments[2], at), PIECE(None)] for at in range(lanes.pieces)
        )
        return cgutils.pack_array(builder, [builder.call(masked, each) for each in given])

    return lanes(array, types.intp, types.intp, count), emit


@intrinsic
def store_first(_: Any, array: Any, start: Any, first: Any, lanes: Any) -> Any:
    """Do `store` for only the `first` few of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _addresses(context, builder, array, *arguments[:2])
        kind = ir.FunctionType(ir.VoidType(), [PIECE, PIECE.as_pointer(), INTEGER, FLAGS])
        masked = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.store.v{PIECE.count}f32.p0")
        pieces = list(enumerate(cgutils.unpack_tuple(builder, arguments[3])))
        with builder.if_else(builder.icmp_signed("<", arguments[2], arguments[2].type(len(pieces) * PIECE.count))) as (
            part,
            whole,
        ):
            with part:
                for at, piece in pieces:
                    builder.call(masked, [piece, address(at), INTEGER(4), _below(builder, arguments[2], at)])
            with whole:  # before AVX-512, a masked store is slow on AMD's CPUs
                for at, piece in pieces:
                    builder.store(piece, address(at), align=4)

    return types.none(array, types.intp, types.intp, lanes), emit


@intrinsic
def add_scaled(_: Any, total: Any, scale: Any, lanes: Any) -> Any:
    """Return `total + scale * lanes`, for two vectors and a scalar `scale`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        totals, pieces = (cgutils.unpack_tuple(builder, run) for run in arguments[::2])
        scales = _in_every_lane(builder, arguments[1])
        products = [builder.fmul(scales, piece, flags=ANY_ORDER) for piece in pieces]
        return cgutils.pack_array(builder, list(map(partial(builder.fadd, flags=ANY_ORDER), totals, products)))

    return total(total, types.float32, lanes), emit


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        products = map(
            partial(builder.fmul, flags=ANY_ORDER), *(cgutils.unpack_tuple(builder, run) for run in arguments)
        )
        piece = reduce(partial(builder.fadd, flags=ANY_ORDER), products)
        kind = ir.FunctionType(FLOAT, [FLOAT, PIECE])
        add_up = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{PIECE.count}f32")
        return builder.call(add_up, [FLOAT(0), piece], fastmath=ANY_ORDER)

    return types.float32(left, right), emit


def _in_every_lane(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, PIECE.count)(None), value, INTEGER(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def _below(builder: Any, count: Any, piece: int) -> Any:
    """Return which lanes of a vector's piece are among the vector's first `count`."""
    numbers = INTEGERS([piece * PIECE.count + lane for lane in range(PIECE.count)])
    return builder.icmp_signed("<", numbers, _in_every_lane(builder, builder.trunc(count, INTEGER)))


def _addresses(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Callable[[int], Any]:
    data = context.make_array(kind)(context, builder, array).data
    first = builder.bitcast(builder.gep(data, [start]), PIECE.as_pointer())
    return lambda piece: builder.gep(first, [INTEGER(piece)])
