"""TensorFlow Serving's gRPC interface, and gRPC's standard health check."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from headrace.core import errors
from headrace.core.dtypes import as_dtype
from headrace.serve import examples, proto_tensors, protos
from headrace.serve.failures import STATUSES, brief, describe, invalid, not_found
from headrace.serve.server import ModelServer, Ticket, convert
from headrace.serve.signature import Arrays, Signature
from headrace.serve.version import Version
from headrace.wire.tensors import to_proto

_PREDICTION, _MODELS = "tensorflow.serving.PredictionService", "tensorflow.serving.ModelService"
_SIGNATURES_TYPE = "type.googleapis.com/tensorflow.serving.SignatureDefMap"

_Method = Callable[[Any, int], Awaitable[Any]]  # from a request and its size to a response


def new_server(server: ModelServer) -> grpc.aio.Server:
    """A gRPC server for the models, with no port yet."""
    options = {
        "grpc.max_receive_message_length": min(server.settings.max_request_bytes, 2**31 - 1),
        "grpc.so_reuseport": 0,  # or a second server would silently share the port
    }
    return grpc.aio.server(handlers=_Services(server).handlers(), options=list(options.items()))


class _Services:
    def __init__(self, server: ModelServer) -> None:
        self._server, self._limit = server, server.settings.max_request_bytes

    def handlers(self) -> list[Any]:
        services: dict[str, dict[str, tuple[Any, _Method]]] = {
            _PREDICTION: {
                "Predict": (protos.PredictRequest, self._predict),
                "Classify": (protos.ExamplesRequest, self._classify),
                "Regress": (protos.ExamplesRequest, self._regress),
                "GetModelMetadata": (protos.GetModelMetadataRequest, self._metadata),
            },
            _MODELS: {"GetModelStatus": (protos.GetModelStatusRequest, self._status)},
            "grpc.health.v1.Health": {"Check": (protos.HealthCheckRequest, self._health)},
        }
        return [
            grpc.method_handlers_generic_handler(
                service, {name: self._handler(name, *entry) for name, entry in methods.items()}
            )
            for service, methods in services.items()
        ]

    def _handler(self, name: str, request_class: Any, method: _Method) -> Any:
        # It takes bytes, since gRPC would report a message that does not parse as the server's fault.
        async def handle(data: bytes, context: Any) -> bytes:
            began, request, code = time.perf_counter(), request_class(), errors.CANCELLED
            try:
                _parse(request, data)
                response = (await method(request, len(data))).SerializeToString()
                code = errors.OK
                return response
            except Exception as error:
                code, message = describe(error)
            finally:
                if spec := getattr(request, "model_spec", None):
                    model = spec.name if spec.name in self._server.models else ""
                    self._server.metrics.record(model, name, "GRPC", code, time.perf_counter() - began)
            return await context.abort(grpc.StatusCode[STATUSES[code][0]], message)

        return grpc.unary_unary_rpc_method_handler(handle)

    def _find(self, spec: Any) -> tuple[Any, int | None, str | None]:
        """The model, and the number or label of the version that is wanted."""
        if not spec.name:
            raise invalid("The request needs model_spec.name.")
        number = spec.version.value if spec.HasField("version") else None
        label = spec.version_label if spec.HasField("version_label") else None
        return self._server.model(spec.name, number), number, label

    async def _run(
        self, request: Any, size: int, read: Callable[[Signature], Arrays]
    ) -> tuple[Arrays, Arrays, dict[str, Any]]:
        """The inputs that `read` gives, the outputs, and the response's `ModelSpec`."""
        model, number, label = self._find(request.model_spec)
        version: Version = model.version(number, label)
        signature = version.signature(request.model_spec.signature_name)
        with Ticket(self._server) as ticket:
            ticket.hold(size)
            arrays = await convert(size, read, signature)
            ticket.hold(sum([array.nbytes for array in arrays.values()]))
            outputs = await model.scheduler.run(signature, arrays)
        spec = {"name": model.config.name, "version": {"value": version.number}}
        return arrays, outputs, spec | {"signature_name": signature.name}

    async def _predict(self, request: Any, size: int) -> Any:
        wanted = list(request.output_filter)

        def read(signature: Signature) -> Arrays:
            if len(set(wanted)) < len(wanted) or not signature.outputs.keys() >= set(wanted):
                names = list(signature.outputs)
                raise invalid(f"output_filter may name each of {names} once, but is {brief(wanted)}.")
            return proto_tensors.read_inputs(request.inputs, signature, self._limit)

        _, outputs, spec = await self._run(request, size, read)
        outputs = {name: outputs[name] for name in wanted or outputs}
        size = sum([array.nbytes for array in outputs.values()])
        return await convert(size, self._prediction, outputs, spec)

    def _prediction(self, outputs: Arrays, spec: dict[str, Any]) -> Any:
        listed = not self._server.settings.enable_serialization_as_tensor_content
        tensors = {
            name: to_proto(each, as_dtype(each.dtype), listed=listed) for name, each in outputs.items()
        }
        return protos.PredictResponse(outputs=tensors, model_spec=spec)

    async def _run_examples(self, method: str, request: Any, size: int) -> tuple[Arrays, int, dict[str, Any]]:
        def read(signature: Signature) -> Arrays:
            examples.check_signature(signature, method)
            return examples.read_message(request.input, signature, self._limit)

        arrays, outputs, spec = await self._run(request, size, read)
        return outputs, len(arrays["inputs"]), spec

    async def _classify(self, request: Any, size: int) -> Any:
        outputs, count, spec = await self._run_examples("classify", request, size)
        labels, scores = examples.classes(outputs, count)
        response = protos.ClassificationResponse(model_spec=spec)
        for row in zip(labels.tolist(), scores.tolist()):
            classes = [{"label": label, "score": score} for label, score in zip(*row)]
            response.result.classifications.add(classes=classes)
        return response

    async def _regress(self, request: Any, size: int) -> Any:
        outputs, count, spec = await self._run_examples("regress", request, size)
        values = [{"value": value} for value in examples.regressions(outputs, count).tolist()]
        return protos.RegressionResponse(result={"regressions": values}, model_spec=spec)

    async def _metadata(self, request: Any, size: int) -> Any:
        model, number, label = self._find(request.model_spec)
        if set(request.metadata_field) != {"signature_def"}:
            raise invalid(
                f"metadata_field must be ['signature_def'], not {brief([*request.metadata_field])}."
            )
        version = model.version(number, label)
        packed = {"type_url": _SIGNATURES_TYPE, "value": version.definitions.SerializeToString()}
        spec = {"name": model.config.name, "version": {"value": version.number}}
        return protos.GetModelMetadataResponse(model_spec=spec, metadata={"signature_def": packed})

    async def _status(self, request: Any, size: int) -> Any:
        model, number, label = self._find(request.model_spec)
        response = protos.GetModelStatusResponse()
        for version, (state, code, message) in model.statuses(number, label).items():
            status = {"error_code": code, "error_message": message.encode(errors="replace")}
            response.model_version_status.add(version=version, state=state, status=status)
        return response

    async def _health(self, request: Any, size: int) -> Any:
        if request.service not in ("", _PREDICTION, _MODELS):
            raise not_found(f"There is no service {brief(request.service)}.")
        return protos.HealthCheckResponse(status="SERVING" if self._server.is_ready else "NOT_SERVING")


def _parse(request: Any, data: bytes) -> None:
    try:
        request.ParseFromString(data)
    except DecodeError:
        request.Clear()
        raise invalid("The request is not a well-formed message of this method's type.") from None
