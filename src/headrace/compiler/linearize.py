"""Turns fused blocks into one list of steps with jumps.

Every value gets a buffer of its own here, and variables, loop variables and results are reached by
copies. That is plainly right; `coalesce.py` then removes the copies that are not needed.
"""

from __future__ import annotations

from headrace.compiler.express import express
from headrace.compiler.fuse import Fusion, Unit, is_covered
from headrace.compiler.ir import Block, Value
from headrace.compiler.lower.memory import Variable
from headrace.compiler.steps import Buffer, Step


class Linearization:
    def __init__(self, prologue: Block, root: Block, fusion: Fusion) -> None:
        self.fusion = fusion
        self.steps: list[Step] = []
        self.buffers: list[Buffer] = []
        self._named: dict[object, Buffer] = {}
        self._started: set[Value] = set()
        self._block(prologue)
        self.steps.append(start := Step("label"))
        self.start = start  # where a call begins if the prologue's results are still good
        self._block(root)
        for value in fusion.steady:
            self._of(value).is_kept = True
        self.results = [self._result(value) for value in root.results]

    def _buffer(
        self, key: object, like: Value | Variable, home: str = "arena", source: object = None
    ) -> Buffer:
        if key not in self._named:
            boxed = isinstance(like, Value) and like.boxed
            self._named[key] = Buffer(len(self.buffers), like.size, like.dtype, boxed, home, source)
            self.buffers.append(self._named[key])
        return self._named[key]

    def _of(self, value: Value) -> Buffer:
        match value.op:
            case "const":
                return self._buffer(value, value, "constant", value.attr)
            case "input":
                return self._buffer(("input", value.attr), value, "argument", value.attr)
            case "carry":
                return self._buffer((value.block, value.attr), value)
            case "result":
                node = value.inputs[0]
                return self._buffer((node.attr.body if node.op == "loop" else node, value.attr), value)
        return self._buffer(value, value)

    def _variable(self, variable: Variable) -> Buffer:
        return self._buffer(variable, variable, "variable", variable)

    def _result(self, value: Value) -> Buffer:
        if value.op in ("const", "input"):
            return self._of(value)
        if ("result", value) not in self._named:
            self._copy(self._of(value), self._buffer(("result", value), value, "result"))
        return self._named["result", value]

    def _copy(self, source: Buffer, target: Buffer) -> None:
        self.steps.append(Step("copy", reads=[source], writes=[target]))

    def _block(self, block: Block) -> None:
        for unit in self.fusion.units[block]:
            node = unit.node
            if node is None:
                self._kernel(unit)
            elif node.op == "load":
                self._copy(self._variable(node.attr[0]), self._of(node))
            elif node.op == "store":
                self._copy(self._of(node.inputs[0]), self._variable(node.attr))
            elif node.op == "host":
                self._host(node)
            elif node.op == "loop":
                self._loop(node)
            elif node.op == "branch":
                self._branch(node)
            else:
                self.steps.append(Step("undefined", writes=[self._of(node)]))

    def _kernel(self, unit: Unit) -> None:
        for job in unit.jobs:
            if job.kind == "part" and job.target not in self._started:
                if is_covered(job.target):
                    self.steps.append(Step("undefined", writes=[self._of(job.target)]))
                else:
                    self._copy(self._of(job.target.inputs[0]), self._of(job.target))
            self._started.add(job.target)
        kernel, values, computed = express(unit, self.fusion)
        targets = {job.target: job.kind for job in unit.jobs}
        ordered = sorted(computed | targets.keys(), key=lambda value: value.order)
        step = Step("kernel", kernel, origins=tuple(dict.fromkeys(value.origin for value in ordered)))
        for value in values:
            role = (
                step.reads
                if value not in targets
                else step.updates
                if targets[value] == "part"
                else step.writes
            )
            role.append(self._of(value))
            step.arguments.append(self._of(value))
        if kernel.stores:
            self.steps.append(step)

    def _host(self, node: Value) -> None:
        results = node.attr.direct.results if node.attr.direct else self.fusion.live.results[node]
        outputs = {value.attr: self._of(value) for value in results}
        reads = [self._of(value) for value in node.inputs]
        detail = node.attr, tuple(outputs)
        self.steps.append(Step("host", detail, reads, list(outputs.values()), origins=(node.origin,)))

    def _loop(self, node: Value) -> None:
        body, wanted = node.attr.body, sorted(self.fusion.live.wanted[node])
        carries = {position: self._buffer((body, position), node.inputs[position]) for position in wanted}
        for position, carry in carries.items():
            self._copy(self._of(node.inputs[position]), carry)
        head, end = Step("label", node.attr.count), Step("label")
        self.steps += [head, Step("unless", end, [carries[0]])]
        self._block(body)
        sources = {position: self._of(body.results[position]) for position in wanted}
        for position, source in sources.items():
            if source is not carries[position] and body.results[position].op == "carry":
                sources[position] = self._buffer((body, "swap", position), body.results[position])
                self._copy(source, sources[position])  # loop variables may trade places
        for position, source in sources.items():
            self._copy(source, carries[position])
        self.steps += [Step("jump", head), end]

    def _branch(self, node: Value) -> None:
        otherwise, end = Step("label"), Step("label")
        self.steps.append(Step("unless", otherwise, [self._of(node.inputs[0])]))
        for block, after in zip(node.attr, ([Step("jump", end), otherwise], [end]), strict=True):
            self._block(block)
            for value in self.fusion.live.results[node]:
                self._copy(self._of(block.results[value.attr]), self._of(value))
            self.steps += after
