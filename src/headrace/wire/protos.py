"""The messages in record files and event files, with the field names and numbers of TensorFlow's format."""

from headrace.core import dtypes
from headrace.wire.schema import define, message_class

define(
    "example",
    {
        "BytesList": "value=1:bytes[]",
        "FloatList": "value=1:float[]",
        "Int64List": "value=1:int64[]",
        "Feature": "kind|bytes_list=1:BytesList kind|float_list=2:FloatList kind|int64_list=3:Int64List",
        "Features": "feature=1:{string}Feature",
        "FeatureList": "feature=1:Feature[]",
        "FeatureLists": "feature_list=1:{string}FeatureList",
        "Example": "features=1:Features",
        "SequenceExample": "context=1:Features feature_lists=2:FeatureLists",
    },
)

_ENUM_NAMES = {"float16": "half", "float32": "float", "float64": "double"}
_QUANTIZED = "DT_QINT8=11 DT_QUINT8=12 DT_QINT32=13 DT_QINT16=15 DT_QUINT16=16"  # only to be named
_DATA_TYPES = [
    f"DT_{_ENUM_NAMES.get(dtype.name, dtype.name).upper()}={dtype.as_datatype_enum}"
    for dtype in sorted(dtypes.ANY, key=lambda dtype: dtype.as_datatype_enum)
]
define(
    "tensor",
    {
        "TensorShapeProto": "dim=2:TensorShapeProto.Dim[] unknown_rank=3:bool",
        "TensorShapeProto.Dim": "size=1:int64 name=2:string",
        "TensorProto": """
            dtype=1:DataType tensor_shape=2:TensorShapeProto version_number=3:int32 tensor_content=4:bytes
            half_val=13:int32[] float_val=5:float[] double_val=6:double[] int_val=7:int32[]
            string_val=8:bytes[] scomplex_val=9:float[] int64_val=10:int64[] bool_val=11:bool[]
            dcomplex_val=12:double[] uint32_val=16:uint32[] uint64_val=17:uint64[]
        """,
    },
    enums={"DataType": " ".join(["DT_INVALID=0", *_DATA_TYPES, _QUANTIZED])},
)

define(
    "event",
    {
        "HistogramProto": """
            min=1:double max=2:double num=3:double sum=4:double sum_squares=5:double
            bucket_limit=6:double[] bucket=7:double[]
        """,
        "SummaryMetadata": """
            plugin_data=1:SummaryMetadata.PluginData display_name=2:string summary_description=3:string
            data_class=4:DataClass
        """,
        "SummaryMetadata.PluginData": "plugin_name=1:string content=2:bytes",
        "Summary": "value=1:Summary.Value[]",
        "Summary.Image": "height=1:int32 width=2:int32 colorspace=3:int32 encoded_image_string=4:bytes",
        "Summary.Audio": """
            sample_rate=1:float num_channels=2:int64 length_frames=3:int64 encoded_audio_string=4:bytes
            content_type=5:string
        """,
        "Summary.Value": """
            node_name=7:string tag=1:string metadata=9:SummaryMetadata value|simple_value=2:float
            value|obsolete_old_style_histogram=3:bytes value|image=4:Summary.Image
            value|histo=5:HistogramProto value|audio=6:Summary.Audio value|tensor=8:TensorProto
        """,
        "SessionLog": "status=1:SessionLog.SessionStatus checkpoint_path=2:string msg=3:string",
        "TaggedRunMetadata": "tag=1:string run_metadata=2:bytes",
        # The parts of NodeDef, GraphDef and RunMetadata that TensorBoard needs to draw a graph.
        "NodeOutline": "name=1:string op=2:string input=3:string[]",
        "GraphOutline": "node=1:NodeOutline[]",
        "FunctionOutline": "pre_optimization_graph=2:GraphOutline",
        "RunOutline": "function_graphs=4:FunctionOutline[]",
        "SourceMetadata": "writer=1:string",
        "Event": """
            wall_time=1:double step=2:int64 what|file_version=3:string what|graph_def=4:bytes
            what|summary=5:Summary what|session_log=7:SessionLog what|tagged_run_metadata=8:TaggedRunMetadata
            what|meta_graph_def=9:bytes source_metadata=10:SourceMetadata
        """,
    },
    enums={
        "DataClass": """
            DATA_CLASS_UNKNOWN=0 DATA_CLASS_SCALAR=1 DATA_CLASS_TENSOR=2 DATA_CLASS_BLOB_SEQUENCE=3
        """,
        "SessionLog.SessionStatus": "STATUS_UNSPECIFIED=0 START=1 STOP=2 CHECKPOINT=3",
    },
)

BytesList = message_class("BytesList")
FloatList = message_class("FloatList")
Int64List = message_class("Int64List")
Feature = message_class("Feature")
Features = message_class("Features")
FeatureList = message_class("FeatureList")
FeatureLists = message_class("FeatureLists")
Example = message_class("Example")
SequenceExample = message_class("SequenceExample")
TensorShapeProto = message_class("TensorShapeProto")
TensorProto = message_class("TensorProto")
HistogramProto = message_class("HistogramProto")
SummaryMetadata = message_class("SummaryMetadata")
Summary = message_class("Summary")
SessionLog = message_class("SessionLog")
GraphOutline = message_class("GraphOutline")
RunOutline = message_class("RunOutline")
Event = message_class("Event")
