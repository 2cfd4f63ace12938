"""A model server with TensorFlow Serving's REST and gRPC interfaces. It needs the extra `serve`."""

from headrace.core import extras

with extras.needing("serve", "Serving"):
    from headrace.serve.config import Batching, ModelConfig, Settings
    from headrace.serve.rest import RestApp
    from headrace.serve.server import ModelServer

__all__ = ["Batching", "ModelConfig", "ModelServer", "RestApp", "Settings"]
