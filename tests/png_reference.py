"""A small, slow PNG reader and writer, made from the standard alone."""

import struct
import zlib

import numpy as np

SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
ADAM7 += [(0, 1, 1, 2)]


def chunks_of(data):
    at, chunks = 8, []
    while at < len(data) and not (chunks and chunks[-1][0] == b"IEND"):
        length, kind = struct.unpack_from(">I4s", data, at)
        chunks.append((kind, data[at + 8 : at + 8 + length]))
        at += 12 + length
    return chunks


def file_of(chunks):
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
        for kind, body in chunks
    )


def random_png(rng, height, width, depth, colour, *, interlaced=False, key=False):
    """Random bytes under random filters are a valid image. Its data lies in two chunks."""
    raw = b""
    for left, top, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        length = (len(range(left, width, across)) * SAMPLES[colour] * depth + 7) // 8
        for _ in range(top, height if length else 0, down):
            raw += bytes([rng.integers(5)]) + rng.bytes(length)
    packed = zlib.compress(raw)
    head = [(b"IHDR", struct.pack(">IIBBHB", width, height, depth, colour, 0, interlaced))]
    if colour == 3:
        head.append((b"PLTE", rng.bytes(3 << depth)))
    tail = [(b"IDAT", packed[:5]), (b"IDAT", packed[5:]), (b"IEND", b"")]
    if key and colour == 3:
        head.append((b"tRNS", rng.bytes(1 << depth - 1)))
    elif key and colour in (0, 2):
        head.append((b"tRNS", stored(file_of(head + tail))[0, 0].astype(">u2").tobytes()))
    return file_of(head + tail)


def _predict(method, a, b, c):
    paeth = min(a, b, c, key=lambda each: abs(a + b - c - each))
    return (0, a, b, (a + b) // 2, paeth)[method]


def stored(data):
    """The samples as (height, width, channels), unscaled."""
    chunks = chunks_of(data)
    width, height, depth, colour, _, interlaced = struct.unpack(">IIBBHB", chunks[0][1])
    raw = iter(zlib.decompress(b"".join(body for kind, body in chunks if kind == b"IDAT")))
    samples = np.zeros((height, width, SAMPLES[colour]), np.uint16 if depth == 16 else np.uint8)
    step = max(SAMPLES[colour] * depth // 8, 1)
    for left, top, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        part = samples[top::down, left::across]
        above = [0] * (step + (part[:1].size * depth + 7) // 8)
        for row in part if part.size else ():
            method, line = next(raw), [0] * step
            for x in range(step, len(above)):
                guess = _predict(method, line[x - step], above[x], above[x - step])
                line.append((next(raw) + guess) % 256)
            bits = np.unpackbits(np.array(line[step:], np.uint8))[: row.size * depth]
            row[...] = bits.reshape(*row.shape, depth) @ (1 << np.arange(depth)[::-1])
            above = line
    return samples


def rgba(data):
    chunks, samples = dict(chunks_of(data)), stored(data).astype(int)
    depth, colour = chunks[b"IHDR"][8:10]
    if colour == 3:
        palette = np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)
        alphas = np.frombuffer(chunks.get(b"tRNS", b"").ljust(256, b"\xff"), np.uint8)
        return np.dstack([palette[samples[..., 0]], alphas[samples]])
    pixels = samples // 256 if depth == 16 else samples * 255 // (2**depth - 1)
    alpha = pixels[..., -1] if colour in (4, 6) else np.full(pixels.shape[:2], 255)
    if b"tRNS" in chunks:
        alpha[(samples == np.frombuffer(chunks[b"tRNS"], ">u2")).all(axis=2)] = 0
    return np.dstack([pixels[..., [0, 1, 2] if colour & 2 else [0, 0, 0]], alpha]).astype(np.uint8)


def on_white(pixels):
    alpha = pixels[..., 3:] / 255
    return np.rint(pixels[..., :3] * alpha + 255 * (1 - alpha)).astype(np.uint8)
