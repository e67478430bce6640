"""Serializes job arguments as readable JSON that round-trips by value and type."""

from jobkit.arguments.dumping import Call, dump_call, dump_value
from jobkit.arguments.loading import Loader, read_call
from jobkit.arguments.serializers import register_serializer

__all__ = ["Call", "Loader", "dump_call", "dump_value", "read_call", "register_serializer"]
