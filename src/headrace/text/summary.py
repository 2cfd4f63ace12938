"""`tf.summary`: which writer is current, at which step, and whether it records."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

from headrace.core import dtypes
from headrace.core.context import context
from headrace.core.convert import constant, convert_to_tensor
from headrace.core.names import name_scope
from headrace.core.static import static_value
from headrace.core.tensor import EagerTensor, SymbolicTensor, Tensor, boxed
from headrace.ops import casts, control_flow
from headrace.text.event_files import EventFile, WriteRawProtoSummary, WriteSummary
from headrace.wire import files


class _State(threading.local):
    writer: SummaryWriter | None = None
    step: Any = None
    condition: Any = True


_state = _State()


class _Setting:
    """Sets fields of this thread's state for a block. It may be entered and never left."""

    def __init__(self, result: Any = None, **fields: Any) -> None:
        self._result, self._fields = result, fields
        self._saved: list[dict[str, Any]] = []

    def __enter__(self) -> Any:
        self._saved.append({name: getattr(_state, name) for name in self._fields})
        vars(_state).update(self._fields)
        return self._result

    def __exit__(self, *exception: object) -> None:
        vars(_state).update(self._saved.pop())


class SummaryWriter:
    """Where summaries go. Make one with `create_file_writer`; this base class drops them."""

    _file: EventFile | None = None
    _handle: Tensor

    def as_default(self, step: Any = None) -> contextlib.AbstractContextManager[Any]:
        """Make this the thread's writer for a block, and `step` its default step."""
        if self._file is not None and not self._file.is_open:
            raise RuntimeError("This summary writer is closed. Make another with create_file_writer.")
        return _Setting(self, writer=self, **({} if step is None else {"step": step}))

    def set_as_default(self, step: Any = None) -> None:
        """Make this the thread's writer from now on."""
        self.as_default(step).__enter__()

    def init(self) -> None:
        """A writer is ready when it is made, so this only checks that it is open."""
        self.as_default()

    def flush(self) -> None:
        """Events are written through as they come, so nothing is left to do."""

    def close(self) -> None:
        """Close the file."""
        if self._file is not None:
            self._file.close()


class FileWriter(SummaryWriter):
    def __init__(self, folder: str, suffix: str) -> None:
        self._file = EventFile(folder, suffix)
        self._handle = EagerTensor(boxed(self._file), dtypes.resource)


def _known_text(value: Any, name: str) -> str:
    if isinstance(value, Tensor):
        if (known := static_value(value)) is None:
            raise ValueError(f"`{name}` must be known while tracing. Make the writer outside the function.")
        value = known.item()
    return files.as_path(value)


def create_file_writer(
    logdir: Any,
    max_queue: int | None = None,
    flush_millis: int | None = None,
    filename_suffix: str | None = None,
    name: str | None = None,
    experimental_trackable: bool = False,
    experimental_mesh: Any = None,
) -> SummaryWriter:
    """A writer of a new event file in `logdir`. It never queues, so it is within any limit on its queue."""
    if logdir is None:
        raise ValueError("create_file_writer needs a `logdir`.")
    if experimental_trackable or experimental_mesh is not None:
        raise NotImplementedError("headrace's summary writers cannot be saved with a model or put on a mesh.")
    suffix = ".v2" if filename_suffix is None else _known_text(filename_suffix, "filename_suffix")
    return FileWriter(_known_text(logdir, "logdir"), suffix)


def create_noop_writer() -> SummaryWriter:
    """A writer that drops what it is given."""
    return SummaryWriter()


def flush(writer: SummaryWriter | None = None, name: str | None = None) -> None:
    """Flush `writer`, or the current one."""
    if writer is not None and not isinstance(writer, SummaryWriter):
        raise ValueError(f"`writer` must be a SummaryWriter, not {writer!r}.")
    if (writer := writer or _state.writer) is not None:
        writer.flush()


def get_step() -> Any:
    """This thread's default step, or None."""
    return _state.step


def set_step(step: Any) -> None:
    """Set this thread's default step. A variable is read each time that a summary is written."""
    _state.step = step


def record_if(condition: Any) -> contextlib.AbstractContextManager[None]:
    """Record summaries in a block only if `condition` holds: a bool, a tensor, or a function giving one."""
    return _Setting(condition=condition)


def _is_recording() -> Any:
    """A bool, or a symbolic tensor."""
    if _state.writer is None or _state.writer._file is None:
        return False
    condition = _state.condition() if callable(_state.condition) else _state.condition
    if hasattr(condition, "__tf_tensor__"):
        condition = convert_to_tensor(condition)
        if context.graph is not None:
            condition = context.graph.capture(condition)
        known = static_value(condition)
        return condition if known is None else bool(known)
    return condition is None or bool(condition)


def should_record_summaries() -> Tensor:
    """Whether there is a writer, and `record_if` lets it record."""
    return convert_to_tensor(_is_recording())


def record(step: Any, write: Callable[[Tensor, Tensor], Any]) -> Tensor:
    """Call `write(handle, step)` if summaries are being recorded, and say whether they are."""
    step = _state.step if step is None else step

    def run() -> Tensor:
        if step is None:
            raise ValueError("No step set. Pass `step`, or use tf.summary.experimental.set_step.")
        assert _state.writer is not None
        given = convert_to_tensor(step, dtype_hint=dtypes.int64)
        write(_state.writer._handle, casts.cast(given, dtypes.int64) if given.dtype.is_integer else given)
        return constant(True)

    recording = _is_recording()
    if isinstance(recording, SymbolicTensor):
        return control_flow.cond(recording, run, lambda: constant(False))
    return run() if recording else constant(False)


def write(tag: Any, tensor: Any, step: Any = None, metadata: Any = None, name: str | None = None) -> Tensor:
    """Record any tensor, or a function's result. `metadata` is a `SummaryMetadata` or its bytes."""
    if hasattr(metadata, "SerializeToString"):
        metadata = metadata.SerializeToString()
    metadata = b"" if metadata is None else metadata
    return record(
        step,
        lambda handle, at: WriteSummary(
            handle, at, tensor() if callable(tensor) else tensor, tag, metadata, name=name
        ),
    )


def write_raw_pb(tensor: Any, step: Any = None, name: str | None = None) -> Tensor:
    """Record serialized `Summary` messages."""
    return record(step, lambda handle, at: WriteRawProtoSummary(handle, at, tensor, name=name))


@contextlib.contextmanager
def summary_scope(
    name: str | None, default_name: str = "summary", values: Any = None
) -> Iterator[tuple[str, str]]:
    """Gives the tag for a summary called `name`, under the current name scope, and a scope for its ops."""
    name = name or default_name
    tag = context.name_scope + name
    with name_scope(re.sub(r"[^-/.\w]", "", name, flags=re.ASCII).lstrip("-/_") or default_name) as scope:
        yield tag, scope
