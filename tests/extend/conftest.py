import pytest
import tensorflow as tf

from headrace import extend
from headrace.core.device import devices
from headrace.core.op import OPS


@pytest.fixture(autouse=True)
def leave_nothing_registered():
    before = set(OPS), set(devices.custom), set(extend.passes.registered)
    yield
    extend.loading._take_back(*before)
    tf.config.set_soft_device_placement(True)
    tf.debugging.set_log_device_placement(False)
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], [])


@pytest.fixture
def three_cpus():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
