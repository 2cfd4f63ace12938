"""Transposes a square tile in registers."""

from __future__ import annotations

from headrace.compiler.cpu.builder import I64, Type, Val
from headrace.compiler.cpu.point import Size, first_lanes


def load_transposed(corner: Val, vector: Type, stride: Size, rows: Size, columns: Size) -> Val:
    """Scratch memory whose vector r holds element r of each of `columns` runs that start `stride` apart.

    Only the first `rows` elements of each run are read.
    """
    code, lanes = corner.code, vector.lanes
    mask = first_lanes(code, rows, lanes)
    lines = []
    for column in range(lanes):
        run = code.constant(I64, column).at_most(columns - 1)  # past the edge, the last is read again
        lines.append(corner.offset(vector, run * stride).load(vector, mask))
    # Each round swaps one bit of the row number with the same bit of the lane number.
    for bit in (1 << power for power in range(lanes.bit_length() - 1)):
        low = [lane if not lane & bit else lanes + lane - bit for lane in range(lanes)]
        high = [lane + bit if not lane & bit else lanes + lane for lane in range(lanes)]
        for row in (row for row in range(lanes) if not row & bit):
            first, second = lines[row], lines[row + bit]
            lines[row], lines[row + bit] = first.shuffle(second, low), first.shuffle(second, high)
    tile = code.scratch(vector, lanes)
    for row, line in enumerate(lines[: rows if isinstance(rows, int) else lanes]):
        tile.offset(vector, row * lanes).store(line)
    return tile
