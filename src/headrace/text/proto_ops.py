"""Any protobuf message's fields as tensors, and back."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED
from headrace.core.shape import Shape, compatible, merge
from headrace.core.tensor import Array, Tensor
from headrace.text.kernels import encoded, host_op, items, objects
from headrace.wire import files

LOCAL, INLINE = "local://", "bytes://"
_FIELDS = {"field_names": REQUIRED, "message_type": REQUIRED, "descriptor_source": LOCAL}
EncodeProto = host_op("EncodeProto(sizes: int32, values: Tinput_types[]) -> bytes: string", attrs=_FIELDS)
DecodeProtoV2 = host_op(
    "DecodeProtoV2(bytes: string) -> sizes: int32, values: output_types[]",
    attrs=_FIELDS | {"output_types": REQUIRED, "message_format": "binary", "sanitize": False},
)

# By a field's type: that of its elements, and the dtypes that may hold them.
_KINDS = {
    "DOUBLE": ("float64", "float64"),
    "FLOAT": ("float32", "float32 float64"),
    "BOOL": ("bool", "bool"),
    "BYTES": ("object", "string"),
    **dict.fromkeys(["INT32", "SINT32", "SFIXED32"], ("int32", "int32 int64")),
    **dict.fromkeys(["INT64", "SINT64", "SFIXED64"], ("int64", "int64")),
    **dict.fromkeys(["UINT32", "FIXED32"], ("uint32", "uint32 uint64")),
    **dict.fromkeys(["UINT64", "FIXED64"], ("uint64", "uint64")),
}
_SAME_ON_THE_WIRE = {"STRING": "BYTES", "MESSAGE": "BYTES", "ENUM": "INT32"}


class _Column(NamedTuple):
    name: str  # in the flat message
    element: str
    is_repeated: bool
    default: Any


class _Layout(NamedTuple):
    message: Any  # the class that was asked for
    flat: Any  # one of the same bytes, whose fields are all lists of plain values
    columns: list[_Column]


def _pool_of(source: str) -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message

    if source.startswith(INLINE):
        data = source.removeprefix(INLINE).encode(errors="surrogateescape")
    else:
        with files.open_read(source) as file:
            data = file.read()
    pool = descriptor_pool.DescriptorPool()
    try:
        for described in descriptor_pb2.FileDescriptorSet.FromString(data).file:
            pool.Add(described)
    except (message.DecodeError, TypeError) as error:
        raise Invalid(
            f"`descriptor_source` is not a FileDescriptorSet with all its imports: {error}"
        ) from None
    return pool


def _descriptor(source: str, name: str) -> Any:
    from google.protobuf import descriptor_pool

    from headrace.wire import graph_protos, schema  # noqa: F401  (defines TensorFlow's messages)

    for pool in [descriptor_pool.Default(), schema.POOL] if source in (LOCAL, "") else [_pool_of(source)]:
        try:
            return pool.FindMessageTypeByName(name)
        except KeyError:
            continue
    raise Invalid(f"No descriptor found for message type {name}. Import its module, or pass its descriptors.")


def _field(descriptor: Any, name: str) -> Any:
    extensions = {each.full_name: each for each in descriptor.file.pool.FindAllExtensions(descriptor)}
    if (field := descriptor.fields_by_name.get(name) or extensions.get(name)) is None:
        raise Invalid(f"Unknown field: {name} in message type {descriptor.full_name}.")
    return field


@functools.lru_cache(64)
def _layout(source: str, message_type: str, names: tuple[str, ...], types: tuple[DType, ...]) -> _Layout:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    if len(names) != len(types) or len(set(names)) != len(names):
        raise Invalid(f"`field_names` must name {len(types)} different fields, but is {list(names)}.")
    descriptor, described = _descriptor(source, message_type), descriptor_pb2.FieldDescriptorProto
    file, columns = descriptor_pb2.FileDescriptorProto(name="flat.proto"), []
    fields = file.message_type.add(name="Flat").field
    for name, dtype in zip(names, types):
        field = _field(descriptor, name)
        declared = described.Type.Name(field.type).removeprefix("TYPE_")
        kind = _SAME_ON_THE_WIRE.get(declared, declared)
        element, allowed = _KINDS.get(kind, ("", ""))
        if dtype.name not in allowed.split():
            raise Invalid(f"the field {name} is of type {declared.lower()}, which {dtype.name} cannot hold.")
        added = fields.add(name=f"field{field.number}", number=field.number, type=f"TYPE_{kind}")
        added.label, added.options.packed = described.LABEL_REPEATED, field.is_packed
        is_repeated = isinstance(
            field.default_value, list
        )  # versions of protobuf differ in other ways to ask
        default = None if is_repeated else field.default_value
        if is_repeated and declared == "ENUM":
            default = field.enum_type.values[0].number
        default = encoded(default or b"") if kind == "BYTES" else default or 0
        columns.append(_Column(added.name, element, is_repeated, default))
    flat = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    classes = map(message_factory.GetMessageClass, (descriptor, flat.message_types_by_name["Flat"]))
    return _Layout(next(classes), next(classes), columns)


@EncodeProto.shape
def _encoded_shape(sizes: Tensor, *values: Tensor, **attrs: Any) -> Shape:
    batch: Shape = None
    for each in sizes, *values:
        if each._shape == () or not compatible(batch, each._shape and each._shape[:-1]):
            raise Invalid("`sizes` and `values` must have the shape of the batch, and then one more axis.")
        batch = merge(batch, each._shape and each._shape[:-1])
    if sizes._shape and sizes._shape[-1] not in (None, len(values)):
        raise Invalid(f"`sizes` must have a column for each of the {len(values)} fields.")
    return batch


@EncodeProto.kernel
def _encode_kernel(
    sizes: Array, *values: Array, field_names: Sequence[str], message_type: str, descriptor_source: str
) -> Array:
    types = tuple(as_dtype(each.dtype) for each in values)
    layout = _layout(descriptor_source, message_type, tuple(field_names), types)
    messages = [layout.flat() for _ in range(math.prod(sizes.shape[:-1]))]
    for at, (column, array) in enumerate(zip(layout.columns, values)):
        counts, width = sizes[..., at], array.shape[-1]
        if ((counts < 0) | (counts > width)).any():
            raise Invalid(
                f"the sizes of {field_names[at]} must be from 0 to {width}, the width of its values."
            )
        rows = array.astype(column.element).reshape(len(messages), width).tolist()
        for message, row, count in zip(messages, rows, items(counts)):
            getattr(message, column.name).extend(row[:count])
    return objects((message.SerializeToString() for message in messages), sizes.shape[:-1])


@DecodeProtoV2.shape
def _decoded_shapes(texts: Tensor, output_types: Sequence[DType], **attrs: Any) -> list[Shape]:
    widths = [len(output_types)] + [None] * len(output_types)
    return [None if texts._shape is None else (*texts._shape, width) for width in widths]


def _parse(layout: _Layout, data: bytes, is_text: bool, sanitize: bool) -> Any:
    from google.protobuf import message, text_format

    try:
        if is_text or sanitize:
            whole = text_format.Parse(data, layout.message()) if is_text else layout.message.FromString(data)
            data = whole.SerializePartialToString()
        return layout.flat.FromString(data)
    except (message.DecodeError, text_format.ParseError, UnicodeError) as error:
        problem = f"Unable to parse a {layout.message.DESCRIPTOR.full_name}: {error}"
        raise DecodeProtoV2.failure(errors.DataLossError, problem, ()) from None


@DecodeProtoV2.kernel
def _decode_kernel(
    texts: Array,
    field_names: Sequence[str],
    message_type: str,
    descriptor_source: str,
    output_types: Sequence[DType],
    message_format: str,
    sanitize: bool,
) -> list[Array]:
    if message_format not in ("binary", "text"):
        raise Invalid(f"`message_format` must be 'binary' or 'text', not {message_format!r}.")
    layout = _layout(descriptor_source, message_type, tuple(field_names), tuple(output_types))
    messages = [_parse(layout, data, message_format == "text", sanitize) for data in items(texts)]
    sizes, values = np.empty((len(messages), len(field_names)), np.int32), []
    for at, column in enumerate(layout.columns):
        rows = [getattr(message, column.name)[0 if column.is_repeated else -1 :] for message in messages]
        sizes[:, at] = list(map(len, rows))
        padded = np.empty((len(rows), sizes[:, at].max(initial=1)), column.element)
        padded.fill(column.default)
        for target, row in zip(padded, rows):
            target[: len(row)] = row
        values.append(padded.astype(output_types[at].numpy))
    return [each.reshape(*texts.shape, each.shape[1]) for each in (sizes, *values)]


class Decoded(NamedTuple):
    sizes: Tensor
    values: list[Tensor]


def _named(message_type: Any, field_names: Any, descriptor_source: Any) -> dict[str, Any]:
    def text(value: str | bytes) -> str:
        return encoded(value).decode(errors="surrogateescape")

    return {
        "message_type": text(message_type),
        "field_names": tuple(map(text, field_names)),
        "descriptor_source": text(descriptor_source),
    }


def encode_proto(
    sizes: Any,
    values: Sequence[Any],
    field_names: Sequence[str],
    message_type: str,
    descriptor_source: str | bytes = LOCAL,
    name: str | None = None,
) -> Tensor:
    """Serialized messages. Field i takes the first `sizes[..., i]` of the last axis of `values[i]`.

    A field that is itself a message is given serialized. `descriptor_source` is as for `decode_proto`.
    """
    attrs = _named(message_type, field_names, descriptor_source)
    return EncodeProto(sizes, *map(convert_to_tensor, values), name=name, **attrs)


def decode_proto(
    bytes: Any,
    message_type: str,
    field_names: Sequence[str],
    output_types: Sequence[Any],
    descriptor_source: str | bytes = LOCAL,
    message_format: str = "binary",
    sanitize: bool = False,
    name: str | None = None,
) -> Decoded:
    """How many values each message has of each field, and those values, padded with the field's default.

    `descriptor_source` is "local://" for the messages that this process knows, the path of a serialized
    `FileDescriptorSet`, or b"bytes://" and then such a set.
    """
    attrs = _named(message_type, field_names, descriptor_source)
    attrs |= {"message_format": message_format, "sanitize": bool(sanitize)}
    types = tuple(map(dtypes.as_dtype, output_types))
    sizes, *values = DecodeProtoV2(bytes, output_types=types, name=name, **attrs)
    return Decoded(sizes, values)
