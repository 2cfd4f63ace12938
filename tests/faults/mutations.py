"""Seeded damage to bytes, and to the fields of protobuf messages."""

from google.protobuf.message import Message

NUMBERS = [0, 1, 2, 3, 7, 20, 21, 101, -1, -2, 1000, 2**31 - 1, -(2**31), 2**32, 2**40, 2**62, 2**63 - 1]
_SPLINTERS = [
    *(b"\0", b"\xff", b"\x80", b"\x7f", b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\xff" * 9 + b"\x01"),
    *(b'"', b'""', b",", b"\n", b"\r", b"-", b".", b"e", b"e999", b"9" * 20, b"[", b"null", b" "),
]


def damaged(data, chance):
    """`data` with a few bytes changed, dropped, added or repeated, or cut short."""
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        # Headers and footers hold most of a format's sizes.
        at = chance.choice(
            [chance.randrange(len(data) + 1)] * 3 + [chance.randrange(48), -chance.randrange(48)]
        )
        at %= len(data) + 1
        splinter, length = chance.choice(_SPLINTERS), chance.choice([1, 1, 2, 8, 40])
        match chance.randrange(9):
            case 0 | 1:
                data[at : at + 1] = [byte ^ 1 << chance.randrange(8) for byte in data[at : at + 1]]
            case 2:
                data[at : at + 1] = [(byte + chance.choice([-1, 1])) % 256 for byte in data[at : at + 1]]
            case 3 | 4:
                data[at : at + len(splinter)] = splinter
            case 5:
                data[at:at] = splinter
            case 6:
                data[at:at] = data[at : at + length]
            case 7:
                del data[at : at + length]
            case 8:
                del data[at:]
    return bytes(data)


def _places(message):
    """Each (message, field name, index or key or None, value) within `message`."""
    for field, value in message.ListFields():
        if isinstance(value, Message | str | bytes | int | float):
            items = [(None, value)]
        else:
            items = sorted(value.items()) if hasattr(value, "items") else enumerate(value)
        for key, item in items:
            yield message, field.name, key, item
            if isinstance(item, Message):
                yield from _places(item)


def damaged_message(original, chance):
    """A copy that still parses, with a few fields dropped, made extreme or taken from elsewhere in it."""
    message = type(original).FromString(original.SerializeToString())
    for _ in range(chance.choice([1, 1, 2, 3])):
        if not (places := list(_places(message))):
            break
        owner, name, key, value = chance.choice(places)
        other = chance.choice(
            [each for _, field, _, each in places if (field, type(each)) == (name, type(value))]
        )
        if chance.random() < 0.2:
            owner.ClearField(name) if key is None else getattr(owner, name).__delitem__(key)
        elif isinstance(value, Message):
            value.ParseFromString(other.SerializeToString())
        else:
            if isinstance(value, bytes):
                other = chance.choice([other, damaged(value, chance)])
            elif not isinstance(value, str):
                other = type(value)(
                    chance.choice([other, value + 1, chance.choice(NUMBERS), chance.choice(NUMBERS)])
                )
            try:
                setattr(owner, name, other) if key is None else getattr(owner, name).__setitem__(key, other)
            except ValueError:  # the field is too narrow for it
                continue
    return message
