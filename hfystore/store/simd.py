"""The vector instructions under the CPU kernel, written as LLVM code for Numba to inline."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16  # query tokens at a time
TILE = 8  # stored tokens at a time

_I8, _I32, _F32 = ir.IntType(8), ir.IntType(32), ir.FloatType()
_INTS, _FLOATS = ir.VectorType(_I32, LANES), ir.VectorType(_F32, LANES)


@intrinsic
def pointer(_context: Any, address: Any) -> Any:
    """An integer address as a pointer, for `numba.carray`."""

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(address), build


@intrinsic
def match_tile(
    _context: Any, levels: Any, factors: Any, query: Any, affine: Any, totals: Any
) -> Any:
    """Fold the cosines of TILE stored tokens and LANES query tokens into running totals.

    levels   [TILE, dim] uint8
    factors  [2, TILE] float32: what gives a token unit length; its gain in the frequency
    query    [dim / 4, LANES, 4] int8
    affine   [2, LANES] float32: cos = (dot - affine[0]) * affine[1] * unit factor
    totals   [2, LANES] float32: the best cosine; the soft term frequency
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        levels, factors, query, affine, totals = (array.data for array in arrays)
        groups = builder.extract_value(arrays[2].shape, 0)
        has_vnni = "+avx512vnni" in context.codegen().magic_tuple()[2]

        def at(base: Any, kind: Any, index: Any) -> Any:
            return builder.gep(builder.bitcast(base, kind.as_pointer()), [index], source_etype=kind)

        def load(base: Any, kind: Any, index: Any) -> Any:
            index = groups.type(index) if isinstance(index, int) else index
            return builder.load(at(base, kind, index), align=1, typ=kind)

        sums = [cgutils.alloca_once_value(builder, _INTS(None)) for _ in range(TILE)]
        with cgutils.for_range(builder, groups) as loop:
            lanes = load(query, _INTS, loop.index)
            for token, total in enumerate(sums):
                index = builder.add(builder.mul(groups, groups.type(token)), loop.index)
                four = _splat(builder, load(levels, _I32, index))
                builder.store(_dot4(builder, builder.load(total), four, lanes, has_vnni), total)

        offset, scale = load(affine, _FLOATS, 0), load(affine, _FLOATS, 1)
        best, frequency = load(totals, _FLOATS, 0), load(totals, _FLOATS, 1)
        for token, total in enumerate(sums):
            unit, gain = (_splat(builder, load(factors, _F32, n)) for n in (token, TILE + token))
            dot = builder.fsub(builder.sitofp(builder.load(total), _FLOATS), offset)
            cosine = builder.fmul(builder.fmul(dot, scale), unit)
            best = _larger(builder, best, cosine)
            power = _larger(builder, cosine, _FLOATS(None))
            for _ in range(2):
                power = builder.fmul(power, power)
            frequency = builder.fadd(frequency, builder.fmul(power, gain))
        for row, value in enumerate((best, frequency)):
            builder.store(value, at(totals, _FLOATS, groups.type(row)), align=1)

    return types.void(levels, factors, query, affine, totals), build


def _splat(builder: Any, scalar: Any) -> Any:
    kind = ir.VectorType(scalar.type, LANES)
    first = builder.insert_element(kind(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _dot4(builder: Any, total: Any, unsigned: Any, signed: Any, has_vnni: bool) -> Any:
    """In each lane, add the dot product of four unsigned and four signed bytes."""
    bytes_, words = ir.VectorType(_I8, 4 * LANES), ir.VectorType(_I32, 2 * LANES)
    if has_vnni:
        kind = ir.FunctionType(_INTS, [_INTS, bytes_, bytes_])
        instruction = cgutils.get_or_insert_function(builder.module, kind, _VNNI)
        operands = [builder.bitcast(operand, bytes_) for operand in (unsigned, signed)]
        return builder.call(instruction, [total, *operands])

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


_VNNI = "llvm.x86.avx512.vpdpbusd.512"
