"""A plain TFRecord writer, which can also write what TensorFlow would not."""

import functools
import io
import struct

import numpy as np
from PIL import Image


@functools.cache
def _remainder(byte):
    for _ in range(8):
        byte = byte >> 1 ^ 0x82F63B78 * (byte & 1)
    return byte


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _remainder((crc ^ byte) & 255)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def framed(payload):
    length = struct.pack("<Q", len(payload))
    return length + masked_crc(length) + payload + masked_crc(payload)


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(value, packed=True):
    values = np.ravel(value).tolist() if isinstance(value, np.ndarray | np.generic) else value
    values = values if isinstance(values, list) else [values]
    if values and isinstance(values[0], str | bytes):
        strings = (each.encode() if isinstance(each, str) else each for each in values)
        return message(1, b"".join(message(1, each) for each in strings))
    if values and isinstance(values[0], float):
        kind, tag, items = 2, b"\x0d", [struct.pack("<f", each) for each in values]
    else:
        kind, tag, items = 3, b"\x08", list(map(varint, values))
    content = message(1, b"".join(items)) if packed else b"".join(tag + each for each in items)
    return message(kind, content)


def example(features, packed=True, key_first=True):
    entries = (
        [message(1, key.encode()), message(2, feature(value, packed))][:: 1 if key_first else -1]
        for key, value in features.items()
    )
    return message(1, b"".join(message(1, b"".join(entry)) for entry in entries))


def write_records(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(framed(example(row, **options)) for row in rows))
    return path


def png(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return stream.getvalue()


def labelled(pixels, start=0):
    return [{"image": png(each), "label": start + i} for i, each in enumerate(pixels)]
