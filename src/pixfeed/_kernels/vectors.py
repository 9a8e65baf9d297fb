"""Short vectors for kernels, where LLVM would not vectorise a plain loop by itself.

They are LLVM's portable vectors, so every CPU gives the same bits. Arithmetic, bitwise and `<`
operators work lane by lane and keep the vector's type; a scalar operand is converted to it.
Lane counts and other shapes must be constants. `NUMBA_BOUNDSCHECK=1` covers loads and stores.
An index may end with one more number than there are axes: so many elements further in memory,
which spares a multiplication by a stride that the kernel knows.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, registry

_Typed = tuple[Any, Callable[..., Any]] | None  # the result's type and its code; None: no match

_TRIPLE, _CPU, _FEATURES = registry.cpu_target.target_context.codegen().magic_tuple()
HAS_FLOAT16 = "+f16c" in _FEATURES.split(",") or _TRIPLE.startswith(("aarch64", "arm64"))


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@extending.register_model(_Vector)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, models: Any, vector: _Vector) -> None:
        lane = models.lookup(vector.dtype).get_value_type()
        super().__init__(models, vector, ir.VectorType(lane, vector.lanes))


def _intrinsic(define: Callable[..., _Typed]) -> Callable[..., Any]:
    return extending.intrinsic(prefer_literal=True)(define)  # type: ignore[no-any-return]


def _known(*values: Any) -> bool:
    return all(isinstance(value, types.Literal) for value in values)


def _shuffle(builder: Any, first: Any, order: Iterable[int], second: Any = None) -> Any:
    lanes = list(order)
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(first, first if second is None else second, mask)


def _join(builder: Any, parts: list[Any]) -> Any:
    lanes = sum(part.type.count for part in parts)
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [_shuffle(builder, a, range(2 * a.type.count), b) for a, b in pairs]
    return _shuffle(builder, parts[0], range(lanes))


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: _Vector) -> Any:
    if isinstance(kind, _Vector):
        return value
    lane = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(ir.VectorType(lane.type, 1)(None), lane, ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * vector.lanes)


def _address(context: Any, builder: Any, signature: Any, args: Any, lanes: int, run: int) -> Any:
    """Points at `lanes` adjacent elements, `run` steps along the last axis from the index.

    With no lanes nothing is touched, so the place may lie anywhere.
    """
    kind, index_kind = signature.args[:2]
    array = context.make_array(kind)(context, builder, args[0])
    index = [(args[1], index_kind)]
    if isinstance(index_kind, types.BaseTuple):
        index = list(zip(cgutils.unpack_tuple(builder, args[1]), index_kind, strict=True))
    steps = [context.cast(builder, value, its_kind, types.intp) for value, its_kind in index]
    further = steps.pop() if len(steps) > kind.ndim else cgutils.intp_t(0)
    steps[-1] = builder.add(steps[-1], steps[-1].type(run))
    checked = bool(context.enable_boundscheck and lanes)
    first = cgutils.get_item_pointer(context, builder, kind, array, steps, boundscheck=checked)
    first = builder.gep(first, [further])
    if checked:
        low, high = (cgutils.intp_t(0), cgutils.intp_t(0))
        for size, stride in zip(
            cgutils.unpack_tuple(builder, array.shape),
            cgutils.unpack_tuple(builder, array.strides),
            strict=True,
        ):
            reach = builder.mul(builder.sub(size, size.type(1)), stride)
            high = builder.add(high, builder.select(cgutils.is_neg_int(builder, reach), low, reach))
        last = builder.ptrtoint(builder.gep(first, [cgutils.intp_t(lanes - 1)]), cgutils.intp_t)
        end = builder.add(builder.ptrtoint(array.data, cgutils.intp_t), high)
        outside = builder.icmp_unsigned(">", last, end), cgutils.is_neg_int(builder, further)
        with cgutils.if_unlikely(builder, builder.or_(*outside)):
            context.call_conv.return_user_exc(builder, IndexError, ("vector is out of bounds",))
    return builder.bitcast(
        first, ir.VectorType(context.get_data_type(kind.dtype), lanes or 1).as_pointer()
    )


@_intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any, runs: Any) -> _Typed:
    """Joins `runs` runs of `lanes` elements that are adjacent in memory.

    The first run starts at `array[index]`, and each other one a step further on the last axis.
    """
    if not _known(lanes, runs):
        return None
    width, count = lanes.literal_value, runs.literal_value

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = (_address(context, builder, signature, args, width, i) for i in range(count))
        return _join(builder, [builder.load(address, align=1) for address in addresses])

    return _Vector(array.dtype, width * count)(array, index, lanes, runs), code


def _stored(array: Any, index: Any, vector: Any, runs: Any, *flag: Any) -> _Typed:
    if not _known(runs, *flag) or vector.dtype != array.dtype or not array.mutable:
        return None
    width, streamed = vector.lanes // runs.literal_value, flag and flag[0].literal_value
    alignment = math.gcd(width * vector.dtype.bitwidth // 8, 64) if streamed else 1

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for run in range(runs.literal_value):
            part = _shuffle(builder, args[2], range(run * width, (run + 1) * width))
            address = _address(context, builder, signature, args, width, run)
            written = builder.store(part, address, align=alignment)
            if streamed:
                hint = builder.module.add_metadata([cgutils.int32_t(1)])
                written.set_metadata("nontemporal", hint)

    return types.none(array, index, vector, runs, *flag), code


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any, runs: Any) -> _Typed:
    """The reverse of `load`: writes the vector as `runs` equal runs."""
    return _stored(array, index, vector, runs)


@_intrinsic
def stream(_: Any, array: Any, index: Any, vector: Any, runs: Any, streamed: Any) -> _Typed:
    """`store`, but past the CPU's caches if `streamed`. End with `fence`.

    Each run must then start a whole number of runs after an address that is a multiple of 64.
    """
    return _stored(array, index, vector, runs, streamed)


@_intrinsic
def fence(_: Any) -> _Typed:
    """Makes streamed stores visible to other threads."""

    def code(_context: Any, builder: Any, _signature: Any, _args: Any) -> None:
        builder.fence("seq_cst")

    return types.none(), code


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> _Typed:
    """Starts to bring `array[index]` into the CPU's cache. The index may be out of bounds."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(
            _address(context, builder, signature, args, 0, 0), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep, data

    return types.none(array, index), code


