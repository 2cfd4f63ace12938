"""Protobuf message classes from short descriptions, in a pool of our own.

The default pool would clash with the copies of these messages in TensorBoard and TensorFlow. Pass
messages between pools as bytes.
"""

from __future__ import annotations

import copyreg
import re
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

POOL = descriptor_pool.DescriptorPool()
_FILES: list[str] = []
_Field = descriptor_pb2.FieldDescriptorProto
_FIELD = re.compile(r"(?:(\w+)\|)?(\w+)=(\d+):(?:\{(\w+)\})?([\w.]+)(\[\])?")


def define(file_name: str, messages: dict[str, str], enums: dict[str, str] | None = None) -> None:
    """Add proto3 messages to the package `tensorflow`. They may use those of earlier calls.

    A field is `name=number:type`. `type[]` is repeated, `{key}type` is a map, and `group|` in front
    puts it in a oneof. An enum is a list of `NAME=number`. `Outer.Inner` must follow `Outer`.
    """
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{file_name}.proto", package="tensorflow", syntax="proto3", dependency=_FILES
    )
    made: dict[str, Any] = {}
    for path, fields in messages.items():
        outer, _, name = path.rpartition(".")
        made[path] = (made[outer].nested_type if outer else file.message_type).add(name=name)
        for text in fields.split():
            _add_field(made[path], path, text)
    for path, values in (enums or {}).items():
        outer, _, name = path.rpartition(".")
        enum = made.get(outer, file).enum_type.add(name=name)
        for value in values.split():
            label, _, number = value.partition("=")
            enum.value.add(name=label, number=int(number))
    POOL.Add(file)
    _FILES.append(file.name)


def _add_field(message: Any, path: str, text: str) -> None:
    match = _FIELD.fullmatch(text)
    assert match is not None, text
    group, name, number, key, kind, repeated = match.groups()
    if key:
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, path, f"key=1:{key}")
        _add_field(entry, path, f"value=2:{kind}")
        kind = f"{path}.{entry.name}"
    label = _Field.LABEL_REPEATED if key or repeated else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=int(number), label=label)
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type_name = f".tensorflow.{kind}"  # the pool works out whether it is a message or an enum
    if group:
        if group not in [each.name for each in message.oneof_decl]:
            message.oneof_decl.add(name=group)
        field.oneof_index = [each.name for each in message.oneof_decl].index(group)


def message_class(name: str) -> Any:
    """The class of a defined message. Its instances can be pickled."""
    descriptor = POOL.FindMessageTypeByName(f"tensorflow.{name}")
    cls = message_factory.GetMessageClass(descriptor)
    cls.__module__ = "headrace.wire.protos"
    copyreg.pickle(cls, lambda message: (_unpickle, (name, message.SerializeToString())))
    for nested in descriptor.nested_types:
        setattr(cls, nested.name, message_class(f"{name}.{nested.name}"))
    return cls


def _unpickle(name: str, data: bytes) -> Any:
    from headrace.wire import protos

    return protos.message_class(name).FromString(data)
