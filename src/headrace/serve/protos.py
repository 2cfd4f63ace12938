"""TensorFlow Serving's messages, with its field names and numbers."""

from headrace.wire import graph_protos  # noqa: F401  (defines the tensor and signature messages)
from headrace.wire.schema import define, message_class

define(
    "serving_api",
    {
        "Int64Value": "value=1:int64",
        "ModelSpec": """
            name=1:string version_choice|version=2:Int64Value version_choice|version_label=4:string
            signature_name=3:string
        """,
        "PredictRequest": "model_spec=1:ModelSpec inputs=2:{string}TensorProto output_filter=3:string[]",
        "PredictResponse": "outputs=1:{string}TensorProto model_spec=2:ModelSpec",
        # Examples stay serialized, as that is how a model takes them.
        "ExampleList": "examples=1:bytes[] context=2:bytes",
        "ExampleInput": "kind|example_list=1:ExampleList kind|example_list_with_context=2:ExampleList",
        "ExamplesRequest": "model_spec=1:ModelSpec input=2:ExampleInput",  # to classify or to regress
        "ScoredClass": "label=1:bytes score=2:float",
        "Classifications": "classes=1:ScoredClass[]",
        "ClassificationResult": "classifications=1:Classifications[]",
        "ClassificationResponse": "result=1:ClassificationResult model_spec=2:ModelSpec",
        "Regression": "value=1:float",
        "RegressionResult": "regressions=1:Regression[]",
        "RegressionResponse": "result=1:RegressionResult model_spec=2:ModelSpec",
        "SignatureDefMap": "signature_def=1:{string}SignatureDef",
        "GetModelMetadataRequest": "model_spec=1:ModelSpec metadata_field=2:string[]",
        "GetModelMetadataResponse": "model_spec=1:ModelSpec metadata=2:{string}Any",
        "GetModelStatusRequest": "model_spec=1:ModelSpec",
        "StatusProto": "error_code=1:int32 error_message=2:string",
        "ModelVersionStatus": "version=1:int64 state=2:ModelVersionStatus.State status=3:StatusProto",
        "GetModelStatusResponse": "model_version_status=1:ModelVersionStatus[]",
        "HealthCheckRequest": "service=1:string",
        "HealthCheckResponse": "status=1:HealthCheckResponse.Status",
        "PredictLog": "request=1:PredictRequest",
        "ExamplesLog": "request=1:ExamplesRequest",
        "PredictionLog": """
            log_type|classify_log=2:ExamplesLog log_type|regress_log=3:ExamplesLog
            log_type|predict_log=6:PredictLog
        """,
    },
    enums={
        "ModelVersionStatus.State": "UNKNOWN=0 START=10 LOADING=20 AVAILABLE=30 UNLOADING=40 END=50",
        "HealthCheckResponse.Status": "UNKNOWN=0 SERVING=1 NOT_SERVING=2",
    },
)

define(
    "serving_config",
    {
        "BoolValue": "value=1:bool",
        "StringValue": "value=1:string",
        "VersionPolicy": """
            choice|latest=100:VersionPolicy.Latest choice|all=101:VersionPolicy.All
            choice|specific=102:VersionPolicy.Specific
        """,
        "VersionPolicy.Latest": "num_versions=1:uint32",
        "VersionPolicy.All": "",
        "VersionPolicy.Specific": "versions=1:int64[]",
        "ModelConfig": """
            name=1:string base_path=2:string model_platform=4:string model_version_policy=7:VersionPolicy
            version_labels=8:{string}int64
        """,
        "ModelConfigList": "config=1:ModelConfig[]",
        "ModelServerConfig": "model_config_list=1:ModelConfigList",
        "BatchingParameters": """
            max_batch_size=1:Int64Value batch_timeout_micros=2:Int64Value max_enqueued_batches=3:Int64Value
            num_batch_threads=4:Int64Value thread_pool_name=5:StringValue allowed_batch_sizes=6:int64[]
            pad_variable_length_inputs=7:bool enable_large_batch_splitting=8:BoolValue
            max_execution_batch_size=9:Int64Value
        """,
        "PrometheusConfig": "enable=1:bool path=2:string",
        "MonitoringConfig": "prometheus_config=1:PrometheusConfig",
    },
)

BatchingParameters = message_class("BatchingParameters")
ClassificationResponse = message_class("ClassificationResponse")
ExamplesRequest = message_class("ExamplesRequest")
GetModelMetadataRequest = message_class("GetModelMetadataRequest")
GetModelMetadataResponse = message_class("GetModelMetadataResponse")
GetModelStatusRequest = message_class("GetModelStatusRequest")
GetModelStatusResponse = message_class("GetModelStatusResponse")
HealthCheckRequest = message_class("HealthCheckRequest")
HealthCheckResponse = message_class("HealthCheckResponse")
ModelServerConfig = message_class("ModelServerConfig")
MonitoringConfig = message_class("MonitoringConfig")
PredictRequest = message_class("PredictRequest")
PredictResponse = message_class("PredictResponse")
PredictionLog = message_class("PredictionLog")
RegressionResponse = message_class("RegressionResponse")
SignatureDefMap = message_class("SignatureDefMap")
