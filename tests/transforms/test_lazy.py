"""What reaches a source, and which batches need no copy before the final pass."""

import numpy as np
import pytest
from PIL import Image
from support import random_pixels, save_image

import pixfeed as pf
from pixfeed._image.resizing import Resizing
from pixfeed._transforms.lazy import executor
from pixfeed._transforms.lazy.batch import LazyBatch
from pixfeed._transforms.lazy.sources import RaggedArrays, row_number

SIZES = [(20, 31), (40, 17), (25, 25)]
CLIPS = [random_pixels(6, *size, 3, seed=i) for i, size in enumerate(SIZES)]
ROWS = np.array([2, 0, 1, 0])
FRAMES = np.array([[0, 5], [3, 3], [1, 2], [4, 0]])


class Recorded(RaggedArrays):
    skips_frames = True

    def stacks(self, request):
        self.request = request
        return super().stacks(request)

    def read_edited(self, request, edits):
        self.edits = edits
        return super().read_edited(request, edits)


@pytest.fixture
def source():
    return Recorded(CLIPS, row_number)


def in_a_concat(source, rows):
    places = np.arange(len(rows))
    parts = [(places[:1], LazyBatch(RaggedArrays(CLIPS, row_number), rows[:1]))]
    parts.append((places[1:], LazyBatch(source, rows[1:])))
    return executor.interleave(parts, source.dtype, row_number)


@pytest.mark.parametrize("make", [LazyBatch, in_a_concat])
def test_frames_and_windows_reach_the_source(source, make):
    corners = np.array([[0, 0], [12, 21], [30, 3], [5, 6]])
    found = executor.compute(make(source, ROWS).with_frames(FRAMES).cropped(corners, (8, 10)))
    for clip, row, frames, (top, left) in zip(found, ROWS, FRAMES, corners, strict=True):
        assert np.array_equal(clip, CLIPS[row][frames, top : top + 8, left : left + 10])
    assert source.request.frames[-1].tolist() == [4, 0]
    assert source.request.boxes[-1].tolist() == [6, 5, 16, 13]


@pytest.mark.parametrize("make", [LazyBatch, in_a_concat])
def test_each_sample_is_resized_from_a_box_of_its_own(source, make):
    boxes = np.array([[0, 0, 25, 25], [3, 4, 30, 9], [1, 10, 8, 39], [7, 7, 9, 9]])
    lazy = make(source, ROWS).resized(Resizing((7, 9), "stretch", "bicubic"), boxes=boxes)
    found = executor.compute(lazy.with_frames(FRAMES))
    for clip, row, frames, box in zip(found, ROWS, FRAMES, boxes.tolist(), strict=True):
        for pixels, t in zip(clip, frames, strict=True):
            expected = Image.fromarray(CLIPS[row][t]).crop(box).resize((9, 7), Image.BICUBIC)
            assert np.array_equal(pixels, expected)
    assert source.edits.boxes[-1].tolist() == [7, 7, 9, 9]


def sharded(folder, pixels):
    for number, shard in enumerate(np.array_split(pixels, 5)):
        np.save(folder / f"{number}.npy", shard)
    return pf.open(folder), pixels


def cached_clips(folder, pixels):
    for row, frame in enumerate(pixels):
        save_image(folder / f"take{row // 12}" / f"{row % 12}.png", frame)
    data = pf.open(folder).cache(fill="threads").clips(12)
    return data, pixels.reshape(-1, 12, *pixels.shape[1:])


def cached_parts(_folder, pixels):
    parts = [pf.open(part).resize(16).cache(fill="threads") for part in np.split(pixels, 2)]
    return pf.concat(parts), pixels


@pytest.mark.parametrize("make", [sharded, cached_clips, cached_parts])
@pytest.mark.parametrize("channels_first", [False, True])
def test_mapped_rows_are_copied_once(make, channels_first, tmp_path, monkeypatch):
    data, expected = make(tmp_path, random_pixels(24, 16, 16, 3))
    monkeypatch.setattr(executor, "_read_into", None)
    transforms = [pf.Flip(p=1), pf.Normalize(range=(0, 255))]
    batch = pf.Loader(data, 24, transforms=transforms, channels_first=channels_first).at(0)
    expected = expected[batch["index"]][..., ::-1, :]
    assert np.array_equal(batch["image"], np.moveaxis(expected, -1, -3 if channels_first else -1))