@_intrinsic
def shifted(_: Any, array: Any, offset: Any) -> _Typed:
    """A view like `array` that starts `offset` bytes further on. The caller keeps that alive."""

    def code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        view.data = cgutils.pointer_add(builder, view.data, args[1])
        view.meminfo = cgutils.get_null_value(view.meminfo.type)  # so no reference is counted
        return view._getvalue()

    return array(array, types.int64), code


@_intrinsic
def splat(_: Any, value: Any, lanes: Any) -> _Typed:
    """A vector with `value` in every lane."""
    if not _known(lanes):
        return None
    result = _Vector(types.unliteral(value), lanes.literal_value)

    def code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _spread(context, builder, args[0], value, result)

    return result(value, lanes), code


@_intrinsic
def join(_: Any, vectors: Any) -> _Typed:
    """A tuple of vectors of one type, end to end."""

    def code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _join(builder, cgutils.unpack_tuple(builder, args[0]))

    return _Vector(vectors[0].dtype, vectors[0].lanes * len(vectors))(vectors), code


def _reordered(vector: Any, shape: tuple[Any, ...], order: Callable[..., Iterable[int]]) -> _Typed:
    if not _known(*shape):
        return None
    lanes = list(order(*(each.literal_value for each in shape)))

    def code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _shuffle(builder, args[0], lanes)

    return _Vector(vector.dtype, len(lanes))(vector, *shape), code


