import numpy as np
import pytest

import pixfeed as pf

# Vectors' tails, rows under one vector, clips whose frames end inside a block of draws, more than
# one chunk of draws, and more channels than the kernels take.
SHAPES = [(6, 9, 3), (1, 1, 1), (3, 3, 5, 3), (2, 37, 31, 1), (21, 19, 3), (2, 3, 70)]


@pytest.fixture(params=SHAPES, ids=str)
def odd_pixels(request):
    return np.random.default_rng(1).integers(0, 256, (7, *request.param), np.uint8)


@pytest.fixture
def run():
    """Gives the batch of all rows in order, channels last, having checked channels first too."""

    def run(image, *transforms, seed=0, **others):
        axes = {4: "NHWC", 5: "NTHWC"}[image.ndim]
        data = pf.open({"image": pf.open(image, axes=axes), **others})
        options = {"transforms": transforms, "shuffle": False, "seed": seed}
        last = pf.Loader(data, len(image), **options).at(0)
        first = pf.Loader(data, len(image), channels_first=True, **options).at(0)
        assert first.keys() == last.keys()
        for name, values in first.items():
            assert values.flags.c_contiguous
            assert last[name].flags.c_contiguous
            moved = np.moveaxis(values, -3, -1) if values.ndim >= 4 else values
            assert (moved.dtype, moved.shape) == (last[name].dtype, last[name].shape), name
            assert moved.tobytes() == last[name].tobytes(), name
        return last

    return run


@pytest.fixture
def draws_of():
    """Gives what `draw(rng)` returns for the first transform of this name, at positions 0 on."""

    def draws_of(name, count, draw):
        def transform(batch, rng):
            return {"drawn": draw(rng)}

        transform.__name__ = name
        data = pf.open(np.zeros((count, 1, 1), np.uint8))
        return pf.Loader(data, count, transforms=[transform], shuffle=False).at(0)["drawn"]

    return draws_of
