import itertools

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, random_pixels

import pixfeed as pf
from pixfeed._dataset.columns.levels import ReducedColumn

PIXELS = random_pixels(20, 32, 32, 3)
DATA = pf.open({"image": PIXELS, "label": np.arange(20)})


def halve(x):
    return (
        x[..., ::2, ::2, :] + x[..., ::2, 1::2, :] + x[..., 1::2, ::2, :] + x[..., 1::2, 1::2, :]
    ) / 4


def repeat(x, factor):
    return x.repeat(factor, -3).repeat(factor, -2)


def progan_level(pixels, lod):
    """Halved in float and rounded once; then, for a fraction, blended in float."""
    x = pixels.astype(np.float64)
    for _ in range(int(lod)):
        x = halve(x)
    x = x if pixels.dtype.kind == "f" else np.rint(x)
    return x + lod % 1 * (repeat(halve(x), 2) - x) if lod % 1 else x


def whole(data, plan, **options):
    return pf.Loader(data, len(data), plan=plan, shuffle=False, **options).at(0)


@pytest.mark.parametrize("lod", range(6))
def test_levels_have_progans_rounding(lod):
    batch = whole(DATA, pf.Progressive(lod))
    np.testing.assert_array_equal(
        batch["image"], progan_level(PIXELS, lod).astype("u1"), strict=True
    )
    assert batch["lod"] == lod
    assert batch["label"].tolist() == list(range(20))


@given(
    lod=st.integers(0, 24).map(lambda eighths: eighths / 8),
    shape=st.sampled_from([(8, 8, 3), (8, 24, 3), (2, 16, 8, 1), (8, 40, 1)]),
    stored_planar=st.booleans(),
    planar=st.booleans(),
    scaled=st.booleans(),
    full_size=st.booleans(),
)
def test_a_fraction_blends_in_float_or_is_rounded(
    lod, shape, stored_planar, planar, scaled, full_size
):
    pixels = random_pixels(3, *shape)
    stored = np.moveaxis(np.moveaxis(pixels, -1, -3).copy(), -3, -1) if stored_planar else pixels
    data = pf.open(stored, axes="NHWC" if len(shape) == 3 else "NTHWC")
    transforms = [pf.Flip(p=1), pf.Normalize()] * scaled
    plan = pf.Progressive(lod, full_size=full_size)
    found = whole(data, plan, transforms=transforms, channels_first=planar)["image"]
    expected = repeat(progan_level(pixels, lod), 2 ** int(lod) if full_size else 1)
    expected = (
        (expected[..., ::-1, :] / 127.5 - 1).astype("f4")
        if scaled
        else np.rint(expected).astype("u1")
    )
    assert found.flags.c_contiguous
    np.testing.assert_allclose(
        np.moveaxis(found, -3, -1) if planar else found, expected, atol=2e-7, strict=True
    )


