"""For each format: a function that writes a sound file, and returns one that damages it and reads it.

Reading may raise one of REFUSALS. Where a format has checksums, what is read must be what was written. Damage
is also put under the checksums, to reach the parsers behind them.
"""

import contextlib
import io
import json
import struct
import zlib

import numpy as np
import tensorflow as tf
from mutations import NUMBERS, damaged, damaged_message
from PIL import Image

from children import Interrupted, interrupting_after
from headrace.wire import bundle_table, graph_protos, protos, records
from headrace.wire.bundle_protos import BundleEntryProto

READERS = {}


def reader(*refusals):
    def register(prepare):
        READERS[prepare.__name__] = prepare, refusals
        return prepare

    return register


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except tf.errors.InvalidArgumentError:
        return None


def assert_batch_agrees(parse, sound, broken, chance, skips=False):
    """Machine code reads a batch, and the general parser a single record.

    With `skips`, machine code need not notice damage in what it is not asked for.
    """
    batch, at = [sound] * 70, chance.choice([0, 4, -1, -1])
    batch[at] = broken
    together, alone = outcome(parse, batch), outcome(parse, [broken])
    assert (together is None) == (alone is None) or (skips and alone is None), broken
    if alone is None:
        return
    for many, one in zip(tf.nest.flatten(together), tf.nest.flatten(alone), strict=True):
        np.testing.assert_array_equal(many[at].numpy(), one[0].numpy(), repr(broken))


def an_example():
    example = tf.train.Example()
    features = example.features.feature
    features["label"].int64_list.value.extend([3, -1, 2**40])
    features["pixels"].float_list.value.extend([0.5, 1, 2, 3])
    features["unused"].float_list.value.append(1)
    features["words"].bytes_list.value.extend([b"one", b"", b"three"])
    return example


@reader(tf.errors.DataLossError)
def record_files(folder):
    written, sound = [bytes(range(size)) for size in (5, 0, 70, 5, 200)], {}
    for compression in ("", "GZIP", "ZLIB"):
        with tf.io.TFRecordWriter(folder / "records", compression) as writer:
            for record in written:
                writer.write(record)
        sound[compression] = (folder / "records").read_bytes()

    def read(chance):
        compression = chance.choice(["", "", "GZIP", "ZLIB"])
        data = damaged(sound[compression], chance)
        if not compression and chance.random() < 0.1:
            data = records._header(chance.choice(NUMBERS[-6:]) % 2**64) + data
        (folder / "records").write_bytes(data)
        for record in tf.data.TFRecordDataset(str(folder / "records"), compression):
            assert record.numpy() in written

    return read


@reader()
def examples(folder):
    sound = an_example().SerializeToString(deterministic=True)
    ragged = {"label": tf.int64, "pixels": tf.float32, "words": tf.string}
    schemas = [
        {name: tf.io.RaggedFeature(dtype) for name, dtype in ragged.items()},
        {"label": tf.io.FixedLenFeature([3], tf.int64), "absent": tf.io.FixedLenFeature([], tf.float32, 1.0)},
        {"pixels": tf.io.FixedLenFeature([2, 2], tf.float32), "words": tf.io.FixedLenFeature([3], tf.string)},
    ]

    def read(chance):
        schema = chance.choice(schemas)
        assert_batch_agrees(
            lambda batch: tf.io.parse_example(batch, schema),
            sound,
            damaged(sound, chance),
            chance,
            skips=True,
        )

    return read


@reader(tf.errors.InvalidArgumentError)
def sequence_examples(folder):
    example = tf.train.SequenceExample(context=an_example().features)
    for name, feature in an_example().features.feature.items():
        example.feature_lists.feature_list[name].feature.extend([feature] * 2)
    sound = example.SerializeToString(deterministic=True)
    context = {"label": tf.io.FixedLenFeature([3], tf.int64), "words": tf.io.VarLenFeature(tf.string)}
    sequences = {
        "pixels": tf.io.FixedLenSequenceFeature([4], tf.float32, allow_missing=True),
        "words": tf.io.VarLenFeature(tf.string),
        "label": tf.io.RaggedFeature(tf.int64),
    }

    def read(chance):
        message = damaged_message(example, chance).SerializeToString()
        broken = chance.choice([damaged(sound, chance), message])
        tf.io.parse_sequence_example([sound] * 8 + [broken], context, sequences)

    return read


