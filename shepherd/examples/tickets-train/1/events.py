"""Writes scalars for TensorBoard with the standard library alone. With torch, use its `SummaryWriter`."""

import struct
import time
from pathlib import Path


class EventFile:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"events.out.tfevents.{int(time.time())}"
        self._append(_nested(3, b"brain.Event:2"))

    def add(self, step: int, **scalars: float) -> None:
        values = (_nested(1, tag.encode()) + b"\x15" + struct.pack("<f", y) for tag, y in scalars.items())
        summary = b"".join(_nested(1, value) for value in values)
        self._append(b"\x10" + _varint(step) + _nested(5, summary))

    def _append(self, fields: bytes) -> None:
        """A record is a length and an `Event` protocol buffer, each followed by its checksum."""
        event = b"\x09" + struct.pack("<d", time.time()) + fields
        length = struct.pack("<Q", len(event))
        with self.path.open("ab") as file:
            file.write(length + _checksum(length) + event + _checksum(event))


def _nested(field: int, content: bytes) -> bytes:
    return bytes([field << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked as the record format asks."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
