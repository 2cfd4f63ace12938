"""The op registry, and the one door through which every op runs, is traced and is recorded.

An op is declared once, under TensorFlow's name, and its rules are attached beside it:

    Tile = Op("Tile(input: T, multiples: Tmultiples) -> output: T", T=ANY, Tmultiples=INDEX)

    @Tile.shape       # (input tensors, **attrs) -> a Shape or Handle; a list of them for many outputs
    @Tile.kernel      # (input arrays, **attrs) -> an array; a sequence of them for many outputs
    @Tile.composite   # (input tensors, **attrs) -> tensors, made by calling other ops
    @Tile.gradient    # (call, one cotangent per output) -> one cotangent or None per input

A primitive has a shape rule, a kernel and a gradient, and the compiler has a lowering for it. A
composite needs nothing but its body, though any other rule that it has is used. An op with neither
a lowering nor a body is a host op: compiled code returns to Python to run its kernel.
"""

from __future__ import annotations

import contextvars
import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from headrace.core import errors
from headrace.core.context import context, override, settings
from headrace.core.dispatch import NotDenseError
from headrace.core.dtypes import DType
from headrace.core.errors import Invalid
from headrace.core.signature import Signature, WrongType
from headrace.core.source import Source, current_source, explain_failure
from headrace.core.tensor import EagerTensor, SymbolicTensor, Tensor

Rule = TypeVar("Rule", bound=Callable[..., Any])

OPS: dict[str, Op] = {}
CUSTOM = "Custom>"  # starts the name of a user's op, so that it can never meet one of TensorFlow's
REQUIRED: Any = object()  # stands for the default of an attribute that has none

# NumPy keeps its error state in a context variable, so a copy of this context silences
# floating-point warnings for a tenth of what `np.errstate` costs.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


class Effect(enum.IntEnum):
    NONE = 0  # may be folded, merged with its twin, or dropped
    READS = 1  # depends on state, so it keeps its place; dropped if unused
    WRITES = 2  # changes state or may fail on purpose: always runs, in program order


class Weight(enum.IntEnum):
    """The elements in an op's first and last input from which a generated kernel beats the array kernel."""

    LIGHT = 1 << 16  # NumPy makes one pass at the speed of memory
    MEDIUM = 1 << 14
    HEAVY = 1 << 12


class Call(NamedTuple):
    """One use of an op, as its gradient rule sees it."""

    op: Op
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    attrs: dict[str, Any]
    needs: Sequence[bool]  # which inputs' cotangents are wanted; a rule may give None for the rest


