"""Runs in TensorFlow's environment: exports a model there, and calls the server with the published stubs."""

import os
import sys
import time

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_log_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

address, base = sys.argv[1:]
channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)


def request(spec, output_filter=(), **inputs):
    tensors = {name: tf.make_tensor_proto(value) for name, value in inputs.items()}
    return predict_pb2.PredictRequest(model_spec=spec, inputs=tensors, output_filter=output_filter)


def zoo(signature=""):
    return {"name": "zoo", "signature_name": signature}


def failure(method, message):
    try:
        method(message)
    except grpc.RpcError as error:
        return error.code().name


def states(name):
    message = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": name})
    try:
        answer = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(message)
    except grpc.RpcError:
        return {}
    return {each.version: (each.state, each.status.error_message) for each in answer.model_version_status}


x = np.float32([[1, 2]])
answer = stub.Predict(request(zoo(), x=x))
assert list(answer.outputs["y"].float_val) == [7, 10]
spec = answer.model_spec
assert (spec.name, spec.version.value, spec.signature_name) == ("zoo", 7, "serving_default")

for dtype in "bool int8 uint8 int32 int64 uint64 float16 bfloat16 float32 float64 complex64".split():
    for values in 1, [[0, 1, 100]], []:
        given = np.array(values).astype(tf.as_dtype(dtype).as_numpy_dtype)
        back = tf.make_ndarray(stub.Predict(request(zoo(dtype), x=given)).outputs["y"])
        np.testing.assert_array_equal(back, given, strict=True)

answer = stub.Predict(request(zoo("pair"), ["tag_bytes"], a=x, tag=[b"\xff\0"]))
assert {name: list(each.string_val) for name, each in answer.outputs.items()} == {"tag_bytes": [b"\xff\0"]}

assert failure(stub.Predict, request({"name": "absent"}, x=x)) == "NOT_FOUND"
assert failure(stub.Predict, request({"name": "zoo", "version": {"value": 0}}, x=x)) == "NOT_FOUND"
assert failure(stub.Predict, request({"name": "zoo", "version_label": "a"}, x=x)) == "INVALID_ARGUMENT"
assert failure(stub.Predict, request(zoo(), x=np.float64(x))) == "INVALID_ARGUMENT"
assert failure(stub.Predict, request(zoo(), ["z"], x=x)) == "INVALID_ARGUMENT"
assert failure(stub.Predict, request(zoo())) == "INVALID_ARGUMENT"

Metadata = get_model_metadata_pb2.GetModelMetadataRequest
signatures = get_model_metadata_pb2.SignatureDefMap()
answer = stub.GetModelMetadata(Metadata(model_spec=zoo(), metadata_field=["signature_def"]))
assert answer.metadata["signature_def"].Unpack(signatures) and answer.model_spec.version.value == 7
assert signatures.signature_def["pair"].inputs["tag"].dtype == tf.string.as_datatype_enum
assert failure(stub.GetModelMetadata, Metadata(model_spec=zoo())) == "INVALID_ARGUMENT"

example = {"features": {"feature": {"x": {"float_list": {"value": [1.5]}}}}}
context = {"features": {"feature": {"n": {"int64_list": {"value": [2]}}}}}
given = {"example_list": {"examples": [example]}}
result = stub.Classify(
    classification_pb2.ClassificationRequest(model_spec=zoo("classify"), input=given)
).result
assert [(each.label, each.score) for each in result.classifications[0].classes] == [
    ("up", 1.5),
    ("down", -1.5),
]
given = {"example_list_with_context": {"examples": [example], "context": context}}
result = stub.Regress(regression_pb2.RegressionRequest(model_spec=zoo("regress"), input=given)).result
assert [each.value for each in result.regressions] == [3]

# A model of TensorFlow's own making, with awkward names, a default and warm-up requests.
model = tf.Module()
model.calls = tf.Variable(0.0)


@tf.function(input_signature=[tf.TensorSpec([None], name="In/put"), tf.TensorSpec([], name="step")])
def serve(x, step=tf.constant(1.0)):  # noqa: B008
    return {"Out put": x + model.calls.assign_add(step)}


tf.saved_model.save(model, f"{base}/unfinished", serve)
message = request({"name": "theirs"}, **{"In/put": [10.0]})
os.makedirs(f"{base}/unfinished/assets.extra")
with tf.io.TFRecordWriter(f"{base}/unfinished/assets.extra/tf_serving_warmup_requests") as writer:
    writer.write(prediction_log_pb2.PredictionLog(predict_log={"request": message}).SerializeToString())
os.rename(f"{base}/unfinished", f"{base}/1")
while states("theirs").get(1, (0,))[0] < get_model_status_pb2.ModelVersionStatus.AVAILABLE:
    time.sleep(0.05)
assert states("theirs") == {1: (get_model_status_pb2.ModelVersionStatus.AVAILABLE, "")}, states("theirs")
assert list(stub.Predict(message).outputs["Out put"].float_val) == [12]
