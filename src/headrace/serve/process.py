"""A process that does nothing but serve: its ports, its signals, and how it ends."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import signal
import socket
import sys
from collections.abc import Iterator

import uvicorn
import uvloop

from headrace.serve import rpc
from headrace.serve.failures import log
from headrace.serve.rest import RestApp
from headrace.serve.server import ModelServer


class _HttpServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # one handler stops both servers


def run(server: ModelServer, host: str, rest_port: int, grpc_port: int) -> None:
    """Serve until SIGTERM or SIGINT, then finish what was accepted. Raises OSError if a port is taken.

    A port of 0 leaves that interface off.
    """
    # Parsing makes lists by the thousand, and each collection that they set off delays every request.
    gc.set_threshold(200_000)
    # A thread that is compiling makes the others wait this long, each time that they need the interpreter.
    sys.setswitchinterval(0.0005)
    try:
        uvloop.run(_serve(server, host, rest_port, grpc_port))
    finally:
        server.close()


async def _serve(server: ModelServer, host: str, rest_port: int, grpc_port: int) -> None:
    stopping, grace = asyncio.Event(), server.settings.rest_api_timeout_in_ms / 1000
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    interfaces = []
    async with contextlib.AsyncExitStack() as cleanup:
        if grpc_port:
            grpc_server = rpc.new_server(server)
            try:
                grpc_server.add_insecure_port(_address(host, grpc_port))
            except RuntimeError:
                raise OSError(f"gRPC cannot listen on {_address(host, grpc_port)}.") from None
            await grpc_server.start()
            cleanup.push_async_callback(grpc_server.stop, None)
            interfaces.append(f"gRPC on {_address(host, grpc_port)}")
        if rest_port:
            http_server = _http_server(server, grace)
            http = asyncio.create_task(http_server.serve([_listen(host, rest_port)]))
            http.add_done_callback(lambda _: stopping.set())
            interfaces.append(f"REST on {_address(host, rest_port)}")
        log.info("Listening: %s", ", ".join(interfaces))
        await stopping.wait()
        log.info("Stopping, once %d requests in progress are answered", server.in_progress)
        draining = [grpc_server.stop(grace)] if grpc_port else []
        if rest_port:
            http_server.should_exit = True
            draining.append(http)
        await asyncio.gather(*draining)


def _http_server(server: ModelServer, grace: float) -> _HttpServer:
    config = uvicorn.Config(
        RestApp(server),
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=620,  # longer than load balancers wait, or they would use a dead connection
        timeout_graceful_shutdown=int(grace) + 1,
    )
    return _HttpServer(config)


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        raise OSError(f"REST cannot listen on {_address(host, port)}: {error.strerror}.") from None
