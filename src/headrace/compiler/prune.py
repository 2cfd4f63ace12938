"""Finds the values that results and effects need, through loops and branches."""

from __future__ import annotations

from collections import defaultdict

from headrace.compiler.ir import Block, Value


class Live:
    """The live values of each block in order, and the outputs that are wanted of each loop and branch."""

    def __init__(self, root: Block) -> None:
        self.by_block: dict[Block, list[Value]] = defaultdict(list)
        self.wanted: dict[Value, set[int]] = defaultdict(set)
        self.results: dict[Value, list[Value]] = defaultdict(list)
        self._seen: set[Value] = set()
        self._loops: dict[Block, Value] = {}
        self._pending = [*root.results, *root.effects]
        while self._pending:
            value = self._pending.pop()
            if value not in self._seen:
                self._seen.add(value)
                self.by_block[value.block].append(value)
                self._visit(value)
        self.values = sorted(self._seen, key=lambda value: value.order)
        for values in self.by_block.values():
            values.sort(key=lambda value: value.order)

    def _visit(self, value: Value) -> None:
        if value.op == "loop":
            self._loops[value.attr.body] = value
            self._pending += value.attr.body.effects
            self._want(value, 0)
        elif value.op == "branch":
            self._pending += [*value.inputs, *value.attr[0].effects, *value.attr[1].effects]
        elif value.op == "carry":
            self._want(self._loops[value.block], value.attr)
        else:
            if value.op == "result":
                self.results[value.inputs[0]].append(value)
                self._want(value.inputs[0], value.attr)
            self._pending += value.inputs

    def _want(self, node: Value, position: int) -> None:
        self.wanted[node].add(position)
        if node.op == "loop":
            self._loops[node.attr.body] = node
            self._pending += [node.inputs[position], node.attr.body.results[position]]
        elif node.op == "branch":
            self._pending += [block.results[position] for block in node.attr]

    def operands(self, value: Value) -> list[Value]:
        """What must be in memory for a store, host call, loop or branch, its blocks' results included."""
        wanted = sorted(self.wanted[value])
        if value.op == "loop":
            return [each[position] for each in (value.inputs, value.attr.body.results) for position in wanted]
        if value.op == "branch":
            return [*value.inputs, *(block.results[position] for block in value.attr for position in wanted)]
        return list(value.inputs)