class Op:
    """One of TensorFlow's ops. Call it with its flattened inputs, and its attributes by keyword.

    Args:
      signature: the name, inputs and outputs (see `Signature`).
      attrs: the attributes that inputs do not imply, with their defaults. Values must be hashable.
      effect: what the op does beyond computing its outputs.
      differentiable: False if the cotangents of all inputs are None by definition.
      kernel_validates: the kernel raises ValueError or IndexError on all that the shape rule
        rejects, so an eager call runs the rule only to word the error.
      rearranges: the kernel only moves elements of its inputs of type `T`, so it can also carry
        partly known shape vectors while tracing.
      on_tensors: the kernel takes and returns eager tensors, and may run other ops or user code.
      weight: if given, large eager calls are compiled, unless a tape needs to hear the body.
      **allowed: the dtypes that each type variable may take.
    """

    def __init__(
        self,
        signature: str,
        *,
        attrs: dict[str, Any] | None = None,
        effect: Effect = Effect.NONE,
        differentiable: bool = True,
        kernel_validates: bool = False,
        rearranges: bool = False,
        on_tensors: bool = False,
        weight: Weight | None = None,
        **allowed: frozenset[DType],
    ) -> None:
        self.signature = Signature(signature, allowed)
        self.name = self.signature.name
        self.attrs = attrs or {}
        self.effect, self.differentiable, self.weight = effect, differentiable, weight
        self.kernel_validates, self.rearranges, self.on_tensors = kernel_validates, rearranges, on_tensors
        self.is_elementwise = False  # set by the families whose ops broadcast and map their inputs
        self.is_host_only = False  # if so, it runs on the CPU whichever device is asked for
        self.shape_rule: Callable[..., Any] | None = None
        self.kernel_rule: Callable[..., Any] | None = None
        self.composite_rule: Callable[..., Any] | None = None
        self.gradient_rule: Callable[..., Any] | None = None
        self.known_rule: Callable[..., Any] | None = None
        self.native_rule: Callable[..., Any] | None = None
        self._defaults = {name: value for name, value in self.attrs.items() if value is not REQUIRED}
        output_types = {argument.type for argument in self.signature.outputs}
        self._type_attrs = [name for name in self.attrs if name in allowed or name in output_types]
        self._checked: dict[tuple[Any, ...], Any] = {}
        self._returns_one = self.signature.returns_one
        if OPS.setdefault(self.name, self) is not self:
            raise ValueError(f"An op named {self.name} is already registered.")

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def shape(self, rule: Rule) -> Rule:
        """Attach the shape rule. It also validates, by raising `Invalid`, eagerly and while tracing."""
        self.shape_rule = rule
        return rule

    def kernel(self, rule: Rule) -> Rule:
        """Attach the array kernel. It never writes to its inputs, and may return views of them."""
        self.kernel_rule = rule
        return rule

    def composite(self, rule: Rule) -> Rule:
        """Attach the body. If it raises `NotKnown` while tracing, the outputs' shapes are unknown."""
        self.composite_rule = rule
        return rule

    def gradient(self, rule: Rule) -> Rule:
        """Attach the gradient, written in ops."""
        self.gradient_rule = rule
        return rule

    def known(self, rule: Rule) -> Rule:
        """Attach a rule from input tensors to what is known of the output's value (see `static.py`)."""
        self.known_rule = rule
        return rule

    def native(self, rule: Rule) -> Rule:
        """Attach a rule from inputs of static shapes to the `NativeCall` that compiled code makes."""
        self.native_rule = rule
        return rule

    def __call__(self, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
        """Apply the op: a tensor if it has one output, else a list of them."""
        if self._defaults:
            attrs = self._defaults | attrs
        graph = context.graph
        tensors: Sequence[Any] = inputs
        for value in inputs:
            if not isinstance(value, Tensor):
                try:
                    tensors = self.signature.convert(inputs)
                except NotDenseError as error:
                    return error.redirect(self, inputs, attrs)
                break
        if graph is not None:
            outputs = graph.add(self, tensors, attrs, name)
        elif self.kernel_rule is None and self.gradient_rule is None and self.differentiable:
            outputs = self.run(tensors, attrs)  # tapes hear the body's ops instead
            return outputs[0] if self._returns_one else outputs
        elif (self.kernel_rule is None or self.on_tensors) and context.recorders:
            with override(recorders=()):
                outputs = self.run(tensors, attrs)
        else:
            outputs = self.run(tensors, attrs)
        for recorder in context.recorders:
            recorder.record(self, tensors, outputs, attrs)
        return outputs[0] if self._returns_one else outputs[:]

    def apply(self, inputs: Sequence[Any], attrs: dict[str, Any], name: str | None = None) -> list[Tensor]:
        """Like calling the op, but the outputs are always a list."""
        outputs = self(*inputs, name=name, **attrs)
        return [outputs] if self._returns_one else outputs

    def output_types(self, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
        """The dtype of each output argument. Raises `WrongType`."""
        key: list[Any] = [tensor.dtype for tensor in inputs]
        for name in self._type_attrs:
            key.append(attrs[name])
        try:
            return self._checked[tuple(key)]
        except KeyError:
            types = self._checked[tuple(key)] = self.signature.check(key[: len(inputs)], attrs)
            return types

    def run(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Any]:
        """Compute the op on eager tensors, now."""
        if settings.placement and (placed := settings.placement.run(self, inputs, attrs)) is not None:
            return placed
        arrays: Sequence[Any]
        try:  # written out for the commonest ops, as a comprehension costs as much as a small kernel
            if len(inputs) == 2:
                x, y = inputs
                arrays, types = (x._storage, y._storage), self._checked.get((x.dtype, y.dtype))
            elif len(inputs) == 1:
                arrays, types = (inputs[0]._storage,), self._checked.get((inputs[0].dtype,))
            else:
                arrays, types = [tensor._storage for tensor in inputs], None
        except AttributeError:
            raise out_of_scope(next(t for t in inputs if isinstance(t, SymbolicTensor))) from None
        try:
            if types is None or self._type_attrs:
                types = self.output_types(inputs, attrs)
            if self.weight and arrays[0].size + arrays[-1].size >= self.weight:
                body_is_heard = self.kernel_rule is None and context.recorders
                outputs = None if body_is_heard else settings.run_large(self, inputs, attrs)
                if outputs is not None:
                    return outputs
            if not self.kernel_validates and self.shape_rule is not None:
                self.shape_rule(*inputs, **attrs)
            if self.kernel_rule is None or self.on_tensors:
                return self.as_list((self.kernel_rule or self._missing_kernel())(*inputs, **attrs))
            try:
                result = QUIET.copy().run(self.kernel_rule, *arrays, **attrs)
            except (ValueError, IndexError, OverflowError) as error:
                if self.shape_rule is not None:
                    self.shape_rule(*inputs, **attrs)
                raise Invalid(str(error)) from None
        except (Invalid, WrongType) as error:
            raise self.failure(errors.InvalidArgumentError, error, inputs) from None
        except MemoryError as error:
            raise self.failure(errors.ResourceExhaustedError, f"out of memory. {error}", inputs) from None
        if self._returns_one:
            dtype = types[0]
            return [EagerTensor(np.asarray(result, dtype.numpy), dtype)]
        results = self.as_list(result)
        flat_types = self.signature.spread_outputs(types, len(results))
        return [
            EagerTensor(np.asarray(array, dtype.numpy), dtype)
            for array, dtype in zip(results, flat_types, strict=True)
        ]

    def as_list(self, result: Any) -> list[Any]:
        """What one of this op's rules returned, as a list with an item per output."""
        return [result] if self._returns_one else list(result or ())

    def _missing_kernel(self) -> Callable[..., Any]:
        if self.composite_rule is None:
            raise Invalid("this op has no value of its own. Pass a value for it.")
        return self.composite_rule

    def failure(
        self, kind: type[Exception], problem: object, inputs: Sequence[Tensor], source: Source | None = None
    ) -> Exception:
        """An exception of class `kind` that tells the user what went wrong and where they wrote it."""
        message = explain_failure(self.name, str(problem), inputs, source or current_source())
        return kind(None, None, message) if issubclass(kind, errors.OpError) else kind(message)


def out_of_scope(tensor: SymbolicTensor) -> Exception:
    """The error for a symbolic tensor that has leaked out of its graph."""
    problem = (
        f"{tensor!r} is out of scope: it was made at {tensor.op.source} while tracing "
        f"`{tensor.graph.name}`, and has no value outside it."
    )
    if context.graph is not None and _outermost(context.graph) is _outermost(tensor.graph):
        return errors.InaccessibleTensorError(
            f"{problem} A Python list or attribute cannot carry it out of a loop or branch on tensors: "
            "collect it in a tf.TensorArray, or assign it to a local variable that is set beforehand."
        )
    return TypeError(f"{problem} Return it, or keep it in a tf.Variable.")


def _outermost(graph: Any) -> Any:
    return graph if graph.outer is None else _outermost(graph.outer)
