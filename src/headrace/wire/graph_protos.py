"""The messages of graph files and SavedModels, with the field names and numbers of TensorFlow's format."""

from headrace.wire import protos  # noqa: F401  (defines the tensor messages)
from headrace.wire.schema import define, message_class

# Fields of this type are carried along unread.
_OPAQUE = "Opaque"

define(
    "graph",
    {
        _OPAQUE: "",
        "Any": "type_url=1:string value=2:bytes",
        "AttrValue": """
            value|s=2:bytes value|i=3:int64 value|f=4:float value|b=5:bool value|type=6:DataType
            value|shape=7:TensorShapeProto value|tensor=8:TensorProto value|list=1:AttrValue.ListValue
            value|func=10:NameAttrList value|placeholder=9:string
        """,
        "AttrValue.ListValue": """
            s=2:bytes[] i=3:int64[] f=4:float[] b=5:bool[] type=6:DataType[] shape=7:TensorShapeProto[]
            tensor=8:TensorProto[] func=9:NameAttrList[]
        """,
        "NameAttrList": "name=1:string attr=2:{string}AttrValue",
        "NodeDef": f"""
            name=1:string op=2:string input=3:string[] device=4:string attr=5:{{string}}AttrValue
            experimental_debug_info=6:{_OPAQUE} experimental_type=7:{_OPAQUE}
        """,
        "DtypeAndShape": "dtype=1:DataType shape=2:TensorShapeProto",
        "OpDef": """
            name=1:string input_arg=2:OpDef.ArgDef[] output_arg=3:OpDef.ArgDef[] control_output=20:string[]
            attr=4:OpDef.AttrDef[] summary=5:string description=6:string is_commutative=18:bool
            is_aggregate=16:bool is_stateful=17:bool allows_uninitialized_input=19:bool
        """,
        "OpDef.ArgDef": """
            name=1:string description=2:string type=3:DataType type_attr=4:string number_attr=5:string
            type_list_attr=6:string handle_data=7:DtypeAndShape[] is_ref=16:bool
        """,
        "OpDef.AttrDef": """
            name=1:string type=2:string default_value=3:AttrValue description=4:string has_minimum=5:bool
            minimum=6:int64 allowed_values=7:AttrValue
        """,
        "OpList": "op=1:OpDef[]",
        "FunctionDef": """
            signature=1:OpDef attr=5:{string}AttrValue arg_attr=7:{uint32}FunctionDef.ArgAttrs
            resource_arg_unique_id=8:{uint32}uint32 node_def=3:NodeDef[] ret=4:{string}string
            control_ret=6:{string}string
        """,
        "FunctionDef.ArgAttrs": "attr=1:{string}AttrValue",
        "GradientDef": "function_name=1:string gradient_func=2:string",
        "RegisteredGradient": "gradient_func=1:string registered_op_type=2:string",
        "FunctionDefLibrary": """
            function=1:FunctionDef[] gradient=2:GradientDef[] registered_gradients=3:RegisteredGradient[]
        """,
        "VersionDef": "producer=1:int32 min_consumer=2:int32 bad_consumers=3:int32[]",
        "GraphDef": f"""
            node=1:NodeDef[] versions=4:VersionDef version=3:int32 library=2:FunctionDefLibrary
            debug_info=5:{_OPAQUE}
        """,
    },
)

