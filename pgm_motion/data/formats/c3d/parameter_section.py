"""C3D's parameter section, kept to the letter: names in their own case, descriptions, locks and repeats."""

import io
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from typing import Self

import numpy as np

from pgm_motion.data.delimited import decoded
from pgm_motion.data.formats.c3d.processors import BLOCK_BYTES, Processor, padding

MOST_ALONG_AXIS = 255
_TYPES = {-1: "S1", 1: "u1", 2: "<i2", 4: "<f4"}


@dataclass(frozen=True, eq=False)
class Entry:
    """A parameter, or a group if it has no `values`. Their axes are in the reverse of the file's order."""

    group: int
    name: bytes
    values: np.ndarray | None = None
    description: bytes = b""
    locked: bool = False


@dataclass(eq=False)
class Parameters:
    """A key is `GROUP:NAME`, in any letter case. Of a parameter that stands twice, the later counts."""

    records: list[Entry] = field(default_factory=list)

    def __post_init__(self) -> None:
        """C3D names no encoding, so new text is stored as the old is."""
        texts = [text for record in self.records for text in (record.description, *_lines(record.values))]
        self._encoding = (
            "utf-8" if all(text.decode(errors="ignore").encode() == text for text in texts) else "windows-1252"
        )

    @classmethod
    def parse(cls, section: bytes, processor: Processor) -> Self:
        """Raises `ValueError` or `struct.error` on a broken record."""
        records = []
        stream = io.BytesIO(section)
        stream.seek(4)
        while len(start := stream.read(2)) == 2 and all(start):
            length, number = struct.unpack("bb", start)
            name = stream.read(abs(length))
            following = stream.tell()
            offset = int(processor.integers(stream.read(2)).view("<u2")[0])
            values = _parse_values(stream, processor) if number > 0 else None
            description = stream.read(int.from_bytes(stream.read(1)))
            records.append(Entry(abs(number), name, values, description, length < 0))
            if not offset:
                break
            stream.seek(following + offset)
        return cls(records)

    def packed(self) -> bytes:
        """For an Intel processor, in whole blocks."""
        body = b"".join(map(_packed, self.records)) + bytes(2)
        blocks = math.ceil((4 + len(body)) / BLOCK_BYTES)
        section = bytes([1, 80, min(blocks, 255), Processor.INTEL]) + body
        return section + padding(len(section))

    def __contains__(self, key: str) -> bool:
        return bool(self._places(key))

    def values(self, key: str) -> np.ndarray:
        """Empty if there is no such parameter."""
        places = self._places(key)
        return np.asarray(self.records[places[-1]].values) if places else np.empty(0)

    def number(self, key: str) -> float | None:
        """Its first value. C3D's counts have no sign."""
        values = self.values(key).ravel()
        if not values.size or values.dtype.kind == "S":
            return None
        return float(values.view("<u2")[0] if values.dtype.kind == "i" else values[0])

    def strings(self, key: str) -> list[str]:
        """A list of text, with its continuations: LABELS, LABELS2, ... hold 255 each."""
        lines = [line for name in self._continued(key) for line in _lines(self.values(name))]
        return [text.strip() for text in decoded(b"\0".join(lines)).split("\0")] if lines else []

    def set(self, key: str, value: np.generic | np.ndarray | str) -> None:
        """It keeps the place, spelling and description that it had."""
        values = self._stored([value])[0] if isinstance(value, str) else np.asarray(value)
        for place in self._places(key):
            self.records[place] = replace(self.records[place], values=values)
        if key not in self:
            group, name = key.split(":")
            self.records.append(Entry(self._group(group) or self._add_group(group), name.encode(), values))

    def set_strings(self, key: str, texts: Sequence[str]) -> None:
        for stale in list(self._continued(key))[1:]:
            self.remove(stale)
        for name, start in zip(_with_continuations(key), range(0, max(len(texts), 1), MOST_ALONG_AXIS), strict=False):
            self.set(name, self._stored(texts[start : start + MOST_ALONG_AXIS]))

    def remove(self, key: str) -> None:
        for place in reversed(self._places(key)):
            del self.records[place]

    def _stored(self, texts: Sequence[str]) -> np.ndarray:
        """If the file's encoding lacks a letter, all its text becomes UTF-8."""
        try:
            return _characters([text.encode(self._encoding) for text in texts])
        except UnicodeEncodeError:
            self.records = [_in_utf8(record) for record in self.records]
            self._encoding = "utf-8"
            return _characters([text.encode() for text in texts])

    def _continued(self, key: str) -> Iterator[str]:
        return takewhile(self.__contains__, _with_continuations(key))

    def _group(self, name: str) -> int | None:
        groups = (record for record in self.records if record.values is None)
        return next((group.group for group in groups if _is_named(group, name)), None)

    def _add_group(self, name: str) -> int:
        taken = {record.group for record in self.records}
        number = next(number for number in count(1) if number not in taken)
        self.records.append(Entry(number, name.encode()))
        return number

    def _places(self, key: str) -> list[int]:
        group, name = key.split(":", 1)
        number = self._group(group)
        return [
            place
            for place, record in enumerate(self.records)
            if record.group == number and record.values is not None and _is_named(record, name)
        ]


def _is_named(record: Entry, name: str) -> bool:
    return record.name.strip(b" \0").upper() == name.upper().encode()


def _with_continuations(key: str) -> Iterator[str]:
    return (f"{key}{number if number > 1 else ''}" for number in count(1))


def _lines(values: np.ndarray | None) -> list[bytes]:
    if values is None or values.dtype.kind != "S":
        return []
    array = np.atleast_1d(values)
    rows = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    return [row.tobytes().partition(b"\0")[0] for row in rows]


def _characters(lines: Sequence[bytes]) -> np.ndarray:
    width = max([1, *map(len, lines)])
    return np.frombuffer(b"".join(line.ljust(width) for line in lines), "S1").reshape(len(lines), width)


def _in_utf8(record: Entry) -> Entry:
    def recoded(text: bytes) -> bytes:
        return decoded(text).rstrip().encode()[:MOST_ALONG_AXIS].decode(errors="ignore").encode()

    lines = _lines(record.values)
    record = replace(record, description=recoded(record.description))
    if record.values is None or all(map(bytes.isascii, lines)):
        return record
    characters = _characters([recoded(line) for line in lines])
    return replace(record, values=characters.reshape(*record.values.shape[:-1], -1))


def _parse_values(stream: io.BytesIO, processor: Processor) -> np.ndarray:
    size, axes = struct.unpack("bB", stream.read(2))
    if size not in _TYPES:
        raise ValueError(f"a parameter has elements of {size} bytes")
    shape = tuple(stream.read(axes))[::-1]
    raw = stream.read(min(abs(size) * math.prod(shape), 2**31))
    decode = {2: processor.integers, 4: processor.floats}.get(size)
    return (decode(raw) if decode else np.frombuffer(raw, _TYPES[size])).reshape(shape)


def _packed(record: Entry) -> bytes:
    content = bytes([len(record.description)]) + record.description
    if record.values is not None:
        size = -1 if record.values.dtype.kind == "S" else record.values.itemsize
        shape = record.values.shape[::-1]
        content = struct.pack("bB", size, len(shape)) + bytes(shape) + record.values.tobytes() + content
    length = -len(record.name) if record.locked else len(record.name)
    number = -record.group if record.values is None else record.group
    return struct.pack("bb", length, number) + record.name + struct.pack("<H", 2 + len(content)) + content
