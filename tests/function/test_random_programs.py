"""Seeded random programs of nested branches, loops and jumps give in a graph what they give in Python."""

import linecache
import random

import pytest
import tensorflow as tf


class Writer:
    """Writes a function of `n` that always ends, and never reads a variable before setting it."""

    def __init__(self, seed):
        self.random, self.lines, self.loops = random.Random(seed), ["def f(n):", " a = n", " b = 1"], 0
        if (known := self.block(1, {"a", "b", "n"}, False)) is not None:
            self.lines.append(f" return {self.value(known)} + a * 31")

    def value(self, known):
        x, y = (self.random.choice(sorted(known)) for _ in range(2))
        return f"({x} * {self.random.randint(1, 3)} + {y} + {self.random.randint(0, 5)}) % 17"

    def test(self, known):
        simple = f"{self.value(known)} > {self.random.randint(3, 12)}"
        return self.random.choice(
            [simple, simple, f"not {simple}", f"n > 1 and {simple}", f"{simple} or n == 2"]
        )

    def block(self, depth, known, in_loop):
        """Returns the variables that are set afterwards, or None if the block always jumps."""
        known = set(known)

        def write(text):
            self.lines.append(" " * depth + text)

        for _ in range(self.random.randint(1, 3)):
            kind = self.random.choice(["set", "set", "jump"] + ["if", "if", "for", "while"] * (depth < 4))
            if kind == "jump" and depth > 1:
                write(self.random.choice(["break", "continue"] * in_loop + [f"return {self.value(known)}"]))
                return None
            if kind == "if":
                write(f"if {self.test(known)}:")
                ends = [self.block(depth + 1, known, in_loop), known]
                if self.random.random() < 0.5:
                    write("else:")
                    ends[1] = self.block(depth + 1, known, in_loop)
                if ends == [None, None]:
                    return None
                known = set.intersection(*(end for end in ends if end is not None))
            elif kind in ("for", "while"):
                self.loops += 1
                counter, limit = f"i{self.loops}", self.random.choice(["n % 4", "2"])
                if kind == "for":
                    write(f"for {counter} in range({limit}):")
                else:
                    write(f"{counter} = 0")
                    write(f"while {counter} < {limit}:")
                    write(f" {counter} += 1")
                self.block(depth + 1, known | {counter}, True)
                if self.random.random() < 0.2:
                    write("else:")
                    write(f" b = {self.value(known)}")
            else:
                name = self.random.choice("abcd")
                write(f"{name} = {self.value(known)}")
                known.add(name)
        return known


def check(seed):
    text, name, scope = "\n".join(Writer(seed).lines) + "\n", f"<program {seed}>", {}
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), scope)
    graph = tf.function(scope["f"]).get_concrete_function(tf.TensorSpec([], tf.int32)).graph
    converted = tf.autograph.to_graph(scope["f"])
    for n in range(8):
        (result,) = graph.replay([tf.constant(n), *graph.captured])
        assert int(result) == converted(n) == scope["f"](n), f"n = {n} in\n{text}"


@pytest.mark.parametrize("seed", [*range(60), 552, 657, 671, 734, 1154, 1438, 2281, 2420])
def test_random_program(seed):
    check(seed)
