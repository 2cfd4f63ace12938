"""`headrace build`, from a model's file to a running C program."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from c_programs import STRICT, link, run_tool

from headrace import cli
from headrace.deploy import targets

HOST = targets.host_triple()
MACHINES = {"x86_64": "X86-64", "aarch64": "AArch64", "armv7": "ARM", "i686": "Intel 80386"}

BOTH_MODELS = """
#include <stdio.h>
#include "cnn.h"
#include "lstm.h"

static char workspace[CNN_WORKSPACE_BYTES + LSTM_WORKSPACE_BYTES];
static float image[CNN_IN_IMAGE_SIZE], classes[CNN_OUT_OUTPUT_0_SIZE], scores[LSTM_OUT_OUTPUT_0_SIZE];
static int32_t words[LSTM_IN_WORDS_SIZE];

int main(void) {
    if (!fread(image, sizeof image, 1, stdin) || !fread(words, sizeof words, 1, stdin)) return 1;
    if (cnn_run(image, classes, workspace) != CNN_OK) return 2;
    if (lstm_run(words, scores, workspace + 1) != LSTM_OK) return 3;
    fwrite(classes, sizeof classes, 1, stdout);
    fwrite(scores, sizeof scores, 1, stdout);
    words[5] = 50;
    return lstm_run(words, scores, workspace) == LSTM_FAILED_GATHERV2 ? 0 : 4;
}
"""


def build(*arguments):
    return cli.main(["build", *map(str, arguments)])


def save(folder, function, *specs, **members):
    module = tf.Module()
    module.members, module.function = list(members.values()), tf.function(function, input_signature=specs)
    tf.saved_model.save(module, str(folder), signatures=module.function)
    return folder


def run_natively(folder, body, header="model.h"):
    source = f'#include <stdio.h>\n#include "{header}"\nint main(void) {{\n{body}\nreturn 0;\n}}\n'
    return run_tool(*link(folder, HOST, source)).decode()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder with a CNN as a .keras file and an LSTM as a SavedModel, inputs, and Python's answers."""
    folder, layers, numbers = tmp_path_factory.mktemp("models"), keras.layers, np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    cnn = keras.Sequential([
        keras.Input((20, 20, 3), name="image"), layers.Conv2D(32, 3, padding="same"),
        layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D(),
        layers.SeparableConv2D(20, 3, strides=2, activation="gelu"),
        layers.Flatten(), layers.Dropout(0.5), layers.Dense(128, activation="relu"),
        layers.Dense(10, activation="softmax"),
    ])  # fmt: skip
    for weight in cnn.layers[1].weights:
        weight.assign(numbers.uniform(0.5, 1.5, weight.shape))
    lstm = keras.Sequential([
        keras.Input((None,), dtype="int32", name="words"), layers.Embedding(50, 24, "normal"),
        layers.LSTM(48, dropout=0.2), layers.Dense(3),
    ])  # fmt: skip
    cnn.save(folder / "cnn.keras")
    lstm.export(folder / "lstm", verbose=False)
    inputs = (
        numbers.normal(size=(2, 20, 20, 3)).astype(np.float32),
        numbers.integers(0, 50, (2, 11), np.int32),
    )
    return folder, inputs, np.concatenate([np.ravel(cnn(inputs[0])), np.ravel(lstm(inputs[1]))])


def build_both(folder, output, *options):
    assert build(folder / "cnn.keras", "--batch", 2, "-o", output, *options) == 0
    assert build(folder / "lstm", "--shape", "words=2,11", "-o", output, *options) == 0


def check_answers(models, output, triple, cpu=None):
    _, inputs, wanted = models
    found = run_tool(
        *link(output, triple, BOTH_MODELS, cpu=cpu), input=b"".join(array.tobytes() for array in inputs)
    )
    np.testing.assert_allclose(np.frombuffer(found, np.float32), wanted, 1e-4, 1e-6, strict=True)


@pytest.mark.parametrize("triple", targets.PROCESSORS)
def test_two_models_in_one_program(triple, models, tmp_path):
    build_both(models[0], tmp_path, "--target", triple)
    for name in ("cnn", "lstm"):
        listing = run_tool(
            "readelf", "-W", "--file-header", "--syms", "--sections", tmp_path / f"{name}.o"
        ).decode()
        assert re.search(f"Machine: .*{MACHINES[triple.split('-')[0]]}\n", listing)
        symbols = re.findall(r"(?:GLOBAL|WEAK) +\w+ +(\w+) (\S+)", listing)
        assert [symbol for section, symbol in symbols if section != "UND"] == [f"{name}_run"]
        assert {symbol for section, symbol in symbols if section == "UND"} <= {
            "memcpy",
            "_GLOBAL_OFFSET_TABLE_",
        }
        assert not re.search(r"\] \.(data|bss)", listing)  # nothing is writable, so calls may overlap
    check_answers(models, tmp_path, triple)


