"""Ways to damage bytes. Each takes a `random.Random`, so that a seed repeats it."""

import re

_DIGITS = re.compile(rb"\d+")
_SIZES = (1, 1, 1, 2, 3, 4, 8, 16, 64, 512)


def mutate(data, rng, others=(), words=()):
    """One to four mutations. Pieces are spliced in from `others`, and `words` inserted whole."""
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 1, 2, 2, 4))):
        at = _somewhere(data, rng)
        if words and rng.random() < 0.3:
            data[at : at + rng.choice((0, 0, 1))] = rng.choice(words)
        elif rng.random() < 0.1:
            other = rng.choice([data, *others])
            start, size = _somewhere(other, rng), rng.choice((*_SIZES, len(other)))
            data[at : at + rng.choice((0, size))] = other[start : start + size]
        else:
            rng.choices(list(_WEIGHTS), _WEIGHTS.values())[0](data, at, rng)
    return bytes(data)


def extreme(rng, bits):
    """A number of this many bits at which arithmetic tends to go wrong."""
    base = rng.choice((0, 1 << bits - 1, 1 << rng.randrange(bits)))
    return (base + rng.choice((-1, 0, 0, 1))) % (1 << bits)


def _somewhere(data, rng):
    """Headers and indexes lie at the ends, so those get more than their share."""
    size = max(len(data), 1)
    near = rng.randrange(min(size, 128))
    return rng.choices((rng.randrange(size), near, size - 1 - near), (6, 3, 1))[0]


def _flip(data, at, rng):
    if data:
        data[at] ^= 1 << rng.randrange(8)


def _scramble(data, at, rng):
    size = rng.choice(_SIZES[:-2])
    data[at : at + size] = rng.choice((rng.randbytes(size), bytes(size), b"\xff" * size))


def _set_field(data, at, rng):
    """As a length or a count would be stored: to an extreme, or off by a little."""
    size, order = rng.choice((1, 2, 4, 4, 8)), rng.choice(("little", "big"))
    nudged = int.from_bytes(data[at : at + size], order) + rng.randint(-8, 8)
    value = rng.choice((extreme(rng, 8 * size), nudged % 256**size))
    data[at : at + size] = value.to_bytes(size, order)


def _set_digits(data, at, rng):
    if found := _DIGITS.search(bytes(data), at):
        data[found.start() : found.end()] = b"%d" % (extreme(rng, 70) * rng.choice((1, 1, -1)))


def _cut_off(data, at, rng):
    del data[at:]


def _cut_out(data, at, rng):
    del data[at : at + rng.choice(_SIZES)]


def _repeat(data, at, rng):
    data[at:at] = data[at : at + rng.choice(_SIZES[:-1])] * rng.choice((1, 1, 2, 10, 1100))


_WEIGHTS = {
    _flip: 6,
    _scramble: 3,
    _set_field: 6,
    _set_digits: 1,
    _cut_off: 1,
    _cut_out: 2,
    _repeat: 1,
}
