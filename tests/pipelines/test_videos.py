"""Random pipelines on video files give what PyAV, NumPy and Pillow give."""

import functools
import random
from fractions import Fraction

import numpy as np
import pytest
from pipelines import model, steps
from video_files import played, write

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("ignore:Left out")

# Frames, their size and their rate. Each video has a partner at twice its rate.
VIDEOS = {
    "a.mp4": (14, (16, 24), 10),
    "b.mkv": (5, (24, 16), 5),
    "c.mov": (21, (16, 24), 25),
    "d.mkv": (9, (16, 16), 10),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("videos"), []
    for seed, (name, (count, size, rate)) in enumerate(VIDEOS.items()):
        image = write(folder / "image" / name, count, size=size, seed=seed, rate=rate)
        pair = write(folder / "pair" / name, 2 * count, size=size, seed=seed + 9, rate=2 * rate)
        image.with_suffix(".txt").write_text(name)
        rows.append({"image": played(image), "pair": played(pair), "caption": name})
    return folder, rows


def select(rng, data, rows, folder):
    index = rng.choices(range(len(rows)), k=len(rows)) + list(range(len(rows)))
    return data.select(index), [rows[i] for i in index]


def concat(rng, data, rows, folder):
    return pf.concat([data.select(slice(None, None, -1)), data]), rows[::-1] + rows


def resize(rng, data, rows, folder):
    sizes, crop = rng.choice([[(8, 8)], [(8, 12), (12, 8), (8, 8)]]), rng.choice(["cover", "adm"])
    targets = (model.bucket(model.size_of(row), sizes) for row in rows)
    rows = [model.resize(*each, crop, "lanczos", False) for each in zip(rows, targets, strict=True)]
    return data.resize(sizes if len(sizes) > 1 else sizes[0], crop), rows


def cache(rng, data, rows, folder):
    return data.cache(rng.choice([None, "threads"])), rows


def save(rng, data, rows, folder):
    return steps.saved(data, folder), rows


def clips(rng, data, rows, folder):
    lengths, step = rng.choice([[3], [7], [2, 5], [4, 12]]), rng.choice([None, 1, 3])
    fps = rng.choice([5, 10, 12, 30] + [None] * 2 * ("pair" not in rows[0]))
    cut = []
    for row in rows:
        count, _, rate = VIDEOS[row["caption"]]
        moments = [Fraction(k, fps or rate) for k in range(100)]
        moments = [each for each in moments if each * rate < count]
        length = max((n for n in lengths if n <= len(moments)), default=0)
        for start in range(0, len(moments) - length + 1, step or length) if length else ():
            clip = dict(row)
            for name in row.keys() & model.IMAGES:
                own = rate * (2 if name == "pair" else 1)
                clip[name] = row[name][[int(t * own) for t in moments[start : start + length]]]
            cut.append(clip)
    return data.clips(lengths, step, fps=fps, drop_short=True), cut


def encode(rng, data, rows, folder):
    latents = data.encode(lambda x: x[:, ::2].astype("f"), key="every other", axes="NTHWC")
    return latents, [model.changed(row, lambda x: x[::2], ["image"]) for row in rows]


def draw_steps(rng, has_pair):
    chain = rng.sample([resize, clips], 2)
    for extra in rng.sample([select, concat, cache], rng.randrange(4)):
        earliest = chain.index(resize) + 1 if extra is cache else 0
        chain.insert(rng.randint(earliest, len(chain)), extra)
    return chain + rng.choice([[], [], [save], [encode] * (not has_pair)])


@pytest.mark.parametrize("seed", range(30))
def test_a_random_pipeline(source, tmp_path, seed):
    (folder, rows), rng = source, random.Random(seed)
    names = rng.choice([["image"], ["image", "pair"]])
    rows = [{name: row[name] for name in [*names, "caption"]} for row in rows]
    data = pf.open(folder / "image")
    data = data.join(pair=folder / "pair") if "pair" in names else data
    chain = draw_steps(rng, "pair" in names)
    print([step.__name__ for step in chain])
    data, rows = functools.reduce(lambda at, step: step(rng, *at, tmp_path), chain, (data, rows))
    assert len(data) == len(rows)
    seen = []
    for batch in pf.Loader(data, 3, last="keep", threads=rng.choice([0, 2]), seed=seed):
        for place, row in enumerate(batch["index"]):
            for name, expected in rows[row].items():
                np.testing.assert_array_equal(batch[name][place], expected)
            seen.append(row)
    assert sorted(seen) == list(range(len(rows)))
