"""Batches that were made several at a time, against `at`, which makes one."""

import functools
import itertools
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf
from pixfeed._loader import assembly, prefetch
from pixfeed._transforms.frames import TimeMajor

PIXELS = random_pixels(101, 8, 8, 3)
FIELDS = {"label": np.arange(101) % 5, "caption": [[f"a {i}", f"b {i}"] for i in range(101)]}
DATA = pf.open({"image": PIXELS, **FIELDS})
CLIPS = pf.open(random_pixels(101, 5, 4, 4, 1), axes="NTHWC")
NOISED = [pf.Flip(), pf.Normalize(), pf.Diffuse(target="v", min_snr=5)]


@pytest.fixture(autouse=True)
def made(monkeypatch):
    """The steps of each bundle, for a consumer that always waits and a machine that never does."""
    made, make = [], assembly.Assembler.make

    def noted(self, batcher, allocate, steps):
        made.append(steps)
        return make(self, batcher, allocate, steps)

    monkeypatch.setattr(assembly.Assembler, "make", noted)
    monkeypatch.setattr(prefetch.OrderedMap, "is_ready", lambda _: False)
    monkeypatch.setattr(prefetch, "time", SimpleNamespace(perf_counter=float, thread_time=float))
    return made


def compare(loader, epochs=3):
    for _ in range(epochs):
        start = loader.position
        for batch in itertools.islice(loader, 60):
            assert_same(batch, loader.at(start))
            assert all(v.flags.c_contiguous for v in batch.values() if isinstance(v, np.ndarray))
            start = loader.position


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"last": "pad"},
        {"last": "drop"},
        {"shuffle": False},
        {"endless": True},
        {"rank": 2, "world_size": 3},
        {"rank": 1, "world_size": 2, "last": "pad", "shuffle": False},
        {"channels_first": True},
        {"plan": pf.Weighted([3, 1, 1, 1, 2], by="label")},
        {"plan": pf.Progressive(lambda position: max(2 - position // 150 / 2, 0))},
    ],
)
def test_any_plan_gives_the_same_batches(made, options):
    compare(pf.Loader(DATA, 4, transforms=NOISED, **options))
    assert max(map(len, made)) > 8


@pytest.mark.parametrize(
    ("data", "transforms"),
    [
        (DATA, []),
        (DATA, [pf.RandomCrop(5), pf.Dequantize(), pf.Normalize(), pf.EDMNoise(weight=True)]),
        (DATA, [pf.BitDepth(5), pf.Normalize(), pf.FlowMatch(), pf.Cast("float16")]),
        (DATA, [pf.ChooseCaption(), pf.DropCaption(0.5), pf.OneHot(5)]),
        (DATA.resize(6, conditioning=True), [pf.RandomCrop(4), pf.Flip()]),
        (CLIPS, [pf.Frames(3), pf.Normalize(range=(0, 1)), pf.Corrupt("uniform", 0.2)]),
    ],
)
def test_any_built_in_gives_the_same_batches(made, data, transforms):
    compare(pf.Loader(data, 4, transforms=transforms), epochs=1)
    assert max(map(len, made)) > 8


def test_latents_are_the_same(made):
    def encoder(images):
        return images[:, ::2, ::2] / np.float32(255), np.ones((len(images), 4, 4, 3), np.float32)

    data = DATA.encode(encoder, key="test", mirrors=True, axes="NHWC")
    compare(pf.Loader(data, 4, transforms=[pf.Flip(), pf.FlowMatch()]), epochs=1)
    assert max(map(len, made)) > 8


def test_a_bundle_has_one_bucket(made, tmp_path):
    for i in range(40):
        save_image(
            tmp_path / f"{i}.png", random_pixels(*((8, 16) if i % 4 else (16, 8)), 3, seed=i)
        )
    compare(pf.Loader(pf.open(tmp_path).resize(pf.Buckets([(4, 8), (8, 4)])), 2), epochs=6)
    assert max(map(len, made)) > 1


@pytest.mark.parametrize(
    "options",
    [
        {"transforms": [lambda batch, rng: batch]},
        {"transforms": [TimeMajor()]},
        {"on_error": "substitute"},
        {"prefetch": 4},
    ],
)
def test_some_loaders_make_one_batch_at_a_time(made, options):
    compare(pf.Loader(CLIPS, 4, **options), epochs=1)
    assert max(map(len, made)) == 1


def test_a_consumer_that_never_waits_gets_no_bundles(made, monkeypatch):
    monkeypatch.setattr(prefetch.OrderedMap, "is_ready", lambda _: True)
    compare(pf.Loader(DATA, 4), epochs=1)
    assert max(map(len, made)) == 1


def test_a_bundle_is_bounded_even_where_the_level_jumps(made, monkeypatch):
    monkeypatch.setattr(prefetch, "_USUAL_BYTES", 20 * PIXELS[0].nbytes)
    plan = pf.Progressive(lambda position: 2 * (position < 400))
    with pf.Loader(pf.open(PIXELS), 4, plan=plan, endless=True, transforms=[pf.Flip()]) as loader:
        list(itertools.islice(loader, 200))
    assert max(len(steps) for steps in made if steps[0].lod == 2) > 8
    assert max(len(steps) for steps in made if steps[0].lod == 0) == 4


def test_bundles_pass_their_usual_size_only_while_their_thread_waits(made, monkeypatch):
    monkeypatch.setattr(prefetch, "_USUAL_BYTES", 20 * PIXELS[0].nbytes)
    monkeypatch.setattr(prefetch, "_IDLE_SECONDS", float("inf"))
    largest = {}
    for waited, memory in (0, None), (0.05, None), (0.05, 240 * PIXELS[0].nbytes):
        made.clear()
        clock = (waited * n for n in itertools.count())
        monkeypatch.setattr(prefetch.time, "perf_counter", functools.partial(_tick, clock))
        options = {"threads": 1, "memory": memory, "transforms": [pf.Flip()]}
        with pf.Loader(pf.open(PIXELS), 4, endless=True, **options) as loader:
            compare(loader, epochs=2)
        largest[waited, bool(memory)] = max(map(len, made))
    assert largest[0, False] < largest[0.05, True] < largest[0.05, False]


def _tick(clock):
    """Time passes only on the loader's threads."""
    return 0.0 if threading.current_thread() is threading.main_thread() else next(clock)


def test_an_error_comes_at_its_own_batch(made, tmp_path):
    paths = [save_image(tmp_path / f"{i:03}.png", pixels) for i, pixels in enumerate(PIXELS)]
    paths[82].write_bytes(paths[82].read_bytes()[:60])
    loader = pf.Loader(pf.open(tmp_path), 4, shuffle=False, threads=1)
    loop = iter(loader)
    np.testing.assert_array_equal(joined(itertools.islice(loop, 20))["image"], PIXELS[:80])
    with pytest.raises(pf.DataError, match="082.png") as caught:
        next(loop)
    assert loader.position == 80
    assert "loader.at(80)" in caught.value.__notes__[0]
    assert any(len(steps) > 1 and steps[0].start < 80 < steps[-1].next_start for steps in made)


def test_a_new_position_drops_the_rest_of_a_bundle():
    loader = pf.Loader(DATA, 4, transforms=NOISED, endless=True)
    loop = iter(loader)
    for _ in range(30):
        next(loop)
    assert loader.state_dict()["position"] == 120
    loader.position = 7
    assert_same(next(loop), loader.at(7))
