"""Stored folders stay readable. Those in `version-2` were written once, and never change."""

import shutil
from pathlib import Path

import numpy as np
from encoders import moments, tokens
from support import assert_same, random_pixels, save_image

import pixfeed as pf

STORED = Path(__file__).parent / "version-2"
STEPS = [pf.Flip(), pf.ChooseCaption(), pf.DropCaption(0.3)]


def encoded(folder, vae, text):
    """Rows that count by their files, and rows that count by their values."""
    for row, size in enumerate([(6, 6), (5, 9)]):
        path = save_image(folder / f"{row}.bmp", random_pixels(*size, 3, seed=row))
        path.with_suffix(".txt").write_text(["a\nbc", "def"][row])
    array = pf.open({"image": np.arange(75, dtype="u1").reshape(1, 5, 5, 3), "caption": ["g"]})
    data = pf.concat([pf.open(folder), array]).resize([(4, 4), (2, 4)], conditioning=True)
    data = data.encode(vae, key="vae", axes="NHWC", mirrors=True)
    return data.encode(text, key="text", field="caption")


def test_stored_latents_and_a_saved_dataset_give_the_encoders_rows(tmp_path, monkeypatch):
    fresh = encoded(tmp_path / "data", moments, tokens)
    shutil.copytree(STORED / "latents", tmp_path / "old/latents")
    monkeypatch.setenv("PIXFEED_CACHE", str(tmp_path / "old"))
    for stored in encoded(tmp_path / "data", None, None), pf.open(STORED / "saved"):
        loaders = [pf.Loader(each, 2, transforms=STEPS) for each in (stored, fresh)]
        for _ in range(6):
            for pair in zip(*loaders, strict=True):
                assert_same(*pair)
