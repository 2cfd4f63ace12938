"""DLPack. HEADRACE_TEST_PEERS names a Python, of this one's version, that has PyTorch and JAX."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

dlpack = tf.experimental.dlpack
NUMPY_TYPES = "bool int8 uint16 int32 uint64 float16 float32 float64 complex64 complex128".split()


def memory(tensor):
    return np.asarray(tensor, copy=False)


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
@pytest.mark.parametrize("shape", [(), (2, 3), (0, 2)])
def test_numpy_shares_memory_both_ways(dtype, shape):
    array = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    for tensor in (dlpack.from_dlpack(array), dlpack.from_dlpack(array.__dlpack__())):
        back = np.from_dlpack(tensor)
        assert (tensor.dtype.name, tensor.shape, back.flags.writeable) == (dtype, shape, False)
        np.testing.assert_array_equal(back, array, strict=True)
        assert np.shares_memory(back, array) or not array.size
    assert array.flags.writeable


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.experimental.float8_e4m3fn, tf.experimental.float8_e5m2])
def test_dtypes_that_numpy_cannot_send(dtype):
    tensor = tf.constant(np.array([1.5, -2], dtype.as_numpy_dtype))
    back = dlpack.from_dlpack(dlpack.to_dlpack(tensor))
    assert back.dtype == dtype and back.numpy().tolist() == [1.5, -2]
    assert np.shares_memory(memory(back), memory(tensor))


def test_views_are_sent_in_row_major_order_and_taken_in_any():
    array = np.arange(6.0).reshape(2, 3)
    reversed_rows = np.from_dlpack(tf.constant(array)[::-1])
    assert reversed_rows.flags.c_contiguous
    np.testing.assert_array_equal(reversed_rows, array[::-1])
    np.testing.assert_array_equal(
        tf.function(lambda x: x * x + x - 1 + x)(dlpack.from_dlpack(array.T)), (array**2 + 2 * array - 1).T
    )


def test_a_copy_is_the_takers_own():
    tensor = tf.constant([1.0, 2.0])
    np.from_dlpack(tensor, copy=True)[0] = 5
    np.testing.assert_array_equal(tensor, [1, 2])


def test_shared_memory_outlives_its_tensor_and_updates_of_its_variable():
    variable = tf.Variable(tf.zeros(5000))
    step = tf.function(lambda: variable.assign_add(tf.ones(5000)) * 2)
    shared = []
    for update in (step, step, lambda: variable.assign_add(tf.ones(5000)), step):
        result = tf.convert_to_tensor(update())
        shared.append((np.from_dlpack(variable.value()), np.from_dlpack(result)))
        del result
    gc.collect()
    assert [(value.max(), result.max()) for value, result in shared] == [(1, 2), (2, 4), (3, 3), (4, 8)]


def test_a_variable_does_not_follow_borrowed_memory():
    array = np.ones((2, 2), np.float32)
    made, assigned = tf.Variable(dlpack.from_dlpack(array)), tf.Variable(tf.zeros(4))
    assigned.assign(tf.reshape(dlpack.from_dlpack(array), [4]))
    array[:] = 7
    assert made.numpy().max() == assigned.numpy().max() == 1


def test_what_cannot_be_shared_is_refused():
    capsule = dlpack.to_dlpack(tf.constant(1))
    dlpack.from_dlpack(capsule)
    for mistake, message in [
        (lambda: dlpack.from_dlpack(capsule), "used once"),
        (lambda: dlpack.from_dlpack([1]), "needs a DLPack capsule"),
        (lambda: dlpack.to_dlpack(tf.constant("a")), "no dtype for string"),
        (lambda: dlpack.to_dlpack(tf.Variable(1).handle), "no dtype for resource"),
        (lambda: dlpack.to_dlpack(tf.Variable(1)), "needs an eager tensor"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            mistake()
    with pytest.raises(BufferError, match="no dtype for string"):
        np.from_dlpack(tf.constant("a"))


WITH_PEERS = """
import sys
sys.path.append(sys.argv[1])
import jax, jax.numpy as jnp, numpy as np, tensorflow as tf, torch

dlpack = tf.experimental.dlpack
address = lambda tensor: np.asarray(tensor, copy=False).ctypes.data
for name in ("float32", "bfloat16", "float16", "int32", "uint8", "bool", "complex64"):
    values = np.arange(64).reshape(8, 8).astype(tf.as_dtype(name).as_numpy_dtype)
    ours = tf.constant(values)
    for theirs in (torch.from_dlpack(ours), torch.from_dlpack(dlpack.to_dlpack(ours))):
        assert (theirs.data_ptr(), theirs.dtype) == (address(ours), getattr(torch, name))
        assert theirs.tolist() == values.tolist()
    theirs = theirs.clone()
    for back in (dlpack.from_dlpack(theirs), dlpack.from_dlpack(torch.utils.dlpack.to_dlpack(theirs))):
        assert (address(back), back.dtype.name) == (theirs.data_ptr(), name)
        assert back.numpy().tolist() == values.tolist()

    assert jnp.from_dlpack(ours).tolist() == values.tolist()
    theirs = jnp.array(values)
    back = dlpack.from_dlpack(theirs)
    assert (address(back), back.dtype.name) == (theirs.unsafe_buffer_pointer(), name)
    assert back.numpy().tolist() == values.tolist()
    assert jnp.from_dlpack(back).unsafe_buffer_pointer() == address(back)  # JAX shares only aligned memory
assert torch.from_dlpack(tf.range(3)[::-1]).tolist() == [2, 1, 0]
print("shared")
"""


def test_pytorch_and_jax_share_memory_both_ways():
    peers = os.environ.get("HEADRACE_TEST_PEERS")
    if not peers:
        pytest.skip("HEADRACE_TEST_PEERS does not name a Python that has PyTorch and JAX")
    ask = "import sysconfig; print(sysconfig.get_path('platlib'))"
    packages = subprocess.check_output([peers, "-c", ask], text=True).strip()
    done = subprocess.run([sys.executable, "-c", WITH_PEERS, packages], capture_output=True, text=True)
    assert done.stdout == "shared\n", done.stderr