@reader()
def csv_lines(folder):
    sound = b'12,-3.25e2,"a,b",,9007199254740993,0.1'
    defaults = [0, 0.0, "", 7.0, np.int64(0), np.float64(0)]

    def read(chance):
        columns = chance.choice([None, [1, 2, 5]])
        wanted = [defaults[at] for at in columns] if columns else defaults
        options = {"select_cols": columns, "use_quote_delim": chance.random() < 0.9}
        line = sound if options["use_quote_delim"] else sound.replace(b"a,b", b"ab")
        assert_batch_agrees(
            lambda lines: tf.io.decode_csv(lines, wanted, **options), line, damaged(line, chance), chance
        )

    return read


@reader()
def numerals_and_words(folder):
    parsers = [
        (b"-12.5e-3", tf.strings.to_number),
        (b"0.12345678901234567", lambda texts: tf.strings.to_number(texts, tf.float64)),
        (b"-922337203685477580", lambda texts: tf.strings.to_number(texts, tf.int64)),
        (b"214748364", lambda texts: tf.strings.to_number(texts, tf.int32)),
        (b"one  two,three", tf.strings.split),
        (b"one  two,three", lambda texts: tf.strings.split(texts, ",")),
        (b"one  two,three", lambda texts: tf.strings.to_hash_bucket_fast(texts, 1 << 40)),
    ]

    def read(chance):
        sound, parse = chance.choice(parsers)
        assert_batch_agrees(lambda texts: parse(tf.constant(texts)), sound, damaged(sound, chance), chance)

    return read


@reader(tf.errors.InvalidArgumentError, ValueError)
def csv_files(folder):
    sound = b"id,size,name\r\n" + b'1,2.5,plain\r\n2,,"two\nlines, ""quoted"""\r\n' * 6

    def read(chance):
        path = folder / "table.csv"
        path.write_bytes(damaged(sound, chance))
        list(tf.data.experimental.CsvDataset(str(path), [0, 0.0, ""], header=True).ignore_errors().batch(99))
        list(tf.data.experimental.make_csv_dataset(str(path), 99, num_epochs=1, shuffle=False))

    return read


@reader(tf.errors.InvalidArgumentError)
def tensors(folder):
    values = [
        np.float32([[1, 2], [3, 4]]),
        np.array([b"a", b"bc"], object),
        np.complex64([1j]),
        np.float16(3),
    ]
    sound = [
        (protos.TensorProto.FromString(tf.io.serialize_tensor(each).numpy()), tf.as_dtype(each.dtype))
        for each in values
    ]

    def read(chance):
        message, dtype = chance.choice(sound)
        data = chance.choice(
            [
                damaged(message.SerializeToString(), chance),
                damaged_message(message, chance).SerializeToString(),
            ]
        )
        with contextlib.suppress(tf.errors.ResourceExhaustedError):  # one value may stand for any number
            assert tf.io.parse_tensor(data, dtype).dtype == dtype

    return read


def some_state():
    words, weights = tf.Variable([b"a", b"bc"]), tf.Variable(np.float32([[1, 2, 3], [4, 5, 6]]))
    return tf.train.Checkpoint(words=words, layers=[{"w": weights}], step=tf.Variable(7))


def values_of(state):
    return [each.numpy().tolist() for each in (state.words, state.layers[0]["w"], state.step)]


