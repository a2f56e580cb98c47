"""A vector of 16 floats for Numba, and the instructions on it that the CPU kernels need.

LLVM maps the vector to whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16  # query tokens at a time
TILE = 8  # stored tokens at a time

_I8, _I32 = ir.IntType(8), ir.IntType(32)
_INTS, _FLOATS = ir.VectorType(_I32, LANES), ir.VectorType(ir.FloatType(), LANES)
_VNNI = "llvm.x86.avx512.vpdpbusd.512"


def kernel(function: Callable[..., Any]) -> Any:
    compiled = njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no folder can be written: compile in each process
        compiled.enable_caching()
    return compiled


class Vector(types.Type):
    pass


_VECTOR = Vector("Vector")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _instruction(result: Any, emit: Callable[..., Any]) -> Any:
    """What an intrinsic returns, for an `emit(builder, *arguments)` that needs no types."""
    return lambda *kinds: (result(*kinds), lambda _c, builder, _s, values: emit(builder, *values))


@intrinsic
def pointer(_context: Any, address: Any) -> Any:
    """An integer address as a pointer, for `numba.carray`."""
    return _instruction(types.voidptr, lambda b, at: b.inttoptr(at, cgutils.voidptr_t))(address)


@intrinsic
def prefetch(_context: Any, address: Any) -> Any:
    """Start to load a cache line. Any address is allowed."""

    def emit(builder: Any, at: Any) -> None:
        arguments = [builder.inttoptr(at, cgutils.voidptr_t), _I32(0), _I32(3), _I32(1)]
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), arguments)

    return _instruction(types.void, emit)(address)


@intrinsic
def splat(_context: Any, _number: Any) -> Any:
    return _instruction(_VECTOR, _splat)(types.float32)


@intrinsic
def larger(_context: Any, left: Any, right: Any) -> Any:
    return _instruction(_VECTOR, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))(
        left, right
    )


@intrinsic
def any_above(_context: Any, left: Any, right: Any) -> Any:
    def emit(builder: Any, x: Any, y: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", x, y), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return _instruction(types.boolean, emit)(left, right)


@intrinsic
def load(_context: Any, array: Any, _number: Any) -> Any:
    """The nth vector of a contiguous float32 array."""

    def build(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return _load(builder, data, _FLOATS, values[1])

    return _VECTOR(array, types.int64), build


@intrinsic
def store(_context: Any, array: Any, _number: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        builder.store(values[2], _item(builder, data, _FLOATS, values[1]), align=1)

    return types.void(array, types.int64, vector), build


@intrinsic
def dot_tile(
    _context: Any, _address: Any, _stride: Any, _last: Any, query: Any, _lanes: Any
) -> Any:
    """Dot products of TILE rows of unsigned bytes with one set of a query's lanes.

    The rows lie `stride` bytes apart from `address`; those after row `last` repeat it.
    `query` is int8, [sets, dim / 4, LANES, 4]. Returns a tuple of TILE vectors.
    """
    result = types.UniTuple(_VECTOR, TILE)

    def build(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        address, stride, last, array, lanes = values
        array = context.make_array(query)(context, builder, array)
        groups = builder.extract_value(array.shape, 1)
        has_vnni = "+avx512vnni" in context.codegen().magic_tuple()[2]
        rows = []
        for n in map(last.type, range(TILE)):
            row = builder.select(builder.icmp_signed("<", n, last), n, last)
            at = builder.add(address, builder.mul(row, stride))
            rows.append(builder.inttoptr(at, cgutils.voidptr_t))
        sums = [cgutils.alloca_once_value(builder, _INTS(None)) for _ in rows]
        with cgutils.for_range(builder, groups) as loop:
            group = builder.add(builder.mul(lanes, groups), loop.index)
            signed = _load(builder, array.data, _INTS, group)
            for row, total in zip(rows, sums, strict=True):
                four = _splat(builder, _load(builder, row, _I32, loop.index))
                builder.store(_dot4(builder, builder.load(total), four, signed, has_vnni), total)
        dots = [builder.sitofp(builder.load(total), _FLOATS) for total in sums]
        return context.make_tuple(builder, result, dots)

    return result(types.int64, types.int64, types.int64, query, types.int64), build


def _define(operation: Callable[..., Any], name: str) -> None:
    @intrinsic
    def apply(_context: Any, left: Any, right: Any) -> Any:
        return _instruction(_VECTOR, lambda b, x, y: getattr(b, name)(x, y))(left, right)

    @overload(operation)
    def choose(left, right):  # type: ignore[no-untyped-def]
        return (lambda left, right: apply(left, right)) if left == right == _VECTOR else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _item(builder: Any, base: Any, kind: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(base, kind.as_pointer()), [index], source_etype=kind)


def _load(builder: Any, base: Any, kind: Any, index: Any) -> Any:
    return builder.load(_item(builder, base, kind, index), align=1, typ=kind)


def _call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _splat(builder: Any, scalar: Any) -> Any:
    kind = ir.VectorType(scalar.type, LANES)
    first = builder.insert_element(kind(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _dot4(builder: Any, total: Any, unsigned: Any, signed: Any, has_vnni: bool) -> Any:
    """In each lane, add the dot product of four unsigned and four signed bytes."""
    bytes_, words = ir.VectorType(_I8, 4 * LANES), ir.VectorType(_I32, 2 * LANES)
    if has_vnni:
        operands = [builder.bitcast(operand, bytes_) for operand in (unsigned, signed)]
        return _call(builder, _VNNI, _INTS, [total, *operands])

    # Elsewhere: pairs of 16-bit products, a pattern that LLVM maps to one multiply-add.
    shorts = ir.VectorType(ir.IntType(16), 2 * LANES)
    left, right, eight = (
        builder.bitcast(unsigned, shorts),
        builder.bitcast(signed, shorts),
        shorts(8),
    )
    low = builder.and_(left, shorts(255)), builder.ashr(builder.shl(right, eight), eight)
    high = builder.lshr(left, eight), builder.ashr(right, eight)
    for pair in (low, high):
        products = builder.mul(*(builder.sext(half, words) for half in pair))
        even, odd = (
            builder.shuffle_vector(products, products, _INTS(list(range(first, 2 * LANES, 2))))
            for first in (0, 1)
        )
        total = builder.add(total, builder.add(even, odd))
    return total
