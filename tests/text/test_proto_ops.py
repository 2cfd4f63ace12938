"""Fields of any message, as TensorFlow reads and writes them."""

import tempfile

import numpy as np
from google.protobuf import descriptor_pb2

from oracle import outcome, same_as_tensorflow

ELEMENTS = {
    "double": "float64", "float": "float32", "int64": "int64", "uint64": "uint64", "int32": "int32",
    "fixed64": "uint64", "fixed32": "uint32", "bool": "bool", "uint32": "uint64", "sfixed32": "int64",
    "sfixed64": "int64", "sint32": "int32", "sint64": "int64",
}  # fmt: skip


def descriptors():
    described = descriptor_pb2.FileDescriptorSet()
    file = described.file.add(name="weir.proto", package="weir")
    file.enum_type.add(name="Flow", value=[{"name": "LOW", "number": 3}, {"name": "HIGH", "number": 4}])
    fields = file.message_type.add(name="Gauge", extension_range=[{"start": 100, "end": 200}]).field
    for number, kind in enumerate(ELEMENTS):
        common = {"type": f"TYPE_{kind.upper()}", "label": "LABEL_REPEATED"}
        fields.add(name=f"many_{kind}", number=20 - number, options={"packed": number % 2 == 0}, **common)
    fields.add(name="label", number=30, type="TYPE_STRING", default_value="none")
    fields.add(name="level", number=31, type="TYPE_INT32", default_value="-7")
    fields.add(name="flows", number=32, type_name=".weir.Flow", label="LABEL_REPEATED")
    fields.add(name="inner", number=33, type_name=".weir.Gauge")
    file.extension.add(name="extra", number=100, type="TYPE_FLOAT", extendee=".weir.Gauge")
    return described.SerializeToString()


@same_as_tensorflow
def test_every_kind_of_field(tf):
    source, names = b"bytes://" + descriptors(), [f"many_{kind}" for kind in ELEMENTS]
    values = [np.arange(-5, 7).reshape(2, 2, 3).astype(dtype) for dtype in ELEMENTS.values()]
    sizes = np.arange(4 * len(names), dtype=np.int32).reshape(2, 2, -1) % 4
    data = tf.io.encode_proto(sizes, values, names, "weir.Gauge", source)
    decode = tf.function(lambda x: tf.io.decode_proto(x, "weir.Gauge", names, [*ELEMENTS.values()], source))
    shapes = tf.nest.map_structure(lambda x: x.shape, decode.get_concrete_function(data).structured_outputs)
    return data, decode(data), decode(data[0, 0]), shapes


@same_as_tensorflow
def test_defaults_formats_and_sources(tf):
    names, types = ["label", "level", "flows", "inner", "weir.extra"], "string int32 int32 string float64"
    texts = ["", 'label: "é" flows: HIGH flows: HIGH inner { level: 2 }', "level: 0 [weir.extra]: 1.5"]
    with tempfile.NamedTemporaryFile() as file:
        file.write(descriptors())
        file.flush()
        options = "weir.Gauge", names, types.split(), file.name
        sizes, values = tf.io.decode_proto(texts, *options, message_format="text")
        data = tf.io.encode_proto(sizes[:, :4], values[:4], names[:4], "weir.Gauge", file.name)
        twice = [tf.io.decode_proto(data[::-1] + data[1], *options, sanitize=each) for each in (False, True)]
    numbers = tf.io.encode_proto([[2]], [tf.constant([[4, -5]], tf.int64)], ["value"], "tensorflow.Int64List")
    return sizes, values, data, twice, numbers


@same_as_tensorflow
def test_mistakes(tf):
    def encode(sizes, values, name="value", message="tensorflow.FloatList"):
        return outcome(tf.io.encode_proto, sizes, [values], [name], message)

    return [
        encode([[2]], [[1.0]]),
        encode([[1], [1]], [[1.0]]),
        encode([[1, 1]], [[1.0]]),
        encode([[1]], [[1]]),
        encode([[1]], [[1.0]], name="weir"),
        encode([[1]], [[1.0]], message="tensorflow.Weir"),
        outcome(tf.io.decode_proto, [b"\x0a\x09\x00"], "tensorflow.FloatList", ["value"], [tf.float32]),
    ]
