import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from recipes.oracles import (
    central_corner,
    copy,
    draws,
    normalized,
    photos,
    samples,
    shorter_side_to,
    to_tensor,
    upright,
    window,
)
from support import joined

import pixfeed as pf

SIZE = 40


def write_table(root, rows):
    (root / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def paths(real, tmp_path):
    """Row i has the captions "i a" and "i b"."""
    paths = [copy(p, tmp_path / f"set/{i:02}{p.suffix}") for i, p in enumerate(photos(real))]
    rows = ({"file_name": p.name, "text": [f"{i} a", f"{i} b"]} for i, p in enumerate(paths))
    write_table(tmp_path / "set", rows)
    return paths


def resized(path, filter=Image.BILINEAR, scale=normalized):
    return scale(shorter_side_to(upright(path), SIZE, filter))


@pytest.mark.parametrize("center_crop", [False, True])
@pytest.mark.parametrize(
    ("name", "filter", "options"),
    [
        ("unconditional", Image.BILINEAR, {"random_flip": True}),
        ("text-to-image", Image.LANCZOS, {"random_flip": True}),
        ("text-to-image", Image.BILINEAR, {"filter": "bilinear"}),
        ("dreambooth", Image.BILINEAR, {"instance_prompt": "sks"}),
    ],
)
def test_resize_crop_and_flip(paths, name, filter, options, center_crop):
    options = options | {"size": SIZE, "center_crop": center_crop, "batch_size": 12}
    wholes, flips, corners = [resized(path, filter) for path in paths], set(), set()
    for sample in samples(pf.recipe(f"diffusers/{name}", paths[0].parent, **options), 3):
        row = sample["index"]
        found = draws(sample["image"], wholes[row])
        corners.add(central_corner(wholes[row], SIZE) in [each[:2] for each in found])
        flips.add(found[0][2])
        captions = {"unconditional": [None], "dreambooth": ["sks"]}
        assert sample.get("caption") in captions.get(name, [f"{row} a", f"{row} b"])
    assert flips == {False, "random_flip" in options}
    assert corners == {True, center_crop}


@pytest.mark.parametrize("center_crop", [False, True])
@pytest.mark.parametrize("random_flip", [False, True])
def test_sdxl_flips_before_it_crops_and_reports_that_corner(paths, center_crop, random_flip):
    options = {"size": SIZE, "center_crop": center_crop, "random_flip": random_flip}
    wholes, seen = [resized(path, Image.LANCZOS) for path in paths], set()
    assert {(whole.shape[2] - SIZE) % 4 for whole in wholes} >= {1, 3}  # which round differently
    for sample in samples(pf.recipe("diffusers/sdxl", paths[0].parent, **options), 4):
        whole, corner = wholes[sample["index"]], tuple(sample["crop_top_left"])
        whole = whole[:, :, ::-1] if sample["flipped"] else whole
        np.testing.assert_array_equal(sample["image"], window(whole, corner, SIZE), strict=True)
        assert tuple(sample["original_size"]) == upright(paths[sample["index"]]).size[::-1]
        assert tuple(sample["target_size"]) == (SIZE, SIZE)
        seen.add((corner == central_corner(whole, SIZE), bool(sample["flipped"])))
    assert seen == {(a, b) for a in (True, center_crop) for b in (False, random_flip)}


@pytest.mark.filterwarnings("ignore:.*is turned by its EXIF tag")
def test_controlnet_scales_its_condition_to_the_unit_range(real, tmp_path):
    files = photos(real)
    for i, path in enumerate(files):
        copy(path, tmp_path / f"images/{i:02}{path.suffix}")
        copy(files[i - 1], tmp_path / f"hints/{i:02}{files[i - 1].suffix}")
    images, hints = (sorted(tmp_path.glob(f"{folder}/*")) for folder in ("images", "hints"))
    rows = (
        {"file_name": f"images/{a.name}", "hint_file_name": f"hints/{b.name}", "text": a.stem}
        for a, b in zip(images, hints, strict=True)
    )
    write_table(tmp_path, rows)
    options = {"size": SIZE, "proportion_empty_prompts": 0.5, "batch_size": 12}
    emptied = set()
    loader = pf.recipe("diffusers/controlnet", tmp_path, **options)
    for sample in samples(loader, 1):
        row = sample["index"]
        for name, whole in [
            ("image", resized(images[row])),
            ("conditioning_image", resized(hints[row], scale=to_tensor)),
        ]:
            expected = window(whole, central_corner(whole, SIZE), SIZE)
            np.testing.assert_array_equal(sample[name], expected, strict=True)
        assert sample["caption"] in ("", f"{row:02}")
        emptied.add(not sample["caption"])
    assert emptied == {False, True}
    with pytest.raises(ValueError, match="conditioning_image must be one of 'hint'"):
        pf.recipe("diffusers/controlnet", tmp_path, conditioning_image="canny")
    with pytest.raises(pf.DataError, match="two images and a caption"):
        pf.recipe("diffusers/controlnet", tmp_path / "images")


@pytest.mark.parametrize("world_size", [1, 2])
def test_dreambooth_puts_class_images_after_as_many_instances(real, tmp_path, world_size):
    files = photos(real)
    own = [copy(p, tmp_path / f"dog/{i}{p.suffix}") for i, p in enumerate(files[-3:])]
    others = [copy(p, tmp_path / f"dogs/{i}{p.suffix}") for i, p in enumerate(files[:9])]
    wholes = {"sks": list(map(resized, own)), "a dog": list(map(resized, others))}
    options = {"instance_prompt": "sks", "class_prompt": "a dog", "num_class_images": 8}
    options |= {"class_data_dir": tmp_path / "dogs", "size": SIZE, "world_size": world_size}
    counts = Counter()
    for rank in range(world_size):
        loader = pf.recipe(
            "diffusers/dreambooth", own[0].parent, batch_size=2, rank=rank, **options
        )
        assert len(loader) == 4 // world_size
        for batch in loader:
            assert batch["caption"] == ["sks", "sks", "a dog", "a dog"]
            for image, text in zip(batch["image"], batch["caption"], strict=True):
                [row] = (i for i, whole in enumerate(wholes[text]) if draws(image, whole))
                counts[text, row] += 1
    assert counts == Counter(each for i in range(8) for each in [("sks", i % 3), ("a dog", i)])


@pytest.mark.parametrize(
    "options",
    [{"class_prompt": "a dog"}, {"instance_prompt": "sks", "class_data_dir": "dogs"}],
)
def test_half_a_prior_is_refused(options):
    with pytest.raises(ValueError, match="Prior preservation needs"):
        pf.recipe("diffusers/dreambooth", "dog", **options)


def test_only_train_is_augmented(real, tmp_path):
    files = photos(real, 4)
    for split in "train", "test":
        paths = [copy(p, tmp_path / split / f"{i}{p.suffix}") for i, p in enumerate(files)]
    loader = pf.recipe("diffusers/unconditional", tmp_path, "test", size=SIZE, random_flip=True)
    expected = [window(it, central_corner(it, SIZE), SIZE) for it in map(resized, paths)]
    np.testing.assert_array_equal(joined(loader)["image"], expected)


def test_parquet_from_the_hub(paths, tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    cells = [{"bytes": path.read_bytes(), "path": path.name} for path in paths]
    table = {"image": cells, "conditioning_image": cells, "en": [path.stem for path in paths]}
    pq.write_table(pa.table(table), file := tmp_path / "train-00000-of-00001.parquet")
    options = {"size": SIZE, "center_crop": True, "caption": "en", "shuffle": False}
    expected = [window(it, central_corner(it, SIZE), SIZE) for it in map(resized, paths)]
    for name, more in ("text-to-image", {"filter": "bilinear"}), ("controlnet", {}):
        batch = joined(pf.recipe(f"diffusers/{name}", file, **options, **more))
        np.testing.assert_array_equal(batch["image"], expected)
        assert batch["caption"].tolist() == table["en"]


def test_missing_captions_get_remedies_that_the_recipe_takes(real, tmp_path):
    for number, path in enumerate(photos(real)[:2]):
        copy(path, tmp_path / f"{number}.jpg")
    with pytest.raises(pf.DataError, match="has no captions. Add a metadata.jsonl"):
        pf.recipe("diffusers/sdxl", tmp_path)
    (tmp_path / "0.txt").write_text("a tench")
    with pytest.raises(pf.DataError, match="missing_caption="):
        pf.recipe("diffusers/sdxl", tmp_path)
    loader = pf.recipe("diffusers/sdxl", tmp_path, missing_caption="empty")
    assert loader.dataset["caption"].tolist() == ["a tench", ""]
