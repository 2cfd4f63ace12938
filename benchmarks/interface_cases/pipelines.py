"""One pass over a tf.data pipeline."""

import os

import keras
import numpy as np
import tensorflow as tf

from interface_cases.common import case, floats, integers, sentences, sequences

Dataset, AUTO = tf.data.Dataset, tf.data.AUTOTUNE


def one_pass(dataset):
    def run():
        count = 0
        for element in dataset:  # noqa: B007
            count += 1
        return count, element

    return run


def write_images(count, side, extension):
    encode = tf.io.encode_png if extension == "png" else tf.io.encode_jpeg
    paths = [f"images/{number % 3}/{number}.{extension}" for number in range(count)]
    for number, path in enumerate(paths):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        rows, columns = np.ogrid[: side + number % 7 * 5, : side + number % 5 * 9]
        waves = np.stack([np.sin(rows / (9 + k) + number) * np.cos(columns / 13) for k in range(3)], -1)
        tf.io.write_file(path, encode((waves * 100 + 120 + floats(*waves.shape) * 3).astype(np.uint8)))
    return paths


def ragged_dataset(count, longest):
    return Dataset.from_tensor_slices(tf.ragged.constant(sequences(count, longest))).map(lambda row: row)


@case("tf.data", (90, 60, 48), (40, 330, 224))
def JPEG_files_resized(count, side, size):
    def load(path):
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), channels=3), [size, size]) / 255.0

    files = Dataset.from_tensor_slices(write_images(count, side, "jpg"))
    return one_pass(files.map(load, AUTO).batch(16).prefetch(AUTO))


@case("tf.data", (90, 40, 32), (30, 270, 160))
def PNG_files_with_labels(count, side, size):
    def load(path):
        label = tf.argmax(tf.strings.split(path, "/")[-2] == ["0", "1", "2"])
        image = tf.image.convert_image_dtype(tf.io.decode_png(tf.io.read_file(path), 3), tf.float32)
        return tf.image.resize_with_pad(image, size, size), label

    write_images(count, side, "png")
    return one_pass(Dataset.list_files("images/*/*", shuffle=False).map(load, AUTO).batch(16).prefetch(AUTO))


@case("tf.data", (700, 32), (60, 200))
def random_augmentation(count, side):
    def augment(image):
        image = tf.image.resize_with_crop_or_pad(tf.cast(image, tf.float32) / 255, side + 8, side + 8)
        image = tf.image.random_flip_left_right(tf.image.random_crop(image, [side, side, 3]))
        return tf.image.random_contrast(tf.image.random_brightness(image, 0.01), 0.9, 1.1)

    tf.random.set_seed(1)
    images = Dataset.from_tensor_slices(integers(255, count, side, side, 3).astype(np.uint8))
    return one_pass(images.map(augment, AUTO).batch(20).prefetch(AUTO))


@case("tf.data", (700, 32), (60, 200))
def seeded_augmentation(count, side):
    def augment(image, number):
        seed = tf.stack([number, 7])
        image = tf.image.stateless_random_crop(tf.cast(image, tf.float32), [side - 6, side - 6, 3], seed)
        image = tf.image.stateless_random_flip_left_right(image, seed)
        return tf.image.stateless_random_saturation(image / 255, 0.7, 1.3, seed)

    images = Dataset.from_tensor_slices(integers(255, count, side, side, 3).astype(np.uint8))
    return one_pass(Dataset.zip(images, Dataset.range(count)).map(augment, AUTO).batch(20).prefetch(AUTO))


