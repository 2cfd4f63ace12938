"""Whatever headrace offers under TensorFlow's names, TensorFlow has too, and with the same arguments."""

import importlib
import inspect
import pkgutil

import pytest
import tensorflow as tf

import probes
from headrace.core import dtypes
from headrace.core.op import OPS, REQUIRED
from oracle import asked_of_tensorflow, outcome, plain


def public_members(module):
    return {name: getattr(module, name) for name in dir(module) if not name.startswith("_")}


@asked_of_tensorflow
def tensorflow_names(tf):
    """Every public path, with its parameters if it is a function."""
    found = {}

    def walk(module, path):
        for name, value in public_members(module).items():
            found[f"{path}.{name}"] = outcome(probes.parameters, value) if inspect.isfunction(value) else None
            is_namespace = inspect.ismodule(value) and getattr(value, "__name__", "").startswith(
                "tensorflow._api"
            )
            if name == "flags" or (is_namespace and name not in ("compat", "v2")):
                walk(value, f"{path}.{name}")

    walk(tf, "tf")
    walk(tf.compat, "tf.compat")
    walk(tf.experimental, "tf.experimental")
    walk(tf.__internal__, "tf.__internal__")
    return found


def our_modules():
    return ["headrace.tf"] + [found.name for found in pkgutil.walk_packages(tf.__path__, "headrace.tf.")]


def our_names():
    """Every public path, with its value. Three paths are private, and `tf.raw_ops` is checked op by op."""
    found = {}
    for module in our_modules():
        path = module.removeprefix("headrace.")
        is_private = any(part.startswith("_") and part != "__internal__" for part in path.split("."))
        if not is_private and not path.startswith(("tf.compiler", "tf.core", "tf.python", "tf.raw_ops")):
            members = public_members(importlib.import_module(module))
            found.update({f"{path}.{name}": value for name, value in members.items()})
    return found


def test_tensorflow_has_every_name():
    # It has the layers only beside Keras 2.
    ours = {path for path in our_names() if not path.startswith("tf.compat.v1.layers.")}
    assert sorted(ours - tensorflow_names().keys()) == ["tf.compiler", "tf.core", "tf.python"]


def test_functions_take_tensorflows_parameters():
    theirs = tensorflow_names()
    ours = {
        path: probes.parameters(value) for path, value in our_names().items() if inspect.isfunction(value)
    }
    wrong = [path for path in ours if isinstance(theirs.get(path), str) and theirs[path] != ours[path]]
    assert not wrong, "\n".join(f"{path}({ours[path]}) should take ({theirs[path]})" for path in wrong)


def test_classes_can_be_imported_from_the_module_that_they_name():
    def descendants(cls):
        return [cls, *(each for subclass in cls.__subclasses__() for each in descendants(subclass))]

    exported = [value for value in our_names().values() if inspect.isclass(value)]
    classes = {each for cls in exported for each in [*cls.__mro__, *descendants(cls)]}
    for cls in (cls for cls in classes if str(cls.__module__).startswith("tensorflow")):
        assert getattr(importlib.import_module(cls.__module__), cls.__qualname__) is cls


@asked_of_tensorflow
def tensorflow_ops(tf):
    from tensorflow.python.framework import op_def_registry

    def value(attribute):
        kind = attribute.WhichOneof("value")
        if kind == "list":
            listed = attribute.list
            return [
                *listed.i,
                *listed.f,
                *listed.b,
                *map(bytes.decode, listed.s),
                *map(tf.as_dtype, listed.type),
            ]
        if kind == "shape":
            shape = tf.TensorShape(attribute.shape)
            return shape.as_list() if shape else None
        return {"s": bytes.decode, "type": tf.as_dtype, "tensor": str}.get(kind, lambda x: x)(
            getattr(attribute, kind)
        )

    def describe(definition):
        def arguments(listed):
            return [(each.name, bool(each.number_attr or each.type_list_attr)) for each in listed]

        return {
            "keywords": list(inspect.signature(getattr(tf.raw_ops, definition.name)).parameters),
            "inputs": arguments(definition.input_arg),
            "outputs": arguments(definition.output_arg),
            "defaults": {
                each.name: outcome(value, each.default_value)
                if each.HasField("default_value")
                else "required"
                for each in definition.attr
            },
        }

    return {
        name: describe(op_def_registry.get(name))
        for name in public_members(tf.raw_ops)
        if op_def_registry.get(name)
    }


def op_faults(op, theirs):
    keywords = inspect.signature(getattr(tf.raw_ops, op.name)).parameters.keys()
    if not keywords <= {*theirs["keywords"], *theirs["defaults"]}:
        yield f"takes the keywords {list(keywords)}, not {theirs['keywords']}"
    for side in ("inputs", "outputs"):
        ours = [[argument.name, argument.is_list] for argument in getattr(op.signature, side)]
        if ours != theirs[side]:
            yield f"{side} (name, is a list) are {ours}, not {theirs[side]}"
    variables = {argument.type for argument in op.signature.inputs + op.signature.outputs}
    variables -= {dtype.name for dtype in dtypes.ANY}
    for name in sorted((variables | op.attrs.keys()) - theirs["defaults"].keys()):
        if not name.startswith("_"):
            yield f"has the attribute {name}, where TensorFlow has {list(theirs['defaults'])}"
    for name, default in op.attrs.items():
        expected = theirs["defaults"].get(name, "required")
        if expected != "required" and (default is REQUIRED or plain(default) != pytest.approx(expected)):
            yield f"the default of {name} should be {expected!r}"


def test_ops_follow_tensorflows_definitions():
    """An op or attribute whose name starts with an underscore is the engine's own."""
    faults = []
    for name in dir(tf.raw_ops):
        if name in tensorflow_ops():
            faults += [f"{name}: {fault}" for fault in op_faults(OPS[name], tensorflow_ops()[name])]
        elif not name.startswith("_"):
            faults.append(f"{name}: TensorFlow has no such op")
    assert not faults, "\n".join(faults)
