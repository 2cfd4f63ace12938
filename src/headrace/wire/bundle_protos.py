"""The messages in checkpoints, with the field names and numbers of TensorFlow's format."""

from headrace.wire.protos import define, message_class

define(
    "checkpoint",
    {
        "BundleHeaderProto": "num_shards=1:int32 endianness=2:int32 version=3:BundleHeaderProto.Version",
        "BundleHeaderProto.Version": "producer=1:int32 min_consumer=2:int32",
        "BundleEntryProto": """
            dtype=1:int32 shape=2:TensorShapeProto shard_id=3:int32 offset=4:int64 size=5:int64
            crc32c=6:fixed32 slices=7:BundleEntryProto.Slice[]
        """,
        "BundleEntryProto.Slice": "extent=1:BundleEntryProto.Extent[]",
        "BundleEntryProto.Extent": "start=1:int64 has_length|length=2:int64",
        "TrackableObjectGraph": "nodes=1:TrackableObjectGraph.Node[]",
        "TrackableObjectGraph.Node": """
            children=1:TrackableObjectGraph.Child[] attributes=2:TrackableObjectGraph.Attribute[]
            slot_variables=3:TrackableObjectGraph.Slot[] has_checkpoint_values=5:TrackableObjectGraph.Flag
        """,
        "TrackableObjectGraph.Child": "node_id=1:int32 local_name=2:string",
        "TrackableObjectGraph.Attribute": "name=1:string full_name=2:string checkpoint_key=3:string",
        "TrackableObjectGraph.Slot": """
            original_variable_node_id=1:int32 slot_name=2:string slot_variable_node_id=3:int32
        """,
        "TrackableObjectGraph.Flag": "value=1:bool",
        "CheckpointState": """
            model_checkpoint_path=1:string all_model_checkpoint_paths=2:string[]
            all_model_checkpoint_timestamps=3:double[] last_preserved_timestamp=4:double
        """,
    },
)

BundleHeaderProto = message_class("BundleHeaderProto")
BundleEntryProto = message_class("BundleEntryProto")
TrackableObjectGraph = message_class("TrackableObjectGraph")
CheckpointState = message_class("CheckpointState")
