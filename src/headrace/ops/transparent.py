"""Ops whose kernels run other ops."""

from __future__ import annotations

from typing import Any

from headrace.core.context import context
from headrace.core.op import Op


class TransparentOp(Op):
    """Eager tapes hear the ops that its kernel runs, so its gradient rule only meets nodes of graphs."""

    def __call__(self, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
        tensors = self.signature.convert(inputs)
        if context.graph is None:
            return self.run(tensors, attrs)
        outputs = super().__call__(*tensors, name=name, **attrs)
        # Forward mode differentiates at once, and so may have added residuals to the node already.
        return outputs[: len(self.output_types(tensors, attrs)[0])]
