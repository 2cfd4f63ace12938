"""Lets one compiled kernel serve many shapes: numbers that are seen to vary become run-time arguments."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from headrace.compiler.index import Atom, Index, Quotient, Remainder
from headrace.compiler.ir import Origin
from headrace.compiler.kernel import Access, Instruction, Kernel, Varying

_OUTGROWN = 32  # a kernel that was scheduled for this many times fewer points is scheduled again
_MOST_TEMPLATES = 4096

Change = Callable[[int], int]


class Template(NamedTuple):
    kernel: Kernel  # with a Varying for each number that has differed
    numbers: list[int]  # of the kernel that it was made from
    varying: list[int]  # positions among those


def with_numbers(kernel: Kernel, change: Change, change_loose: Change | None = None) -> Kernel:
    """The kernel with each number that depends on shapes passed through `change`, in a fixed order.

    Those that follow the length of a loose sum go through `change_loose` instead, if it is given.
    """
    limit, loose = kernel.limit, change_loose or change
    loose_axes = {limit.axis, *limit.steps.leaves()} if limit and limit.is_loose else set()

    def along(axis: Atom) -> Change:
        return loose if axis in loose_axes else change

    def atom(old: Atom) -> Atom:
        return (
            type(old)(index(old.index), change(old.divisor)) if isinstance(old, Quotient | Remainder) else old
        )

    def index(old: Index, constant: Change = change) -> Index:
        # Code is generated differently for unit strides, so they stay.
        terms = tuple((atom(each), step if step == 1 else strides(each)(step)) for each, step in old.terms)
        return Index(constant(old.constant), terms)

    def strides(axis: Atom) -> Change:
        return change if limit and axis == limit.axis else along(axis)

    def access(old: Access) -> Access:
        if parts := old.parts:
            count = (loose if parts.is_loose else change)(parts.count)
            parts = parts._replace(count=count, stride=change(parts.stride))
        return Access(old.buffer, index(old.index), parts)

    def instruction(old: Instruction) -> Instruction:
        convert: dict[str, Callable[..., object]] = {
            "const": change, "iota": index, "load": access, "dot": lambda pair: tuple(map(access, pair)),
        }  # fmt: skip
        return old._replace(attr=convert[old.op](old.attr)) if old.op in convert else old

    return kernel._replace(
        axes=tuple(axis._replace(extent=along(at)(axis.extent)) for at, axis in enumerate(kernel.axes)),
        instructions=tuple(map(instruction, kernel.instructions)),
        stores=tuple(store._replace(target=access(store.target)) for store in kernel.stores),
        repeats=kernel.repeats if kernel.repeats == 1 else change(kernel.repeats),
        limit=limit and limit._replace(steps=index(limit.steps, along(limit.axis))),
    )


def template(kernel: Kernel, numbers: list[int], varying: list[int]) -> Template:
    """`kernel` with these numbers in place of its own."""
    marked = list(numbers)
    for slot, position in enumerate(varying):
        marked[position] = Varying(numbers[position], slot)
    remaining = iter(marked)
    return Template(with_numbers(kernel, lambda _: next(remaining)), numbers, varying)


def _skeleton(kernel: Kernel) -> tuple[Kernel, list[int], set[int]]:
    """The kernel without its numbers; the numbers; and which of them follow a loose sum."""
    numbers: list[int] = []
    loose: set[int] = set()

    def take(number: int) -> int:
        numbers.append(number)
        return 0

    def take_loose(number: int) -> int:
        loose.add(len(numbers))
        return take(number)

    return with_numbers(kernel, take, take_loose), numbers, loose


class Templates:
    """What the plans of one function have in common. Its first plan has every number built in."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Template] = {}
        self._first_numbers: dict[Origin, set[int]] = defaultdict(set)  # in the first plan, by op
        self.lengths: dict[Hashable, int] = {}  # see `Program.varies`

    def for_plan(self) -> Callable[[Kernel, tuple[Origin, ...]], tuple[Kernel, list[int]]]:
        """A function from each kernel of a plan, and where it came from, to what to compile and its sizes."""
        occurrences: Counter[Hashable] = Counter()
        if len(self._known) + len(self.lengths) > _MOST_TEMPLATES:
            for table in (self._known, self._first_numbers, self.lengths):
                table.clear()
        settled = set(self._first_numbers)

        def generalize(kernel: Kernel, origins: tuple[Origin, ...]) -> tuple[Kernel, list[int]]:
            skeleton, numbers, differing = _skeleton(kernel)
            occurrences[skeleton, origins] += 1
            key = skeleton, origins, occurrences[skeleton, origins]
            known = self._known.get(key)
            if known is None:
                known = Template(kernel, numbers, [])
                # A kernel of a new form: the numbers that its ops have not had before will change again.
                if seen := [self._first_numbers[origin] for origin in origins if origin in settled]:
                    familiar = set[int]().union(*seen)
                    differing.update(at for at, number in enumerate(numbers) if number not in familiar)
                for origin in set(origins) - settled:
                    self._first_numbers[origin].update(numbers)
            differing.update(at for at, number in enumerate(numbers) if number != known.numbers[at])
            if not differing.issubset(known.varying) or kernel.points > _OUTGROWN * known.kernel.points:
                # The larger of the two guides the schedule, as that is where the time goes.
                guide = numbers if kernel.points > known.kernel.points else known.numbers
                known = template(kernel, guide, sorted(differing.union(known.varying)))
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