@_intrinsic
def transpose(_: Any, vector: Any, rows: Any) -> _Typed:
    """`vector.reshape(rows, -1).T.ravel()`."""
    lanes = range(vector.lanes)
    return _reordered(
        vector, (rows,), lambda n: (i % n * (len(lanes) // n) + i // n for i in lanes)
    )


@_intrinsic
def reverse(_: Any, vector: Any, rows: Any) -> _Typed:
    """`vector.reshape(rows, -1)[::-1].ravel()`."""

    def order(count: int) -> Iterable[int]:
        width = vector.lanes // count
        return (row * width + i for row in reversed(range(count)) for i in range(width))

    return _reordered(vector, (rows,), order)


@_intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> _Typed:
    """`vector.astype(dtype)`, given a NumPy scalar type or an array's `.dtype`."""
    source, target = vector.dtype, dtype.dtype
    result = _Vector(target, vector.lanes)

    def code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        wider = target.bitwidth > source.bitwidth
        if isinstance(source, types.Float) and isinstance(target, types.Float):
            cast = builder.fpext if wider else builder.fptrunc
        elif isinstance(source, types.Float):
            cast = builder.fptosi if target.signed else builder.fptoui
        elif isinstance(target, types.Float):
            cast = builder.sitofp if source.signed else builder.uitofp
        else:
            cast = (builder.sext if source.signed else builder.zext) if wider else builder.trunc
        return cast(args[0], context.get_value_type(result))

    return result(vector, dtype), code


@_intrinsic
def float16_bits(_: Any, vector: Any) -> _Typed:
    """`vector.astype(np.float16).view(np.int16)`. It links only where the CPU `HAS_FLOAT16`."""
    result = _Vector(types.int16, vector.lanes)

    def code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        halves = builder.fptrunc(args[0], ir.VectorType(ir.HalfType(), vector.lanes))
        return builder.bitcast(halves, context.get_value_type(result))

    return result(vector), code


@_intrinsic
def bitcast(_: Any, vector: Any, dtype: Any) -> _Typed:
    """`vector.view(dtype)`: the same bits as another type."""
    result = _Vector(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)

    def code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector, dtype), code


@_intrinsic
def where(_: Any, condition: Any, chosen: Any, otherwise: Any) -> _Typed:
    """`np.where` for vectors."""

    def code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return chosen(condition, chosen, otherwise), code


@_intrinsic
def sqrt(_: Any, vector: Any) -> _Typed:
    """Correctly rounded square roots."""

    def code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        name = f"llvm.sqrt.v{vector.lanes}f{vector.dtype.bitwidth}"
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return vector(vector), code


@_intrinsic
def transpose_bytes(_: Any, source: Any, at: Any, out: Any, to: Any, rows: Any) -> _Typed:
    """Copies the tile at `source[at]` to `out[to]`, transposed: 16 `rows` of 32 bytes, or 32 of 16.

    Both are matrices whose rows are adjacent bytes. LLVM does not find these shuffles by itself.
    """
    if not _known(rows) or not source.dtype == out.dtype == types.uint8 or not out.mutable:
        return None
    height, width = rows.literal_value, 512 // rows.literal_value
    # Each vector holds a row of two squares. Zipping rows i and i + 8 four times transposes both.
    zips = [
        [square + half + i + other for square in (0, 16) for i in range(8) for other in (0, 32)]
        for half in (0, 8)
    ]

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def address(operand: int, row: int, lanes: int) -> Any:
            array, index = args[operand : operand + 2]
            top = builder.extract_value(index, 0)
            index = builder.insert_value(index, builder.add(top, top.type(row)), 0)
            kinds = types.none(*signature.args[operand : operand + 2])
            return _address(context, builder, kinds, (array, index), lanes, 0)

        loaded = [builder.load(address(0, row, width), align=1) for row in range(height)]
        vectors = [_join(builder, loaded[row::16]) for row in range(16)]
        for _round in range(4):
            pairs = zip(vectors[:8], vectors[8:], strict=True)
            vectors = [_shuffle(builder, a, order, b) for a, b in pairs for order in zips]
        for row in range(width):
            start = row // 16 * 16
            part = _shuffle(builder, vectors[row % 16], range(start, start + height))
            builder.store(part, address(2, row, height), align=1)

    return types.none(source, at, out, to, rows), code


def _define(operation: Callable[..., Any], floats: str, signed: str, unsigned: str) -> None:
    """Gives vectors an operator, by the names of its LLVM instructions."""
    compares = operation is operator.lt

    def common(left: Any, right: Any) -> _Vector | None:
        vector, other = (left, right) if isinstance(left, _Vector) else (right, left)
        fits = isinstance(vector, _Vector) and (other == vector or isinstance(other, types.Number))
        return vector if fits else None

    def result(left: Any, right: Any) -> _Vector | None:
        vector = common(left, right)
        return _Vector(types.boolean, vector.lanes) if vector and compares else vector

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = common(*signature.args)
        assert vector is not None
        operands = [
            _spread(context, builder, value, kind, vector)
            for value, kind in zip(args, signature.args, strict=True)
        ]
        lane = vector.dtype
        name = floats if isinstance(lane, types.Float) else signed if lane.signed else unsigned
        return getattr(builder, name)(*(["<"] if compares else []), *operands)

    extending.type_callable(operation)(lambda _context: result)
    for kinds in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        extending.lower_builtin(operation, *kinds)(code)


_define(operator.add, "fadd", "add", "add")
_define(operator.sub, "fsub", "sub", "sub")
_define(operator.mul, "fmul", "mul", "mul")
_define(operator.truediv, "fdiv", "", "")
_define(operator.and_, "", "and_", "and_")
_define(operator.or_, "", "or_", "or_")
_define(operator.xor, "", "xor", "xor")
_define(operator.lshift, "", "shl", "shl")
_define(operator.rshift, "", "ashr", "lshr")
_define(operator.lt, "fcmp_ordered", "icmp_signed", "icmp_unsigned")
