"""The steps of a build, from a traced function to the two files' contents."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from headrace.compiler.executable import Executable
from headrace.compiler.options import disabled_passes
from headrace.compiler.plan import make_plan
from headrace.core.graph import Graph
from headrace.core.tensor import EagerTensor
from headrace.deploy.emit import emit_model
from headrace.deploy.freeze import freeze, refuse_host_steps
from headrace.deploy.header import write_header
from headrace.deploy.interface import CannotBuild, Interface, Port
from headrace.deploy.targets import find_target
from headrace.function.concrete import ConcreteFunction
from headrace.ops.control_flow import PartitionedCall


class Built(NamedTuple):
    interface: Interface
    object_file: bytes
    header: str


def check_name(name: str) -> None:
    """Raise unless `name` can begin the C names of a model."""
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise CannotBuild(f"The name {name!r} must be a letter followed by letters, digits and underscores.")


def _with_constants(function: ConcreteFunction) -> Graph:
    """The function's graph, with the arrays that it captured as constants, which can be packed."""
    graph = Graph(function.graph.name)
    with graph.as_default():
        inputs = [graph.parameter(tensor.dtype, tensor._shape) for tensor in function.graph.parameters]
        for tensor in function.captured_inputs:
            is_array = tensor.dtype.is_numpy_compatible
            inputs.append(graph.constant(tensor._storage, tensor.dtype) if is_array else tensor)
        graph.finish(PartitionedCall.apply(inputs, {"f": function.graph}))
    return graph


def build(function: ConcreteFunction, name: str, triple: str, cpu: str) -> Built:
    """Compile a function that `models.trace` gave, with its variables as they are now."""
    check_name(name)
    target, graph = find_target(triple, cpu), _with_constants(function)
    specs = function.structured_input_signature[1]
    inputs = [Port(key, spec.dtype, tuple(spec.shape)) for key, spec in sorted(specs.items())]
    examples = [
        EagerTensor(np.broadcast_to(np.zeros((), port.dtype.numpy), port.shape), port.dtype)
        for port in inputs
    ]
    arguments = [*examples, *graph.captured]
    plan = make_plan(graph, arguments, target, disabled_passes(), Executable)
    refuse_host_steps(plan)
    outputs = [
        Port(key, place.dtype, place._shape)
        if isinstance(place, EagerTensor)
        else Port(key, place[0].dtype, place[1])
        for key, place in zip(sorted(function.structured_outputs), plan.outputs, strict=True)
    ]
    object_file, interface = emit_model(freeze(plan, arguments), name, inputs, outputs, target)
    return Built(interface, object_file, write_header(interface, triple, cpu))
