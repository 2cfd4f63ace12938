"""The optional values in which TensorFlow's branches hand their intermediate results to their gradients."""

from __future__ import annotations

from typing import Any

from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Op
from headrace.core.tensor import Array, boxed

OptionalNone = Op("OptionalNone() -> optional: variant", differentiable=False)
OptionalFromValue = Op("OptionalFromValue(components: Toutput_types[]) -> optional: variant")
OptionalHasValue = Op("OptionalHasValue(optional: variant) -> has_value: bool", differentiable=False)
OptionalGetValue = Op(
    "OptionalGetValue(optional: variant) -> components: output_types[]",
    attrs={"output_types": REQUIRED, "output_shapes": REQUIRED},
)

OptionalNone.shape(lambda: ())
OptionalNone.kernel(lambda: boxed(None))
OptionalFromValue.shape(lambda *components: ())
OptionalFromValue.kernel(lambda *components: boxed(components))
OptionalHasValue.shape(lambda optional: ())
OptionalHasValue.kernel(lambda optional: optional[()] is not None)
OptionalGetValue.shape(lambda optional, output_types, output_shapes: [None] * len(output_types))


@OptionalGetValue.kernel
def _value_kernel(optional: Array, **attrs: Any) -> Any:
    if not isinstance(optional[()], tuple):
        raise Invalid("the optional has no value.")
    return optional[()]