@reader(tf.errors.DataLossError)
def checkpoint_bytes(folder):
    prefix = some_state().write(str(folder / "state"))
    sound = {path: path.read_bytes() for path in sorted(folder.glob("state.*"))}

    def read(chance):
        victim, state = chance.choice(list(sound)), some_state()
        for path, data in sound.items():
            path.write_bytes(damaged(data, chance) if path == victim else data)
        state.step.assign(0)
        state.read(prefix).assert_consumed()
        assert values_of(state) == values_of(some_state())

    return read


@reader(tf.errors.OpError, ValueError)
def checkpoint_index(folder):
    prefix = some_state().write(str(folder / "state"))
    sound = (folder / "state.index").read_bytes()
    entries = bundle_table.decode(sound)
    (_, _, *index), _ = bundle_table.read_varints(sound, len(sound) - 48, 4)
    place = next(bundle_table._pairs(bundle_table._block_at(sound, *index)))[1]
    blocks = [index, bundle_table.read_varints(place, 0, 2)[0]]

    def read(chance):
        if chance.random() < 0.5:
            key = chance.choice(sorted(entries))
            entry = damaged_message(BundleEntryProto.FromString(entries[key]), chance) if key else None
            table = bundle_table.encode(
                entries | {key: entry.SerializeToString() if key else damaged(entries[key], chance)}
            )
        else:
            start, size = chance.choice(blocks)
            block = damaged(sound[start : start + size + 1], chance).ljust(size + 1, b"\0")[: size + 1]
            seal = struct.pack("<I", records.mask(records.crc32c(block)))
            table = sound[:start] + block + seal + sound[start + size + 5 :]
        (folder / "state.index").write_bytes(table)
        for name, _ in tf.train.list_variables(prefix):
            tf.train.load_variable(prefix, name)
        some_state().read(prefix).expect_partial()

    return read


def a_network(x, weights):
    image = tf.nn.conv2d(tf.reshape(tf.tile(x, [1, 4]), [-1, 3, 4, 1]), tf.ones([2, 2, 1, 2]), 1, "SAME")
    y = tf.reduce_sum(tf.nn.max_pool2d(image, 2, 2, "VALID"), [1, 2])
    y = tf.concat([y, tf.gather(x @ weights, [1, 0], axis=1)], 1)[:, 1::2]
    y = tf.cond(y[0, 0] > 0, lambda: tf.nn.softmax(y), lambda: tf.pad(y[:, :1], [[0, 0], [1, 0]]))
    return tf.identity(tf.map_fn(lambda row: tf.cumsum(row) * 2, tf.transpose(y)), "y")


SPEC = tf.TensorSpec([None, 3], name="x")


@reader(tf.errors.OpError, ValueError, TypeError)
def graphs(folder):
    traced = tf.function(lambda x: a_network(x, tf.ones([3, 2])), autograph=False).get_concrete_function(SPEC)
    sound = traced.graph.as_graph_def()

    def read(chance):
        graph_def = damaged_message(sound, chance)
        with (
            contextlib.suppress(Interrupted),
            interrupting_after(1),
            tf.Graph().as_default(),
            tf.compat.v1.Session() as session,
        ):
            x, y = tf.import_graph_def(graph_def, return_elements=["x:0", "y:0"])
            session.run(y, {x: np.ones((2, 3))})

    return read


@reader(tf.errors.OpError, ValueError, TypeError, OSError)
def saved_models(folder):
    model = tf.Module()
    model.weights = [tf.Variable(tf.ones([3, 2]))]
    model.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [0.5, 2.0]), 0.0)
    model.run = tf.function(
        lambda x: a_network(x, model.weights[0]) * model.table[tf.constant(1)], [SPEC], False
    )
    tf.saved_model.save(model, folder, model.run)
    data = (folder / "saved_model.pb").read_bytes()

    def read(chance):
        broken = graph_protos.SavedModel.FromString(data)
        meta = broken.meta_graphs[0]
        part = chance.choice([meta.object_graph_def, meta.object_graph_def, meta.graph_def.library, broken])
        part.CopyFrom(damaged_message(part, chance))
        (folder / "saved_model.pb").write_bytes(
            damaged(data, chance) if chance.random() < 0.2 else broken.SerializeToString()
        )
        with contextlib.suppress(Interrupted), interrupting_after(1):
            loaded = tf.saved_model.load(folder)
            # A model that has lost a part is a model without that part.
            functions = [
                getattr(loaded, "run", None),
                *getattr(getattr(loaded, "signatures", None), "_signatures", {}).values(),
            ]
            for function in filter(callable, functions):
                function(x=tf.ones([2, 3]))

    return read


