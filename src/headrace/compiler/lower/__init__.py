"""From TensorFlow's ops, at concrete shapes, to the compiler's own graph."""

from headrace.compiler.lower import arrays, contractions, control, elementwise, lists, loops, reductions
from headrace.compiler.lower.specialize import Specializer

__all__ = ["Specializer", "arrays", "contractions", "control", "elementwise", "lists", "loops", "reductions"]
