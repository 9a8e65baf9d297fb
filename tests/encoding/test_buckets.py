import itertools
import json

import numpy as np
import pytest
from encoders import Counted, drawn, embed, moments
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("ignore:.*(unreadable row|is replaced by another)")

SIZES = [(16, 16), (8, 24), (24, 8)]
SHAPES = [(20, 23)] * 13 + [(10, 37)] * 7 + [(31, 9)] * 2


@pytest.fixture
def folder(tmp_path):
    for row, place in enumerate(np.random.default_rng(0).permutation(len(SHAPES))):
        pixels = random_pixels(*SHAPES[place], 3, seed=row)
        path = save_image(tmp_path / "data" / f"{row:02}.png", pixels)
        path.with_suffix(".txt").write_text(f"image {row}")
    return tmp_path / "data"


def test_bucketed_latents_are_those_of_the_bucketed_images(folder):
    data, encoder = pf.open(folder).resize(SIZES, conditioning=True).split(3)[0], Counted()
    latents = data.encode(encoder, key="toy", mirrors=True)
    assert latents.fields["image"] == ((None, None, 5), np.float32)
    assert sum(encoder.sizes) == 2 * 19
    for row in range(19):
        np.testing.assert_array_equal(latents[row]["image"], moments(data[[row]]["image"])[0][0])

    def positions(batch, rng):
        return batch | {"position": rng.position}

    options = {"transforms": [pf.Flip(), positions]}
    loaders = pf.Loader(latents, 4, **options), pf.Loader(data, 4, **options)
    for batch, images in zip(*loaders, strict=True):  # the conditioning follows the flips too
        expected = drawn(*moments(images["image"]), images["position"])
        assert_same(batch, images | {"image": expected})


def test_encoded_parts_can_be_joined(folder):
    data = pf.open(folder).resize(SIZES)
    parts = [data.select(slice(start, None, 2)) for start in (0, 1)]
    before = pf.concat([part.encode(moments, key="toy", mirrors=True) for part in parts])
    after = pf.concat(parts).encode(moments, key="toy", mirrors=True)
    options = {"transforms": [pf.Flip(), pf.FlowMatch()], "plan": pf.Weighted([3, 1])}
    for first, second in zip(*(pf.Loader(x, 4, **options) for x in (before, after)), strict=True):
        assert_same(first, second)


def test_all_buckets_have_the_same_channels(folder):
    def encoder(pixels):
        return moments(pixels)[0][..., : 3 if pixels.shape[1] == 16 else 2]

    with pytest.raises(pf.DataError, match=r"for .*\.png, but 'image' as float32 .* earlier rows"):
        pf.open(folder).resize(SIZES).encode(encoder, key="toy", axes="NHWC")


def test_a_bucket_of_bad_rows_needs_no_latents(folder):
    data = pf.open(folder).resize(SIZES)
    tall = [row for row in range(len(data)) if data[row]["image"].shape[0] == 24]
    for path in (folder / f"{row:02}.png" for row in tall):
        path.write_bytes(path.read_bytes()[:200])
    latents = pf.open(folder).resize(SIZES).encode(moments, key="toy")
    with pytest.raises(pf.DataError, match=f"Cannot decode .*{tall[0]:02}.png"):
        latents[tall[0]]


@pytest.mark.parametrize("ending", [{"endless": True}, {"last": "keep"}, {"last": "drop"}], ids=str)
@pytest.mark.parametrize("stop", [4, 7])
def test_stop_on_two_ranks_and_resume_on_four(folder, ending, stop):
    (folder / "03.png").write_bytes(b"")
    (folder / "11.png").write_bytes((folder / "11.png").read_bytes()[:200])

    def loaders(world_size, encoders=(None, None)):
        data = pf.open(folder).resize(SIZES, conditioning=True)
        data = data.encode(encoders[0], key="toy", mirrors=True)
        data = data.encode(encoders[1], key="text", field="caption")
        transforms = [pf.Flip(), pf.ScaleLatent(0.5, 1), pf.FlowMatch()]
        options = {"transforms": transforms, "on_error": "substitute", "seed": 3} | ending
        return [
            pf.Loader(data, 4 // world_size, rank=rank, world_size=world_size, **options)
            for rank in range(world_size)
        ]

    def run(ranks, steps):
        epochs = (itertools.chain.from_iterable(itertools.repeat(loader)) for loader in ranks)
        for batch in map(joined, itertools.islice(zip(*epochs, strict=True), steps)):
            yield {name: values[~batch["padding"]] for name, values in batch.items()}

    [whole] = loaders(1, (moments, embed))
    unbroken = list(run([whole], 20))
    assert whole.bad_rows.keys() == {3, 11}
    assert len({batch["noisy"].shape[1:] for batch in unbroken}) == 3
    two, four = loaders(2), loaders(4)
    batches = list(run(two, stop))
    state = json.dumps(two[1].state_dict())
    for loader in four:
        loader.load_state_dict(json.loads(state))
    for batch, expected in zip([*batches, *run(four, 20 - stop)], unbroken, strict=True):
        assert_same(batch, expected)
        np.testing.assert_array_equal(
            batch["caption"], embed([f"image {i}" for i in batch["index"]])
        )