define(
    "struct",
    {
        "StructuredValue": """
            kind|none_value=1:NoneValue kind|float64_value=11:double kind|int64_value=12:sint64
            kind|string_value=13:string kind|bool_value=14:bool kind|tensor_shape_value=31:TensorShapeProto
            kind|tensor_dtype_value=32:DataType kind|tensor_spec_value=33:TensorSpecProto
            kind|type_spec_value=34:TypeSpecProto kind|bounded_tensor_spec_value=35:TensorSpecProto
            kind|list_value=51:ListValue kind|tuple_value=52:TupleValue kind|dict_value=53:DictValue
            kind|named_tuple_value=54:NamedTupleValue kind|tensor_value=55:TensorProto
            kind|numpy_value=56:TensorProto
        """,
        "NoneValue": "",
        "TensorSpecProto": "name=1:string shape=2:TensorShapeProto dtype=3:DataType",
        "TypeSpecProto": """
            type_spec_class=1:TypeSpecProto.TypeSpecClass type_state=2:StructuredValue
            type_spec_class_name=3:string num_flat_components=4:int32
        """,
        "ListValue": "values=1:StructuredValue[]",
        "TupleValue": "values=1:StructuredValue[]",
        "DictValue": "fields=1:{string}StructuredValue",
        "NamedTupleValue": "name=1:string values=2:PairValue[]",
        "PairValue": "key=1:string value=2:StructuredValue",
    },
    enums={
        "TypeSpecProto.TypeSpecClass": """
            UNKNOWN=0 SPARSE_TENSOR_SPEC=1 INDEXED_SLICES_SPEC=2 RAGGED_TENSOR_SPEC=3 TENSOR_ARRAY_SPEC=4
            DATA_DATASET_SPEC=5 DATA_ITERATOR_SPEC=6 OPTIONAL_SPEC=7 PER_REPLICA_SPEC=8 VARIABLE_SPEC=9
            ROW_PARTITION_SPEC=10 REGISTERED_TYPE_SPEC=12 EXTENSION_TYPE_SPEC=13
        """
    },
)

define(
    "saved_object_graph",
    {
        "VariableDef": """
            variable_name=1:string initial_value_name=6:string initializer_name=2:string
            snapshot_name=3:string
            save_slice_info_def=4:SaveSliceInfoDef is_resource=5:bool trainable=7:bool
            synchronization=8:VariableSynchronization aggregation=9:VariableAggregation
        """,
        "SaveSliceInfoDef": """
            full_name=1:string full_shape=2:int64[] var_offset=3:int64[] var_shape=4:int64[]
        """,
        "SavedObjectGraph": "nodes=1:SavedObject[] concrete_functions=2:{string}SavedConcreteFunction",
        "SavedObject": """
            children=1:SavedObject.Reference[] dependencies=15:SavedObject.Reference[]
            slot_variables=3:SavedObject.Slot[] kind|user_object=4:SavedUserObject kind|asset=5:SavedAsset
            kind|function=6:SavedFunction kind|variable=7:SavedVariable
            kind|bare_concrete_function=8:SavedBareConcreteFunction kind|constant=9:SavedConstant
            kind|resource=10:SavedResource kind|captured_tensor=12:CapturedTensor
            saveable_objects=11:{string}SaveableObject registered_name=13:string
            serialized_user_proto=14:Any registered_saver=16:string
        """,
        "SavedObject.Reference": "node_id=1:int32 local_name=2:string",
        "SavedObject.Slot": """
            original_variable_node_id=1:int32 slot_name=2:string slot_variable_node_id=3:int32
        """,
        "SavedUserObject": "identifier=1:string version=2:VersionDef metadata=3:string",
        "SavedAsset": "asset_file_def_index=1:int32",
        "SavedFunction": "concrete_functions=1:string[] function_spec=2:FunctionSpec",
        "FunctionSpec": """
            fullargspec=1:StructuredValue is_method=2:bool input_signature=5:StructuredValue
            jit_compile=6:int32
        """,
        "SavedVariable": """
            dtype=1:DataType shape=2:TensorShapeProto trainable=3:bool
            synchronization=4:VariableSynchronization
            aggregation=5:VariableAggregation name=6:string device=7:string
        """,
        "SavedBareConcreteFunction": """
            concrete_function_name=1:string argument_keywords=2:string[] allowed_positional_arguments=3:int64
            function_spec=4:FunctionSpec
        """,
        "SavedConstant": "operation=1:string",
        "SavedResource": "device=1:string",
        "CapturedTensor": "name=1:string concrete_function=2:string",
        "SaveableObject": "save_function=2:int32 restore_function=3:int32",
        "SavedConcreteFunction": """
            bound_inputs=2:int32[] canonicalized_input_signature=3:StructuredValue
            output_signature=4:StructuredValue
        """,
    },
    enums={
        "VariableSynchronization": """
            VARIABLE_SYNCHRONIZATION_AUTO=0 VARIABLE_SYNCHRONIZATION_NONE=1
            VARIABLE_SYNCHRONIZATION_ON_WRITE=2
            VARIABLE_SYNCHRONIZATION_ON_READ=3
        """,
        "VariableAggregation": """
            VARIABLE_AGGREGATION_NONE=0 VARIABLE_AGGREGATION_SUM=1 VARIABLE_AGGREGATION_MEAN=2
            VARIABLE_AGGREGATION_ONLY_FIRST_REPLICA=3
        """,
    },
)

