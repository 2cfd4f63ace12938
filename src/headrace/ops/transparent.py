"""Ops whose kernels run other ops."""

from __future__ import annotations

from typing import Any

from headrace.core.context import context
from headrace.core.op import Op


class TransparentOp(Op):
    """Eager tapes hear the ops that its kernel runs, so its gradient rule only meets nodes of graphs."""

    def __call__(self, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
        if context.graph is None:
            return self.run(self.signature.convert(inputs), attrs)
        return super().__call__(*inputs, name=name, **attrs)
