"""Modules, trackables, name scopes, devices and configuration."""

import collections
import copy
import json
import pickle

import pytest

from oracle import outcome, same_as_tensorflow

Gates = collections.namedtuple("Gates", "keep forget")


@same_as_tensorflow
def test_module_names(tf):
    classes = [
        type(name, (tf.Module,), {}) for name in ("MLP", "MyDense", "Conv2DBlock", "LSTMCell", "_Inner")
    ]
    return [cls().name for cls in classes], [
        outcome(lambda: tf.Module(n).name) for n in ("a", "a b", "1", "")
    ]


@same_as_tensorflow
def test_finding_variables(tf):
    def variable(name, **options):
        return tf.Variable(0.0, name=name, **options)

    root, child, grandchild = tf.Module("root"), tf.Module("child"), tf.Module("grandchild")
    root.z, root.child, root.frozen = variable("z"), child, variable("frozen", trainable=False)
    root.nested = {"b": [variable("b")], "a": Gates(variable("keep"), variable("forget"))}
    root.layers = []
    root.layers.append(grandchild)
    child.w, child.shared, child.parent, child.inner = variable("w"), root.z, root, grandchild
    grandchild.v = variable("v")
    groups = [root.variables, root.trainable_variables, root.non_trainable_variables, root.submodules]
    paths = [path for path, _ in root._flatten(predicate=lambda v: v is root.z, with_path=True)]
    return [[each.name for each in group] for group in groups], paths, type(root.variables).__name__


@same_as_tensorflow
def test_module_name_scopes(tf):
    class Layer(tf.Module):
        @tf.Module.with_name_scope
        def build(self):
            return tf.get_current_name_scope()

    with tf.name_scope("outer"):
        layer = Layer()
    with tf.name_scope("elsewhere"):
        return layer.build(), layer.name_scope.name, tf.get_current_name_scope()


@same_as_tensorflow
def test_wrapped_list(tf):
    module, original = tf.Module(), [3]
    module.items = original
    original.append(1)
    module.items += [2]
    module.items.insert(0, 5)
    module.items[0] = 4
    items = module.items
    return {
        "views": [list(original), list(items), repr(items), isinstance(items, list), json.dumps(items)],
        "operators": [items + [0], [0] + items, items * 2, items[1:], list(reversed(items)), 3 in items],
        "comparisons": [items == original, original == items, items != original, items < [9], bool(items)],
        "copies": [copy.copy(items), copy.deepcopy(module).items, pickle.loads(pickle.dumps(module)).items],
        "nest": [tf.nest.map_structure(str, items), outcome(tf.nest.assert_same_structure, items, original)],
    }


@same_as_tensorflow
def test_wrapped_dict(tf):
    module, original = tf.Module(), {"b": 1}
    module.table = original
    original["a"] = 2
    module.table.update(c=3)
    table = module.table
    return {
        "views": [list(original), list(table.items()), isinstance(table, dict), {**table}, str(table)],
        "methods": [table.get("z", 0), table == original, table | {"d": 4}, "a" in table, table.pop("c")],
        "copies": [table.copy(), copy.deepcopy(module).table, pickle.loads(pickle.dumps(module)).table],
        "nest": [tf.nest.flatten(table), tf.nest.map_structure(str, table)],
    }


@same_as_tensorflow
def test_tracked_children(tf):
    tracking = tf.__internal__.tracking

    class Holder(tracking.AutoTrackable):
        @tracking.no_automatic_dependency_tracking
        def hide(self):
            self.hidden = [tracking.Trackable()]

    def tree(node):
        return {name: tree(child) for name, child in node._trackable_children().items()}

    root, leaf = Holder(), tracking.Trackable()
    root.leaf, root.number, root.gone, root.replaced = leaf, 1, leaf, leaf
    root.items, root.table, root.pair = [1, leaf, [leaf]], {"k": leaf}, (1, leaf)
    del root.gone
    root.replaced = tracking.Trackable()
    root.hide()
    root._track_trackable(leaf, "manual")
    clash = outcome(root._track_trackable, tracking.Trackable(), "manual")
    return tree(root), type(root.hidden).__name__, clash, outcome(root._track_trackable, 1, "one")


def enter_scopes(tf):
    seen = []
    with tf.name_scope("a") as outer:
        for name in ("b", "b", "root/", "", "c/d"):
            with tf.name_scope(name) as scope:
                seen.append((scope, tf.get_current_name_scope()))
    return outer, seen, tf.get_current_name_scope(), outcome(tf.name_scope("no good").__enter__)


@same_as_tensorflow
def test_name_scopes(tf):
    with tf.name_scope(""):
        return enter_scopes(tf), outcome(tf.name_scope, None)


@same_as_tensorflow
def test_name_scopes_while_tracing(tf):
    seen = []

    def function():
        seen.append(enter_scopes(tf))
        with tf.name_scope("a"):
            seen.extend(tf.constant(1, name=name).name for name in ("x", "x", "Const"))

    tf.function(function, autograph=False)()
    return seen


@same_as_tensorflow
def test_device_specs(tf):
    names = ["", "cpu", "CPU:0", "/gpu:1", "/device:GPU:*", "/job:w/replica:1/task:2/device:XLA_CPU:0"]
    names += ["/job:w", "/nonsense", "/cpu:0/gpu:0", "/cpu:x", "/device:CPU"]
    base = tf.DeviceSpec(job="ps", device_type="gpu", device_index=0)
    return {
        "parsed": [outcome(lambda: tf.DeviceSpec.from_string(name).to_string()) for name in names],
        "merged": base.make_merged_spec(tf.DeviceSpec(task=1, device_index=2)).to_string(),
        "replaced": [base.replace(job=None).to_string(), base == base.replace(), len({base, base.replace()})],
    }


@same_as_tensorflow
def test_device_scopes(tf):
    def place(name):
        with tf.device(name):
            return (tf.constant(1.0) + 1).device

    names = ["CPU", "/cpu:0", "/GPU:0", "/device:CPU:1", None, "", "nonsense", lambda op: ""]
    return [outcome(place, name) for name in [*names, tf.config.list_logical_devices()[0]]]


@same_as_tensorflow
def test_config_without_a_gpu(tf):
    config, (cpu,) = tf.config, tf.config.list_physical_devices()
    listers = [config.list_physical_devices, config.list_logical_devices, config.get_visible_devices]
    return [
        [repr(lister(kind)) for lister in listers for kind in (None, "CPU", "GPU")],
        outcome(config.set_visible_devices, [], "GPU"),
        outcome(config.set_visible_devices, ["gpu"]),
        outcome(config.experimental.set_memory_growth, cpu, True),
        outcome(config.experimental.get_device_details, cpu),
        [config.functions_run_eagerly(), config.get_soft_device_placement(), config.optimizer.get_jit()],
        [config.threading.get_inter_op_parallelism_threads(), tf.get_logger().name, tf.version.VERSION],
    ]


def test_an_absent_device_raises_without_soft_placement():
    import tensorflow as tf

    tf.config.set_soft_device_placement(False)
    try:
        with tf.device("/CPU:0"), pytest.raises(tf.errors.InvalidArgumentError, match="GPU:0"):
            tf.device("/GPU:0").__enter__()
    finally:
        tf.config.set_soft_device_placement(True)
