"""TensorFlow Serving's REST interface, as an ASGI application."""

from __future__ import annotations

import asyncio
import json
import re
import time
import zlib
from typing import Any, NamedTuple

from google.protobuf import json_format
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from headrace.core import errors
from headrace.serve import examples, json_dense, json_tensors
from headrace.serve.failures import STATUSES, TooLarge, brief, describe, invalid, not_found, unavailable
from headrace.serve.json_tensors import dump, plain
from headrace.serve.server import ModelServer, Ticket, convert
from headrace.serve.signature import Arrays, Signature
from headrace.serve.version import Version

_JSON = "application/json"
_MODEL = r"(?i)/v1/models/([^/:]+)(?:/versions/0*([0-9]{1,18})|/labels/([^/:]+))?"
_ROUTES = {
    "POST": re.compile(_MODEL + "(?-i::(predict|classify|regress))"),
    "GET": re.compile(_MODEL + "(?-i:/(metadata))?"),
}


class _Route(NamedTuple):
    name: str
    number: int | None
    label: str | None
    method: str


class RestApp:
    """Run it with any ASGI server, or mount it in a Starlette or FastAPI application."""

    def __init__(self, server: ModelServer) -> None:
        self._server, self._settings = server, server.settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        began, route, code = time.perf_counter(), None, errors.OK
        path, request = scope["path"].removeprefix(scope.get("root_path", "")), Request(scope, receive)
        try:
            if route := _route(request.method, path):
                answer = await self._infer(route, request) if request.method == "POST" else self._get(route)
                response = Response(answer, media_type=_JSON)
            else:
                response = self._other_page(request.method, path)
        except Exception as error:
            code, message = describe(error)
            status = 413 if isinstance(error, TooLarge) else STATUSES[code][1]
            text = json.dumps({"error": message}, ensure_ascii=False)
            response = Response(text.encode(errors="backslashreplace"), status, media_type=_JSON)
        if route:
            # Names that clients make up would add series without end.
            name = route.name if route.name in self._server.models else ""
            self._server.metrics.record(name, route.method, "REST", code, time.perf_counter() - began)
        await response(scope, receive, send)

    def _other_page(self, method: str, path: str) -> Response:
        if method == "GET" and path == self._settings.metrics_path:
            return Response(self._server.metrics.page(), media_type="text/plain; version=0.0.4")
        if method in ("GET", "HEAD") and path in ("/healthz", "/readyz"):
            if path == "/readyz" and not self._server.is_ready:
                raise unavailable("A model has no version to serve.")
            return Response(dump({"status": "ok"}), media_type=_JSON)
        advice = "POST to /v1/models/NAME:predict, :classify or :regress, or GET /v1/models/NAME[/metadata]."
        refusal = invalid if path.startswith("/v1/") else not_found
        raise refusal(f"Malformed request: {method} {path[:200]}. {advice}")

    def _get(self, route: _Route) -> bytes:
        model = self._server.model(route.name, route.number)
        if route.method == "metadata":
            return _metadata(route.name, model.version(route.number, route.label))
        entries = [
            {
                "version": str(number),
                "state": status.state,
                "status": {"error_code": STATUSES[status.code][0], "error_message": status.message},
            }
            for number, status in model.statuses(route.number, route.label).items()
        ]
        return json.dumps({"model_version_status": entries}, indent=1).encode()

    async def _infer(self, route: _Route, request: Request) -> bytes:
        model = self._server.model(route.name, route.number)
        version, milliseconds = (
            model.version(route.number, route.label),
            self._settings.rest_api_timeout_in_ms,
        )
        try:
            with Ticket(self._server) as ticket:
                async with asyncio.timeout(milliseconds / 1000):
                    body = await self._read_body(request, ticket)
                    signature, arrays, as_rows = await convert(len(body), self._decode, route, version, body)
                    outputs = await model.scheduler.run(signature, arrays)
                size = sum([array.nbytes for array in outputs.values()])
                if route.method == "predict":
                    return await convert(size, json_tensors.write_outputs, outputs, as_rows)
                return await convert(size, _write_results, route.method, outputs, len(arrays["inputs"]))
        except TimeoutError:
            problem = f"The request took more than {milliseconds:,} ms (--rest_api_timeout_in_ms)."
            raise errors.DeadlineExceededError(None, None, problem) from None
        except ClientDisconnect:
            raise errors.CancelledError(None, None, "The client went away.") from None

    async def _read_body(self, request: Request, ticket: Ticket) -> bytes:
        limit, headers = self._settings.max_request_bytes, dict(request.scope["headers"])
        if int(headers.get(b"content-length", 0)) > limit:
            raise TooLarge("The request", limit)
        chunks, size = [], 0
        async for chunk in request.stream():
            if chunk:
                if (size := size + len(chunk)) > limit:
                    raise TooLarge("The request", limit)
                ticket.hold(len(chunk))
                chunks.append(chunk)
        body, encoding = b"".join(chunks), headers.get(b"content-encoding", b"identity").lower()
        if encoding == b"gzip":
            body = await asyncio.to_thread(_unzip, body, limit)
            ticket.hold(len(body))
        elif encoding != b"identity":
            raise invalid(f"Content-Encoding may be gzip, but not {brief(encoding.decode('latin-1'))}.")
        return body

    def _decode(self, route: _Route, version: Version, body: bytes) -> tuple[Signature, Arrays, bool]:
        """The signature, its inputs, and whether they came as rows."""
        if route.method == "predict" and (dense := json_dense.read(body, version)):
            return dense
        document = json_tensors.parse(body)
        signature = version.signature(json_tensors.signature_name(document))
        if route.method == "predict":
            return signature, json_tensors.read_inputs(document, signature), "instances" in document
        examples.check_signature(signature, route.method)
        return signature, examples.read_json(document, signature, self._settings.max_request_bytes), True


def _route(method: str, path: str) -> _Route | None:
    if method not in _ROUTES or not (match := _ROUTES[method].fullmatch(path)):
        return None
    name, number, label, verb = match.groups()
    return _Route(name, None if number is None else int(number), label, verb or "status")


def _unzip(body: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj(16 + zlib.MAX_WBITS)
    try:
        body = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise invalid(f"The request is not valid gzip: {error}.") from None
    if len(body) > limit:
        raise TooLarge("The request, once unpacked,", limit)
    if not stream.eof or stream.unused_data:
        raise invalid("The request is not one whole gzip stream.")
    return body


def _write_results(method: str, outputs: Arrays, count: int) -> bytes:
    if method == "regress":
        return dump({"results": plain(examples.regressions(outputs, count))})
    labels, scores = map(plain, examples.classes(outputs, count))
    return dump({"results": [list(zip(*row)) for row in zip(labels, scores)]})


def _metadata(name: str, version: Version) -> bytes:
    signatures: Any = json_format.MessageToDict(
        version.definitions, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    spec = {"name": name, "signature_name": "", "version": str(version.number)}
    return json.dumps({"model_spec": spec, "metadata": {"signature_def": signatures}}, indent=1).encode()