@pytest.mark.parametrize(("triple", "cpu"), [(HOST, "native"), ("armv7-linux-gnueabihf", "cortex-a7")])
def test_for_a_chosen_processor(triple, cpu, models, tmp_path):
    build_both(models[0], tmp_path, "--target", triple, "--cpu", cpu)
    check_answers(models, tmp_path, triple, cpu)


def test_llvm_knows_every_processor(tmp_path, capfd):
    model = save(tmp_path / "model", lambda x: x * x + 1, tf.TensorSpec([9]))
    for triple, cpus in targets.PROCESSORS.items():
        for cpu in cpus:
            assert build(model, "--target", triple, "--cpu", cpu, "-o", tmp_path) == 0
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("triple", "cpu", "instruction", "tool"),
    [
        ("x86_64-linux-gnu", "x86-64", r"mulps .*%xmm", "x86_64-linux-gnu-objdump"),
        ("x86_64-linux-gnu", "x86-64-v3", r"vfmadd\d+ps .*%ymm", "x86_64-linux-gnu-objdump"),
        ("x86_64-linux-gnu", "x86-64-v4", r"vfmadd\d+ps .*%zmm", "x86_64-linux-gnu-objdump"),
        ("aarch64-linux-gnu", "cortex-a53", r"fmla\sv\d+\.4s", "aarch64-linux-gnu-objdump"),
        ("armv7-linux-gnueabihf", "armv7-a", r"v(mul|mla)\.f32\sq", "arm-linux-gnueabihf-objdump"),
        ("armv7-linux-gnueabihf", "cortex-a7", r"vfma\.f32\sq", "arm-linux-gnueabihf-objdump"),
    ],
)
def test_the_processors_vectors_are_used(triple, cpu, instruction, tool, tmp_path):
    model = save(tmp_path / "model", lambda x: x @ x, tf.TensorSpec([32, 32]))
    assert build(model, "--target", triple, "--cpu", cpu, "-o", tmp_path) == 0
    assert re.search(instruction, run_tool(tool, "-d", tmp_path / "model.o").decode())


def test_only_the_results_of_the_prologue_are_stored(tmp_path):
    left, right = (tf.Variable(np.full(shape, 0.5, np.float32)) for shape in ([4, 50_000], [50_000, 4]))
    model = save(
        tmp_path / "model", lambda x: x @ (left @ right), tf.TensorSpec([1, 4]), left=left, right=right
    )
    assert build(model, "-o", tmp_path) == 0
    assert (tmp_path / "model.o").stat().st_size < 4096
    body = """float x[] = {1, 2, 3, 4}, y[4]; char space[MODEL_WORKSPACE_BYTES];
        model_run(x, y, space); printf("%g", y[3]);"""
    assert run_natively(tmp_path, body) == "125000"


def test_state_checks_and_the_callers_denormals(tmp_path):
    total = tf.Variable(100)

    def accumulate(x, y):
        tf.debugging.assert_non_negative(x)
        return total.assign_add(x // y)

    model = save(tmp_path / "model", accumulate, *[tf.TensorSpec([], tf.int32)] * 2, total=total)
    assert build(model, "-o", tmp_path) == 0
    body = """
        model_state one, other; char space[MODEL_WORKSPACE_BYTES];
        int32_t x = 6, y = 2, zero = 0, negative = -1, sum;
        volatile float tiny = 1e-38f;
        model_reset(&one); model_reset(&other);
        model_run(&x, &y, &sum, &one, space); model_run(&x, &y, &sum, &one, space); printf("%d\\n", sum);
        model_run(&x, &x, &sum, &other, space); printf("%d\\n", sum);
        puts(model_status_text(model_run(&negative, &y, &sum, &one, space)));
        printf("%d\\n", model_run(&x, &zero, &sum, &one, space) == MODEL_FAILED_FLOORDIV);
        printf("%d\\n", tiny / 100 > 0);
        model_run(&x, &y, &sum, &one, space); printf("%d\\n", sum);"""
    lines = run_natively(tmp_path, body).splitlines()
    assert lines == ["106", "101", "Assert: a condition does not hold", "1", "1", "109"]


def test_names_stay_text(tmp_path):
    names = ['*/ "\\\n#error ??/', "a b", "a-b", "A_B", "int", "größe", "%"]
    function = lambda x: {name: x + number for number, name in enumerate(sorted(names))}
    model = save(tmp_path / "1", function, tf.TensorSpec([], name="x"))
    assert build(model, "-o", tmp_path) == 0
    macros = re.findall(r"#define (MODEL_1_OUT_\w+_NAME)", (tmp_path / "model_1.h").read_text())
    body = "float x = 0, y[7]; char space[MODEL_1_WORKSPACE_BYTES];"
    body += "model_1_run(&x, y, y + 1, y + 2, y + 3, y + 4, y + 5, y + 6, space);"
    body += "".join(f'printf("%s=%g;", {macro}, y[{at}]);' for at, macro in enumerate(macros))
    wanted = "".join(f"{name}={number};" for number, name in enumerate(sorted(names)))
    assert run_natively(tmp_path, body, "model_1.h") == wanted
    run_tool("g++", *STRICT, "-fsyntax-only", "-x", "c++", tmp_path / "main.c")


def test_a_keras_model_with_named_inputs_and_outputs(tmp_path):
    inputs = [keras.Input((1,), name="c"), keras.Input((1,), name="b")]
    outputs = {"ratio": inputs[0] / inputs[1], "less": inputs[0] < inputs[1]}
    keras.Model(inputs, outputs).save(tmp_path / "model.keras")
    assert build(tmp_path / "model.keras", "--batch", 1, "-o", tmp_path) == 0
    body = """float b = 4, c = 1, ratio; bool less; char space[MODEL_WORKSPACE_BYTES];
        model_run(&b, &c, &less, &ratio, space); printf("%d %g", less, ratio);"""
    assert run_natively(tmp_path, body) == "1 0.25"


def test_a_model_from_tensorflow_1(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2])
        y = x * v1.get_variable("scale", initializer=[2.0, 3.0])
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
    assert build(tmp_path / "model", "--batch", 1, "-o", tmp_path) == 0
    body = """float x[] = {5, 7}, y[2]; char space[MODEL_WORKSPACE_BYTES];
        model_run(x, y, space); printf("%g %g", y[0], y[1]);"""
    assert run_natively(tmp_path, body) == "10 21"