@pytest.mark.parametrize("dtype", ["f4", "f8", "u2"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("lod", [0.25, 1.5])
def test_other_dtypes_and_orders(dtype, order, lod):
    pixels = np.asarray(PIXELS, dtype, order)
    expected = progan_level(pixels, lod)
    found = whole(pf.open(pixels), pf.Progressive(lod))["image"]
    np.testing.assert_array_equal(found, np.rint(expected) if dtype == "u2" else expected)
    assert found.dtype == dtype


def test_masks_follow_without_new_ids():
    ids = random_pixels(20, 32, 32, 1) // 64 * 50
    batch = whole(pf.open({"image": PIXELS, "mask": ids}), pf.Progressive(2.5, full_size=True))
    np.testing.assert_array_equal(batch["mask"], repeat(ids[:, 2::4, 2::4], 4))


@pytest.mark.parametrize(
    ("thousands", "lod", "side", "size"),
    [
        (0, 3, 4, 16),
        (600, 3, 4, 16),
        (900, 2.5, 8, 8),
        (1200, 2, 8, 8),
        (1800, 2, 8, 8),
        (1950, 1.75, 16, 3),
        (2400, 1, 16, 3),
        (3600, 0, 32, 2),
        (99_999, 0, 32, 2),
    ],
)
def test_the_published_schedule(thousands, lod, side, size):
    plan = pf.Progressive(start=4, batch_sizes={4: 16, 8: 8, 32: 2, 1024: 1})
    batch = pf.Loader(DATA, 3, plan=plan, endless=True).at(thousands * 1000)
    assert (batch["lod"], batch["image"].shape) == (lod, (size, side, side, 3))


@pytest.mark.parametrize(
    ("hold", "fade", "lods"), [(4, 0, [2, 2, 1, 1]), (0, 4, [2, 1.5, 1, 0.5]), (0, 0, [2, 2, 2, 2])]
)
def test_a_schedule_without_one_of_its_phases(hold, fade, lods):
    loader = pf.Loader(DATA, 2, plan=pf.Progressive(start=8, hold=hold, fade=fade))
    assert [batch["lod"] for batch in itertools.islice(loader, 4)] == lods


@pytest.mark.parametrize("options", [{"endless": True}, {"last": "keep"}, {"last": "drop"}])
def test_a_growing_run_resumes_from_every_step_on_other_ranks(options):
    def make(rank, world_size):
        sizes = {4: 8 // world_size, 8: 6 // world_size}
        plan = pf.Progressive(start=4, hold=9, fade=13, batch_sizes=sizes)
        transforms = [pf.Flip(), pf.Normalize(), pf.Diffuse()]
        ranks = {"rank": rank, "world_size": world_size}
        return pf.Loader(
            DATA, 4 // world_size, plan=plan, transforms=transforms, **ranks, **options
        )

    unbroken = make(0, 1)
    state, sides = unbroken.state_dict(), set()
    for batch in itertools.islice(itertools.chain(*[unbroken] * 9), 18):
        halves = []
        for rank in 0, 1:
            loader = make(rank, 2)
            loader.load_state_dict(state)
            halves.append(next(iter(loader)))
            assert halves[-1].pop("lod") == batch["lod"]
        assert_same(
            {k: np.concatenate([h[k] for h in halves]) for k in halves[0]},
            {k: batch[k] for k in halves[0]},
        )
        state = unbroken.state_dict()
        sides.add(batch["image"].shape[1])
    assert sides == {4, 8, 16, 32}


@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
def test_len_counts_the_batches_of_the_current_epoch(last):
    plan = pf.Progressive(start=4, hold=9, fade=13, batch_sizes={4: 7, 8: 6})
    loader = pf.Loader(DATA, 3, plan=plan, last=last)
    for _ in range(4):
        assert len(loader) == len(list(loader))


def test_changes_of_level_are_prefetched_like_any_other_batch():
    made = []

    def watch(batch, rng):
        made.append(int(rng.position[0]))
        return batch

    plan = pf.Progressive(start=4, hold=8, fade=8, batch_sizes={4: 8, 8: 4})
    loader = pf.Loader(DATA, 2, plan=plan, transforms=[watch], endless=True, threads=1)
    starts = [0, *(loader.position for _ in itertools.islice(loader, 15))]
    assert made[:15] == starts[:15]


def test_a_function_gives_the_level_and_its_fault_comes_at_its_own_batch():
    running = iter(pf.Loader(DATA, 4, plan=pf.Progressive(lambda at: 2 - at / 4), prefetch=8))
    assert [next(running)["lod"] for _ in range(3)] == [2, 1, 0]
    with pytest.raises(ValueError, match="lod=-1 is out of range"):
        next(running)


def test_the_next_batch_can_have_any_level_and_size():
    loader = pf.Loader(DATA, 4, plan=pf.Progressive(), endless=True)
    rows = []
    for size, lod in (3, 2), (3, 2), (9, 0.5), (None, None), (1, 5):
        batch = loader.next_batch(size, lod)
        expected = progan_level(PIXELS[batch["index"]], lod or 0)
        np.testing.assert_array_equal(batch["image"], np.rint(expected))
        rows += batch["index"].tolist()
    assert rows == pf.Loader(DATA, 20).at(0)["index"].tolist()
    with pytest.raises(ValueError, match="lod=6 is out of range"):
        loader.next_batch(lod=6)
    with pytest.raises(ValueError, match=r"plan=pf\.Progressive"):
        pf.Loader(DATA, 4).next_batch(lod=1)


def test_a_lower_resolution_can_count_as_full_size():
    batch = whole(DATA, pf.Progressive(1, resolution=8, full_size=True))
    np.testing.assert_array_equal(batch["image"], repeat(progan_level(PIXELS, 3), 2))
    assert whole(DATA, pf.Progressive(start=4, resolution=8))["lod"] == 1


def test_computed_levels_are_cached(monkeypatch):
    expected = whole(DATA, pf.Progressive(2.5))
    assert_same(whole(DATA.cache(), pf.Progressive(2.5)), expected)
    monkeypatch.setattr(ReducedColumn, "read_into", None)
    assert_same(whole(DATA.cache(), pf.Progressive(2.5)), expected)


def test_random_labels_are_uniform_fresh_and_resumable():
    loader = pf.Loader(DATA.select(slice(10, None)), 4, endless=True)
    first, second = loader.random_labels(5000), loader.random_labels(5000)
    assert np.all(abs(np.bincount(first)[10:] - 500) < 100)
    assert (first == second).mean() < 0.15
    assert loader.position == 0
    next(iter(loader))
    resumed, other = (pf.Loader(loader.dataset, 4, rank=r, world_size=2) for r in (0, 1))
    resumed.position = other.position = 4
    third = loader.random_labels(50).tolist()
    assert other.random_labels(50).tolist() != third == resumed.random_labels(50).tolist()
    assert third != first[:50].tolist()


@pytest.mark.parametrize(
    ("side", "options", "message"),
    [
        (32, {"lod": 5.5}, "lod=5.5 is out of range.*from 0 to 5"),
        (32, {"lod": -1}, "lod must be at least 0"),
        (28, {"lod": 2.5}, "28x28 halve 2 times, to 7x7"),
        (28, {"start": 4}, "start 4 is not a level.*28, 14, 7"),
        (32, {"start": 64}, "start 64 is not a level"),
        (32, {"resolution": 24}, "resolution 24 is not a level"),
        (32, {"batch_sizes": {3: 8}}, "batch_sizes key 3 is not a level"),
        (32, {"batch_sizes": {4: 0}}, r"batch_sizes\[4\] must be at least 1"),
        (32, {"lod": 1, "start": 4}, "either lod= or a schedule"),
        (32, {"hold": -1}, "hold must be at least 0"),
    ],
)
def test_impossible_plans_are_refused_at_once(side, options, message):
    with pytest.raises(ValueError, match=message):
        pf.Loader(pf.open(PIXELS[:, :side, :side]), 4, plan=pf.Progressive(**options))


def test_a_state_remembers_the_random_labels_that_were_drawn():
    loader, resumed = pf.Loader(DATA, 4), pf.Loader(DATA, 4)
    loader.random_labels(9)
    resumed.load_state_dict(loader.state_dict())
    assert resumed.random_labels(9).tolist() == loader.random_labels(9).tolist()


def test_a_level_that_changes_at_every_call_wastes_no_work():
    made = []
    transforms = [lambda batch, rng: made.append(batch["lod"]) or batch]
    loader = pf.Loader(DATA, 4, plan=pf.Progressive(), transforms=transforms, endless=True)
    lods = [loader.next_batch(4, step / 16)["lod"] for step in range(16)]
    assert made == lods


def test_an_unusable_cache_for_levels_is_reported_at_once(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PIXFEED_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(pf.DataError, match="PIXFEED_CACHE"):
        pf.Loader(DATA.cache(), 4, plan=pf.Progressive(start=4))


@pytest.mark.parametrize("cache", [False, True])
def test_stored_levels_are_used_through_views_joins_and_shards(tmp_path, cache):
    levels = [random_pixels(6, 3, side, side, seed=side) for side in (8, 4, 2, 1)]
    for name in "a.h5", "b.h5":
        with h5py.File(tmp_path / name, "w") as file:
            for level in levels:
                file.create_dataset("data{0}x{0}".format(level.shape[2]), data=level, compression=4)
    first = pf.open(tmp_path / "a.h5").select([4, 1])
    joined, shards = pf.open({"image": first, "label": [7, 8]}), pf.open(tmp_path / "*.h5")
    for data, rows in (first, [4, 1]), (joined, [4, 1]), (shards, [*range(6)] * 2):
        for lod, level in enumerate(levels):
            batch = whole(data.cache() if cache else data, pf.Progressive(lod), channels_first=True)
            np.testing.assert_array_equal(batch["image"], level[rows])
