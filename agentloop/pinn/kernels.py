"""The two compiled kernels, each for any shape: a pointwise formula, and a matrix product."""

import itertools
from functools import cache
from typing import NamedTuple

import sympy

from agentloop.pinn.assembly import Assembly, Kernel, Registers, Value
from agentloop.pinn.elementary import assemble
from agentloop.pinn.formula import Formula

DEPTH = 256
"""How many rows of the right factor a product keeps at hand."""
_AHEAD = 128


@cache
def pointwise_kernel(formula: Formula, itemsize: int, registers: Registers) -> Kernel:
    """Its arguments: the size of a plane, then the address of each plane or number, results last."""
    code = Assembly(itemsize, registers.size)
    arguments = code.arguments()
    count = next(arguments)
    numbers: dict[sympy.Symbol, Value] = {}
    planes: dict[sympy.Symbol, Value] = {}
    for operand in formula.operands:
        if isinstance(operand, tuple):
            planes.update(zip(operand, arguments, strict=False))
        else:
            numbers[operand] = code.broadcast(next(arguments))
    targets = list(itertools.islice(arguments, len(formula.planes)))

    def compute(offset: Value, mask: Value | None) -> None:
        known = numbers | {symbol: code.load(address + offset, mask) for symbol, address in planes.items()}
        results = assemble(code, formula.planes, formula.definitions, known)
        for result, address in zip(results, targets, strict=True):
            code.store(result, address + offset, mask)

    with code.loop(count, code.lanes) as at:
        left = count - at.index
        with code.when(left.is_(">=", code.lanes)):
            compute(at.index * itemsize, None)
        with code.when(left.is_("<", code.lanes)):
            compute(at.index * itemsize, code.first_lanes(left))
    return code.finish()


class Product(NamedTuple):
    """out = start + left @ right, for each of a batch. `start` is zero below its first `start_rows`."""

    batch: Value
    rows: Value
    depth: Value
    columns: Value
    scratch: Value
    left: Value
    left_batch: Value
    left_row: Value
    left_column: Value
    right: Value
    right_batch: Value
    right_row: Value
    right_column: Value
    out: Value
    out_batch: Value
    out_row: Value
    start: Value
    start_batch: Value
    start_row: Value
    start_rows: Value


@cache
def product_kernel(height: int, vectors: int, itemsize: int, registers: Registers) -> Kernel:
    """For a panel of as many columns as fit `vectors` registers, in tiles of `height` rows.

    It follows Goto and van de Geijn (2008) but copies the right factor alone, which suits the thin
    matrices of a network. Unlike a library's product, it adds a bias, and a recording can call it directly.
    """
    code, size = Assembly(itemsize, registers.size), registers.size
    given = Product(*itertools.islice(code.arguments(), len(Product._fields)))
    masks: list[Value | None] = [None] * (vectors - 1)
    masks.append(code.first_lanes(given.columns - (vectors - 1) * code.lanes))

    def copy_panel(right: Value, depth: Value) -> None:
        for is_strided, relation in enumerate(("==", "!=")):
            with code.when(given.right_column.is_(relation, itemsize)), code.loop(depth) as k:
                for v, mask in enumerate(masks):
                    source = right + k.index * given.right_row + given.right_column * (v * code.lanes)
                    if is_strided:
                        lanes = code.first_lanes(given.columns - v * code.lanes)
                        vector = code.gather(source, given.right_column, lanes)
                    else:
                        vector = code.load(source, mask)
                    code.store(vector, given.scratch + k.index * (vectors * size) + v * size)

    def tile(top: Value, left: Value, out: Value, start: Value, depth: Value, goes_on: Value) -> None:
        # Rows beyond the last repeat it, and are not stored.
        rows = [(top + r).limited(">", given.rows - 1) for r in range(height)]
        lefts = [left + row * given.left_row for row in rows]
        with code.when(depth.is_(">", 32)):
            for row, v in itertools.product(rows, range(vectors)):
                code.prefetch(out + row * given.out_row + v * size)
        with code.loop(depth, 1, [code.constant(0)] * (height * vectors)) as k:
            panel = [code.load(given.scratch + k.index * (vectors * size) + v * size) for v in range(vectors)]
            # For a later tile, where the left factor is a transpose.
            code.prefetch(lefts[0] + k.index * given.left_column + _AHEAD)
            for r, row in enumerate(lefts):
                factor = code.broadcast(row + k.index * given.left_column)
                for v, vector in enumerate(panel):
                    k.carried[r * vectors + v] += factor * vector
        start, start_row = start.unless(goes_on, out), given.start_row.unless(goes_on, given.out_row)
        start_rows = given.start_rows.unless(goes_on, given.rows)
        for r in range(height):
            row, sums = top + r, k.carried[r * vectors : (r + 1) * vectors]
            with code.when(row.is_("<", given.rows)):
                # The zeros lie before the panel.
                source = (start + row * start_row).unless(
                    row.is_(">=", start_rows), given.scratch - vectors * size
                )
                sums = [part + code.load(source + v * size, masks[v]) for v, part in enumerate(sums)]
                for v, total in enumerate(sums):
                    code.store(total, out + row * given.out_row + v * size, masks[v])

    with code.loop(given.batch) as item, code.loop(given.depth, DEPTH) as block:
        depth = (given.depth - block.index).limited(">", DEPTH)
        copy_panel(given.right + item.index * given.right_batch + block.index * given.right_row, depth)
        left = given.left + item.index * given.left_batch + block.index * given.left_column
        out, start = given.out + item.index * given.out_batch, given.start + item.index * given.start_batch
        with code.loop(given.rows, height) as top:
            tile(top.index, left, out, start, depth, block.index.is_(">", 0))
    return code.finish()
