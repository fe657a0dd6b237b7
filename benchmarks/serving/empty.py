"""A gRPC server that does nothing, as a ceiling: `python -m benchmarks.serving.empty PORT`."""

import sys

import grpc
import uvloop

METHOD = "/Empty/Call"


async def _call(request: bytes, context: object) -> bytes:
    return b"\x08\x01"


async def _serve(port: str) -> None:
    handler = grpc.method_handlers_generic_handler(
        "Empty", {"Call": grpc.unary_unary_rpc_method_handler(_call)}
    )
    server = grpc.aio.server(handlers=[handler])
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(_serve(sys.argv[1]))