define(
    "meta_graph",
    {
        "SaverDef": """
            filename_tensor_name=1:string save_tensor_name=2:string restore_op_name=3:string
            max_to_keep=4:int32
            sharded=5:bool keep_checkpoint_every_n_hours=6:float version=7:SaverDef.CheckpointFormatVersion
        """,
        "CollectionDef": """
            kind|node_list=1:CollectionDef.NodeList kind|bytes_list=2:CollectionDef.BytesList
            kind|int64_list=3:CollectionDef.Int64List kind|float_list=4:CollectionDef.FloatList
            kind|any_list=5:CollectionDef.AnyList
        """,
        "CollectionDef.NodeList": "value=1:string[]",
        "CollectionDef.BytesList": "value=1:bytes[]",
        "CollectionDef.Int64List": "value=1:int64[]",
        "CollectionDef.FloatList": "value=1:float[]",
        "CollectionDef.AnyList": "value=1:Any[]",
        "TensorInfo": """
            encoding|name=1:string encoding|coo_sparse=4:TensorInfo.CooSparse
            encoding|composite_tensor=5:TensorInfo.CompositeTensor dtype=2:DataType
            tensor_shape=3:TensorShapeProto
        """,
        "TensorInfo.CooSparse": """
            values_tensor_name=1:string indices_tensor_name=2:string dense_shape_tensor_name=3:string
        """,
        "TensorInfo.CompositeTensor": "type_spec=1:TypeSpecProto components=2:TensorInfo[]",
        "SignatureDef": """
            inputs=1:{string}TensorInfo outputs=2:{string}TensorInfo method_name=3:string
            defaults=4:{string}TensorProto
        """,
        "AssetFileDef": "tensor_info=1:TensorInfo filename=2:string",
        "MetaGraphDef": """
            meta_info_def=1:MetaGraphDef.MetaInfoDef graph_def=2:GraphDef saver_def=3:SaverDef
            collection_def=4:{string}CollectionDef signature_def=5:{string}SignatureDef
            asset_file_def=6:AssetFileDef[] object_graph_def=7:SavedObjectGraph
        """,
        "MetaGraphDef.MetaInfoDef": """
            meta_graph_version=1:string stripped_op_list=2:OpList any_info=3:Any tags=4:string[]
            tensorflow_version=5:string tensorflow_git_version=6:string stripped_default_attrs=7:bool
            function_aliases=8:{string}string
        """,
        "SavedModel": "saved_model_schema_version=1:int64 meta_graphs=2:MetaGraphDef[]",
    },
    enums={"SaverDef.CheckpointFormatVersion": "LEGACY=0 V1=1 V2=2"},
)

PRODUCER = 2474  # the GraphDef version of the TensorFlow release whose ops we follow

AssetFileDef = message_class("AssetFileDef")
AttrValue = message_class("AttrValue")
CollectionDef = message_class("CollectionDef")
FunctionDef = message_class("FunctionDef")
FunctionDefLibrary = message_class("FunctionDefLibrary")
FunctionSpec = message_class("FunctionSpec")
GraphDef = message_class("GraphDef")
MetaGraphDef = message_class("MetaGraphDef")
NameAttrList = message_class("NameAttrList")
NodeDef = message_class("NodeDef")
SaveSliceInfoDef = message_class("SaveSliceInfoDef")
SavedModel = message_class("SavedModel")
SavedObjectGraph = message_class("SavedObjectGraph")
SaverDef = message_class("SaverDef")
SignatureDef = message_class("SignatureDef")
StructuredValue = message_class("StructuredValue")
TensorInfo = message_class("TensorInfo")
VariableDef = message_class("VariableDef")
VersionDef = message_class("VersionDef")