ROWS, SQUARE = tf.TensorSpec([None, 3], name="rows"), tf.TensorSpec([3, 3], name="square")
REFUSALS = [
    (tf.linalg.cholesky, SQUARE, [], "need Python at run time:\n  Cholesky: "),
    (lambda x: tf.boolean_mask(x, x > 0), SQUARE, [], "Where: "),
    (tf.strings.as_string, SQUARE, [], "output 'output_0' has the dtype string"),
    (tf.strings.length, tf.TensorSpec([], tf.string, "text"), [], "input 'text' has the dtype string"),
    (tf.sparse.from_dense, SQUARE, [], "output 'output_0' is not a dense tensor"),
    (tf.exp, ROWS, [], "input 'rows' has the shape [None, 3]"),
    (tf.exp, tf.TensorSpec([None, None, 3], name="x"), ["--batch", 2], "--shape x=2,N,3"),
    (tf.exp, tf.TensorSpec(None, name="x"), [], "input 'x' has no known rank"),
    (tf.exp, ROWS, ["--shape", "rows=2,4"], "which [2, 4] does not fit"),
    (tf.exp, ROWS, ["--shape", "x=2,3"], "no input 'x'. Its inputs are ['rows']"),
    (tf.exp, ROWS, ["--shape", "rows=2,3", "--batch", 5], "--batch has nothing to set"),
    (tf.exp, SQUARE, ["--batch", 2], "--batch has nothing to set"),
    (lambda x: x @ x, ROWS, ["--batch", 2], "MatMul"),
    (tf.exp, ROWS, ["--batch", 10**8, "--target", "armv7-linux-gnueabihf"], "too many for a 32-bit target"),
    (tf.exp, ROWS, ["--batch", 10**20], "too large"),
    (tf.exp, SQUARE, ["--signature", "other"], "one of ['serving_default']"),
    (tf.exp, SQUARE, ["--target", "riscv64-linux-gnu"], "aarch64-linux-gnu"),
    (tf.exp, SQUARE, ["--target", "i686-linux-android", "--cpu", "native"], "It may be: ssse3."),
    (tf.exp, SQUARE, ["--name", "../up"], "must be a letter"),
]  # fmt: skip


@pytest.mark.parametrize(("function", "spec", "options", "message"), REFUSALS)
def test_refusals_name_the_cause_and_write_nothing(function, spec, options, message, tmp_path, capsys):
    model = save(tmp_path / "model", lambda x: function(x), spec)
    assert build(model, "-o", tmp_path / "out", *options) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["absent", "absent.keras", "damaged.keras", "cut.keras"])
def test_what_is_no_model(name, models, tmp_path, capsys):
    (tmp_path / "damaged.keras").write_text("weights")
    (tmp_path / "cut.keras").write_bytes((models[0] / "cnn.keras").read_bytes()[1000:])
    assert build(tmp_path / name, "-o", tmp_path) == 2
    assert f"{name} cannot be loaded" in capsys.readouterr().err
