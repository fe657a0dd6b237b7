"""The protocol's message classes, from the descriptor that `make proto` writes.

tritonclient, kserve and mlserver each put the same names in protobuf's default pool, where a second copy
fails to load. So ours have a pool of their own, and no generated module.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE_NAME = "inference.GRPCInferenceService"

POOL = descriptor_pool.DescriptorPool()
POOL.Add(
    descriptor_pb2.FileDescriptorSet.FromString(
        files("svmserve.server.transport.oip").joinpath("inference.binpb").read_bytes()
    ).file[0]
)


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"inference.{name}"))