def a_dataset():
    return tf.data.Dataset.range(6).map(
        lambda n: {"n": n, "pair": (tf.fill([2], n), tf.strings.as_string(n))}
    )


def damaged_records(data, path, chance):
    """Write a record file with damage in its bytes, or in one record under its checksum."""
    path.write_bytes(data)
    parts = list(records.read(path))
    at = chance.randrange(len(parts))
    if parts[at][:1] == b"\x08" and chance.random() < 0.5:
        parts[at] = damaged_message(protos.TensorProto.FromString(parts[at]), chance).SerializeToString()
    else:
        parts[at : at + 1] = chance.choice([[damaged(parts[at], chance)]] * 4 + [[], [parts[at]] * 2])
    path.write_bytes(chance.choice([damaged(data, chance), b"".join(map(records.frame, parts))]))


def assert_all_fit(dataset):
    count = 0
    for count, element in enumerate(dataset, 1):  # noqa: B007
        for tensor, spec in zip(*map(tf.nest.flatten, (element, dataset.element_spec)), strict=True):
            assert spec.is_compatible_with(tensor) and np.asarray(tensor).dtype == spec.dtype.as_numpy_dtype
    return count


@reader(tf.errors.DataLossError, tf.errors.InvalidArgumentError)
def dataset_caches(folder):
    dataset = a_dataset().cache(str(folder / "cache"))
    list(dataset)
    sound = (folder / "cache.elements").read_bytes()

    def read(chance):
        damaged_records(sound, folder / "cache.elements", chance)
        assert assert_all_fit(dataset) == 6

    return read


@reader(tf.errors.DataLossError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError)
def saved_datasets(folder):
    a_dataset().save(str(folder))
    sound = (folder / "dataset.json").read_bytes()

    def read(chance):
        index = json.loads(sound)
        index[chance.choice(sorted(index))] = chance.choice(
            [None, -5, 2**70, "x", [], [[]], ["tuple", 3], {}]
        )
        (folder / "dataset.json").write_bytes(
            chance.choice([damaged(sound, chance), json.dumps(index).encode()])
        )
        assert assert_all_fit(tf.data.Dataset.load(str(folder))) == 6

    return read


@reader(tf.errors.InvalidArgumentError)
def sounds(folder):
    sound = tf.audio.encode_wav(np.linspace(-1, 1, 12, dtype=np.float32).reshape(6, 2), 8000).numpy()
    return lambda chance: tf.audio.decode_wav(damaged(sound, chance), *chance.choices([-1, 1, 9], k=2))


def resealed_png(data):
    """A PNG file with the checksums of its chunks made right."""
    data, at = bytearray(data), 8
    while at + 12 <= len(data) and (end := at + 8 + int.from_bytes(data[at : at + 4])) + 4 <= len(data):
        data[end : end + 4], at = zlib.crc32(data[at + 4 : end]).to_bytes(4), end + 4
    return bytes(data)


@reader(tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError)
def images(folder):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    sound = [tf.io.encode_png(pixels.astype(np.uint16) * 257).numpy()]
    for kind, mode in zip(
        ["PNG", "PNG", "JPEG", "JPEG", "GIF", "BMP", "BMP", "WEBP"],
        ["RGB", "P", "RGB", "L", "P", "RGB", "P", "RGB"],
    ):
        Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), kind)
        sound.append(file.getvalue())

    def read(chance):
        data = damaged(chance.choice(sound), chance)
        tf.io.decode_image(resealed_png(data) if data[1:4] == b"PNG" else data, chance.choice([0, 3]))

    return read
