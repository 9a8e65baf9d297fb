import numpy as np
import pytest
from support import random_pixels

import pixfeed as pf


@pytest.mark.parametrize("p", [0, 0.2, 0.5, 1])
def test_frames_images_and_masks_move_together(p):
    stored = {
        "image": random_pixels(4000, 2, 5, 8, 3),
        "sketch": random_pixels(4000, 5, 8, 1, seed=1),
        "groups": random_pixels(4000, 2, 5, 8, 1, seed=2).astype(np.int16),
        "label": random_pixels(4000, 8).astype(np.float32),
    }
    batch = pf.Loader(pf.open(stored), 4000, shuffle=False, transforms=[pf.Flip(p)]).at(0)
    flipped = (batch["image"] != stored["image"]).any((1, 2, 3, 4))
    assert abs(flipped.mean() - p) <= 4 * np.sqrt(p * (1 - p) / 4000)
    for name, values in stored.items():
        if name != "label":
            values[flipped] = values[flipped][..., ::-1, :]
        np.testing.assert_array_equal(batch[name], values, strict=True)


@pytest.mark.parametrize("p", [-0.1, 50, float("nan"), "half"])
def test_a_senseless_probability_is_refused(p):
    with pytest.raises((TypeError, ValueError), match="p must be"):
        pf.Flip(p)


def test_flipping_nothing_is_an_error():
    points = pf.open({"point": np.zeros((4, 2), np.float32)})
    with pytest.raises(ValueError, match="no image or mask"):
        pf.Loader(points, 4, transforms=[pf.Flip()]).at(0)
