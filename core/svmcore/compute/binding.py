"""Arguments that are bound to a compiled function once.

On every call Numba types each array, wraps it and counts references to it, which for twenty arrays takes
longer than scoring a row. Bound arguments travel as one table of addresses, shapes and numbers.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


def bind(function: Any, operands: tuple[Any, ...], *examples: Any) -> Callable[..., Any]:
    """`function(table, layout, *arguments)` as a function of its last arguments.

    operands: nested tuples of numbers and C-contiguous arrays, which `unpacked(table, layout)` gives back.
        The function must not return them.
    examples: nothing checks the later arguments, so they must have exactly the types of these.
    """
    table = np.array(list(_words(operands)), np.int64)
    signature = numba.typeof(table), types.TypeRef(numba.typeof(operands)), *map(numba.typeof, examples)
    # The layout is all in its type, so its place can hold the operands, and keep them alive.
    return partial(function.compile(signature), table, operands)


def _words(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for member in value:
            yield from _words(member)
    elif isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("only C-contiguous arrays can be bound")
        yield from (value.ctypes.data, *value.shape, *value.strides)
    else:
        yield int(np.float64(value).view(np.int64) if isinstance(value, float) else value)


@intrinsic  # type: ignore[untyped-decorator]
def unpacked(typing: Any, table: Any, layout: Any) -> Any:
    """The reverse of `_words`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, places = context.make_array(table)(context, builder, args[0]).data, count()

        def word() -> Any:
            return builder.load(builder.gep(start, [context.get_constant(types.intp, next(places))]))

        def value(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [value(member) for member in kind])
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder)
                data = builder.inttoptr(word(), array.data.type)
                shape, strides = ([word() for _ in range(kind.ndim)] for _ in range(2))
                populate_array(array, data, shape, strides, kind.dtype.bitwidth // 8, meminfo=None)
                return array._getvalue()
            if kind == types.float64:
                return builder.bitcast(word(), context.get_value_type(kind))
            return context.cast(builder, word(), types.int64, kind)

        return value(layout.instance_type)

    return layout.instance_type(table, layout), emit
