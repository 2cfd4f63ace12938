"""A model server with TensorFlow Serving's REST and gRPC interfaces. It needs the extra `serve`."""

try:
    from headrace.serve.config import Batching, ModelConfig, Settings
    from headrace.serve.rest import RestApp
    from headrace.serve.server import ModelServer
except ModuleNotFoundError as error:
    advice = f"Serving needs the package {error.name}. Install it with: pip install 'headrace[serve]'"
    raise ModuleNotFoundError(advice, name=error.name) from error

__all__ = ["Batching", "ModelConfig", "ModelServer", "RestApp", "Settings"]
