"""Small encoders, and the draws that a Loader makes from their output."""

import numpy as np

from pixfeed._kernels.rng import Rng, derive_key


def moments(pixels):
    """Of (N, H, W, 3) bytes. As with a real encoder, a mirror's latent is no mirrored latent."""
    small = pixels[:, ::2, ::2].astype(np.float32) / 64
    ramp = np.arange(small.shape[2], dtype=np.float32)[:, None]
    mean = np.concatenate([small, small[..., :2] - ramp], axis=-1)
    return mean, np.abs(mean) / 8


def embed(texts):
    return np.array([[len(text), sum(map(ord, text)), 1] for text in texts], np.float32)


class Counted:
    def __init__(self, fn=moments):
        self.fn, self.sizes = fn, []

    def __call__(self, batch):
        self.sizes.append(len(batch))
        return self.fn(batch)


def drawn(mean, deviation, positions, seed=0):
    rng = Rng(derive_key(seed, "latent image"), np.asarray(positions, np.int64), {})
    return mean.astype(np.float32) + deviation.astype(np.float32) * rng.normal(mean.shape[1:])


def tokens(texts):
    """An array for each text, as long as the text."""
    return [np.array([[ord(c), 0] for c in text], np.float16).reshape(-1, 2) for text in texts]