@case("tf.data", (150, 40), (40, 300))
def TFRecord_images_augmented(count, side):
    with tf.io.TFRecordWriter("images.tfrecord") as writer:
        for path in write_images(count, side, "jpg"):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(tf.io.read_file(path).numpy())
            writer.write(example.SerializeToString())

    def load(record):
        data = tf.io.parse_single_example(record, {"image": tf.io.FixedLenFeature([], tf.string)})["image"]
        image = tf.image.resize(tf.image.central_crop(tf.io.decode_jpeg(data, 3), 0.9), [side // 2] * 2)
        image = tf.image.random_hue(tf.image.random_flip_left_right(image), 0.05)
        return tf.image.per_image_standardization(image)

    tf.random.set_seed(1)
    return one_pass(tf.data.TFRecordDataset("images.tfrecord").map(load, AUTO).batch(10).prefetch(AUTO))


@case("tf.data", (60, 4000), (40, 48_000))
def spectrograms(count, samples):
    def spectrogram(wave):
        return tf.math.log(tf.abs(tf.signal.stft(wave, frame_length=255, frame_step=128)) + 1e-3)

    return one_pass(Dataset.from_tensor_slices(floats(count, samples)).map(spectrogram, AUTO).batch(20))


@case("tf.data", (300, 32), (48, 180))
def Keras_augmentation(count, side):
    augment = keras.Sequential([keras.layers.RandomFlip(), keras.layers.RandomRotation(0.1)])
    images = Dataset.from_tensor_slices(integers(255, count, side, side, 3).astype(np.float32)).batch(16)
    return one_pass(images.map(lambda x: augment(x, training=True), AUTO).prefetch(AUTO))


@case("tf.data", (90, 60, 48), (40, 330, 180))
def image_dataset_from_directory(count, side, size):
    write_images(count, side, "jpg")
    return one_pass(
        keras.utils.image_dataset_from_directory("images", image_size=(size, size), shuffle=False)
    )


@case("tf.data", (400, 8), (6000, 250))
def TextVectorization(count, batch):
    texts = Dataset.from_tensor_slices(sentences(count)).batch(batch)
    layer = keras.layers.TextVectorization(max_tokens=800, output_sequence_length=40)
    layer.adapt(sentences(300))
    return one_pass(texts.map(layer, AUTO).prefetch(AUTO))


@case("tf.data", (200,), (2500,))
def lines_split_and_looked_up(count):
    tf.io.write_file("lines.txt", "\n".join(sentences(count)))
    words = tf.lookup.KeyValueTensorInitializer([f"word{n}," for n in range(900)], np.arange(900))
    table = tf.lookup.StaticHashTable(words, -1)
    lines = tf.data.TextLineDataset("lines.txt").filter(lambda line: tf.strings.length(line) > 30)
    return one_pass(lines.map(lambda s: table.lookup(tf.strings.split(tf.strings.lower(s)))).padded_batch(32))


@case("tf.data", (500, 11), (300, 30_000))
def from_generator(count, width):
    rows = floats(count, width)
    spec = tf.TensorSpec([width]), tf.TensorSpec([], tf.int32)
    return one_pass(Dataset.from_generator(lambda: zip(rows, range(count)), output_signature=spec).batch(25))


@case("tf.data", (400, 13), (200, 20_000))
def numpy_function(count, width):
    rows = Dataset.from_tensor_slices(floats(count, width))
    return one_pass(rows.map(lambda x: tf.numpy_function(np.tanh, [x], tf.float32)).batch(25))


@case("tf.data", (300, 10), (1500, 120))
def windows_of_a_series(count, length):
    windows = Dataset.from_tensor_slices(floats(count)).window(length, shift=1, drop_remainder=True)
    return one_pass(windows.flat_map(lambda w: w.batch(length)).map(lambda w: (w[:-1], w[-1])).batch(32))


@case("tf.data", (500, 12), (4000, 120))
def timeseries_dataset_from_array(count, length):
    return one_pass(keras.utils.timeseries_dataset_from_array(floats(count, 7), floats(count), length))


@case("tf.data", (400, 20), (4000, 300))
def padded_batch(count, longest):
    return one_pass(ragged_dataset(count, longest).map(lambda x: (x[:-1], x[1:])).padded_batch(48))


@case("tf.data", (400, 40), (3000, 300))
def bucket_by_sequence_length(count, longest):
    rows = ragged_dataset(count, longest)
    return one_pass(rows.bucket_by_sequence_length(lambda x: tf.shape(x)[0], [15, 30, 120], [32] * 4))


@case("tf.data", (5, 100), (12, 3000))
def interleaved_files(files, lines):
    for number in range(files):
        tf.io.write_file(f"{number}.txt", "\n".join(map(str, range(number, lines))))
    names = Dataset.list_files("*.txt", shuffle=False)
    mixed = names.interleave(tf.data.TextLineDataset, cycle_length=4, num_parallel_calls=AUTO)
    return one_pass(mixed.batch(100).map(tf.strings.to_number))


@case("tf.data", (900, 9), (9000, 700))
def cached_shuffled_dicts(count, width):
    rows = Dataset.from_tensor_slices({"x": floats(count, width), "y": integers(10, count)})
    hot = rows.map(lambda row: (row["x"], tf.one_hot(row["y"], 10))).cache()
    return one_pass(hot.shuffle(1000, seed=3).repeat(2).batch(60).prefetch(AUTO))


@case("tf.data", (300,), (5000,))
def sampled_and_zipped(count):
    mixed = Dataset.sample_from_datasets([Dataset.range(count), Dataset.range(count, 2 * count)], seed=1)
    return one_pass(Dataset.zip(mixed, Dataset.range(2 * count)).enumerate().batch(count))


@case("tf.data", (300, 5), (3000, 300))
def reduce_and_loop_in_function(count, width):
    rows = Dataset.from_tensor_slices(floats(count, width)).batch(10)

    @tf.function
    def total():
        result = tf.zeros([width])
        for batch in rows:
            result += tf.reduce_sum(batch * batch, 0)
        return result

    return lambda: (total(), rows.reduce(0.0, lambda state, batch: state + tf.reduce_max(batch)))


@case("tf.data", (300, 4), (6000, 25))
def make_csv_dataset(count, columns):
    lines = [",".join(f"c{n}" for n in range(columns)) + ",town"]
    lines += [",".join(f"{x:.3f}" for x in row) + ",Oslo" for row in floats(count, columns)]
    tf.io.write_file("table.csv", "\n".join(lines))
    rows = tf.data.experimental.make_csv_dataset("table.csv", 32, num_epochs=1, shuffle_seed=1)
    return one_pass(rows.map(lambda row: row["c0"] + row["c1"]))


@case("tf.data", (60,), (900,))
def text_dataset_from_directory(count):
    for number, text in enumerate(sentences(count)):
        tf.io.write_file(f"texts/{number % 2}/{number}.txt", text * 4)
    texts = keras.utils.text_dataset_from_directory("texts", shuffle=False)
    return one_pass(texts.map(lambda text, label: (tf.strings.length(text), label)))


@case("tf.data", (200,), (3000,))
def sentences_tokenized_one_by_one(count):
    layer = keras.layers.TextVectorization(max_tokens=800)
    layer.adapt(sentences(300))
    rows = Dataset.from_tensor_slices(sentences(count)).map(
        lambda text: tf.concat([[1], layer(text), [2]], 0)
    )
    return one_pass(rows.shuffle(100, seed=1).padded_batch(32))


@case("tf.data", (3000, 20), (200_000, 100))
def characters_in_sequences(count, length):
    rows = Dataset.from_tensor_slices(integers(65, count)).batch(length + 1, drop_remainder=True)
    return one_pass(rows.map(lambda row: (row[:-1], row[1:])).shuffle(500, seed=1).batch(64))


@case("tf.data", (200, 20), (2000, 200))
def ragged_batches_and_running_totals(count, longest):
    totals = ragged_dataset(count, longest).scan(0, lambda total, row: (total + tf.size(row), row + total))
    return one_pass(totals.ragged_batch(16).map(lambda rows: tf.reduce_max(rows, 1)))
