"""tf.saved_model: models as folders that TensorFlow and model servers read."""

from headrace.core.resources import Asset
from headrace.saving.model.folder import ASSETS as ASSETS_DIRECTORY
from headrace.saving.model.folder import GRAPH_FILE as SAVED_MODEL_FILENAME_PB
from headrace.saving.model.folder import TEXT_GRAPH_FILE as SAVED_MODEL_FILENAME_PBTXT
from headrace.saving.model.folder import VARIABLES as VARIABLES_DIRECTORY
from headrace.saving.model.folder import VARIABLES as VARIABLES_FILENAME
from headrace.saving.model.folder import contains_saved_model
from headrace.saving.model.load import load
from headrace.saving.model.options import LoadOptions, SaveOptions
from headrace.saving.model.save import save
from headrace.saving.model.signatures import DEFAULT_KEY as DEFAULT_SERVING_SIGNATURE_DEF_KEY
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

ASSETS_KEY = "saved_model_assets"
CLASSIFY_INPUTS = PREDICT_INPUTS = REGRESS_INPUTS = "inputs"
CLASSIFY_METHOD_NAME = "tensorflow/serving/classify"
CLASSIFY_OUTPUT_CLASSES = "classes"
CLASSIFY_OUTPUT_SCORES = "scores"
GPU = "gpu"
PREDICT_METHOD_NAME = "tensorflow/serving/predict"
PREDICT_OUTPUTS = REGRESS_OUTPUTS = "outputs"
REGRESS_METHOD_NAME = "tensorflow/serving/regress"
SAVED_MODEL_SCHEMA_VERSION = 1
SERVING = "serve"
TPU = "tpu"
TRAINING = "train"

__getattr__ = _lazy_getattr(__name__)
