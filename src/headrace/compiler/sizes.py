"""Lets one compiled kernel serve many shapes: numbers that are seen to vary become run-time arguments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

from headrace.compiler.index import Atom, Index, Quotient, Remainder
from headrace.compiler.kernel import Access, Instruction, Kernel, Varying

_OUTGROWN = 32  # a kernel that was scheduled for this many times fewer points is scheduled again
_MOST_TEMPLATES = 4096


class Template(NamedTuple):
    kernel: Kernel  # with a Varying for each number that has differed
    numbers: list[int]  # of the kernel that it was made from
    varying: list[int]  # positions among those


def with_numbers(kernel: Kernel, change: Callable[[int], int]) -> Kernel:
    """The kernel with each number that depends on shapes passed through `change`, in a fixed order."""

    def atom(old: Atom) -> Atom:
        return (
            type(old)(index(old.index), change(old.divisor)) if isinstance(old, Quotient | Remainder) else old
        )

    def index(old: Index) -> Index:
        # Code is generated differently for unit strides, so they stay.
        terms = tuple((atom(each), stride if stride == 1 else change(stride)) for each, stride in old.terms)
        return Index(change(old.constant), terms)

    def access(old: Access) -> Access:
        return old._replace(index=index(old.index))

    def instruction(old: Instruction) -> Instruction:
        convert: dict[str, Callable[..., object]] = {
            "const": change, "iota": index, "load": access, "dot": lambda pair: tuple(map(access, pair)),
        }  # fmt: skip
        return old._replace(attr=convert[old.op](old.attr)) if old.op in convert else old

    return kernel._replace(
        axes=tuple(axis._replace(extent=change(axis.extent)) for axis in kernel.axes),
        instructions=tuple(map(instruction, kernel.instructions)),
        stores=tuple(store._replace(target=access(store.target)) for store in kernel.stores),
        repeats=kernel.repeats if kernel.repeats == 1 else change(kernel.repeats),
    )


def template(kernel: Kernel, numbers: list[int], varying: list[int]) -> Template:
    slots, positions = {position: slot for slot, position in enumerate(varying)}, iter(range(len(numbers)))

    def marked(number: int) -> int:
        slot = slots.get(next(positions))
        return number if slot is None else Varying(number, slot)

    return Template(with_numbers(kernel, marked) if varying else kernel, numbers, varying)


class Templates:
    """What the plans of one function have in common. Its first plan has every number built in."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Template] = {}

    def for_plan(self) -> Callable[[Kernel, Hashable], tuple[Kernel, list[int]]]:
        """A function from each kernel of a plan, and where it came from, to what to compile and its sizes."""
        occurrences: Counter[Hashable] = Counter()
        if len(self._known) > _MOST_TEMPLATES:
            self._known.clear()

        def generalize(kernel: Kernel, origin: Hashable) -> tuple[Kernel, list[int]]:
            numbers: list[int] = []
            skeleton = with_numbers(kernel, lambda number: numbers.append(number) or 0), origin  # type: ignore[func-returns-value]
            occurrences[skeleton] += 1
            key = skeleton, occurrences[skeleton]
            known = self._known.get(key) or Template(kernel, numbers, [])
            differing = {
                at for at, pair in enumerate(zip(numbers, known.numbers, strict=True)) if pair[0] != pair[1]
            }
            if not differing.issubset(known.varying) or kernel.points > _OUTGROWN * known.kernel.points:
                # The larger of the two guides the schedule, as that is where the time goes.
                guide = iter(known.numbers)
                model = (
                    kernel
                    if kernel.points > known.kernel.points
                    else with_numbers(kernel, lambda _: next(guide))
                )
                known = template(
                    model,
                    numbers if model is kernel else known.numbers,
                    sorted(differing.union(known.varying)),
                )
            self._known[key] = known
            return known.kernel, [numbers[position] for position in known.varying]

        return generalize


def without_offsets(kernel: Kernel, itemsizes: list[int]) -> tuple[Kernel, list[int]]:
    """The kernel with each buffer's first access at its start, and how many bytes to add to each pointer.

    The same work on another slice, as in an unrolled loop, is then the same kernel.
    """
    starts: dict[int, int] = {}

    def shifted(old: Access) -> Access:
        start = starts.setdefault(old.buffer, old.index.constant)
        return old._replace(index=Index(old.index.constant - start, old.index.terms)) if start else old

    def instruction(old: Instruction) -> Instruction:
        if old.op == "dot":
            return old._replace(attr=tuple(map(shifted, old.attr)))
        return old._replace(attr=shifted(old.attr)) if old.op == "load" else old

    instructions = tuple(map(instruction, kernel.instructions))
    stores = tuple(store._replace(target=shifted(store.target)) for store in kernel.stores)
    offsets = [starts[buffer] * itemsize for buffer, itemsize in enumerate(itemsizes)]
    return kernel._replace(instructions=instructions, stores=stores), offsets
