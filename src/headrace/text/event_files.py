"""Event files: the writers that `tf.summary` uses, their ops, and reading them back."""

from __future__ import annotations

import itertools
import os
import platform
import time
from collections.abc import Iterator
from typing import Any

from headrace.core import dtypes, errors
from headrace.core.dtypes import as_dtype
from headrace.core.errors import Invalid
from headrace.core.op import Effect
from headrace.core.tensor import Array, Tensor
from headrace.text.kernels import host_op, items, require_scalar, shown
from headrace.wire import files, protos, records, tensors

WriteSummary = host_op(
    "WriteSummary(writer: resource, step: int64, tensor: T, tag: string, summary_metadata: string)",
    effect=Effect.WRITES,
    T=dtypes.ANY - {dtypes.resource, dtypes.variant},
)
WriteRawProtoSummary = host_op(
    "WriteRawProtoSummary(writer: resource, step: int64, tensor: string)", effect=Effect.WRITES
)

_file_numbers = itertools.count()


class EventFile:
    """The object inside a writer's handle. Events are flushed at once, so that a crash loses none."""

    def __init__(self, folder: str, suffix: str) -> None:
        files.makedirs(folder)
        name = f"events.out.tfevents.{int(time.time())}.{platform.node()}.{os.getpid()}.{next(_file_numbers)}"
        self._writer = records.TFRecordWriter(files.join(folder, name + suffix))
        self.is_open = True
        self.write(file_version="brain.Event:2", source_metadata={"writer": "headrace"})

    def write(self, **fields: Any) -> None:
        """Add an `Event` with these fields."""
        if not self.is_open:
            raise errors.NotFoundError(None, None, "This summary writer is closed.")
        self._writer.write(protos.Event(wall_time=time.time(), **fields).SerializeToString())
        self._writer.flush()

    def close(self) -> None:
        self.is_open = False
        self._writer.close()


def parse_message(message: Any, data: bytes) -> Any:
    """An instance of the class `message`. Raises `Invalid`."""
    from google.protobuf.message import DecodeError

    try:
        return message.FromString(data)
    except DecodeError:
        raise Invalid(f"{shown(data)} is not a serialized {message.__name__}.") from None


@WriteSummary.shape
@WriteRawProtoSummary.shape
def _write_shape(writer: Tensor, step: Tensor, *others: Tensor) -> None:
    require_scalar(step, "step")


@WriteSummary.kernel
def _write_kernel(writer: Array, step: Array, tensor: Array, tag: Array, metadata: Array) -> None:
    value = {"tag": tag.item().decode(), "tensor": tensors.to_proto(tensor, as_dtype(tensor.dtype))}
    if metadata.item():
        value["metadata"] = parse_message(protos.SummaryMetadata, metadata.item())
    writer.item().write(step=int(step), summary={"value": [value]})


@WriteRawProtoSummary.kernel
def _write_raw_kernel(writer: Array, step: Array, summaries: Array) -> None:
    writer.item().write(step=int(step), summary=parse_message(protos.Summary, b"".join(items(summaries))))


def summary_iterator(path: files.Path) -> Iterator[Any]:
    """The `Event` messages in an event file."""
    return map(protos.Event.FromString, records.read(path))
