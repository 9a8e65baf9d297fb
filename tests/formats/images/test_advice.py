"""Nothing is left unused in silence, and what a message advises works."""

import ast
import io
import re
import warnings

import numpy as np
import pytest
from PIL import Image
from support import random_pixels

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.DataWarning")

TWO = {"a.png": 1, "b.png": 2}


def complaint(source, **options):
    """The error, or the one warning."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            pf.open(source, **options)
        except pf.DataError as error:
            return str(error)
    [warning] = seen
    assert warning.category is pf.DataWarning
    return str(warning.message)


def advice(text):
    """Each option that a message spells out with a value."""
    found = re.findall(r'(\w+)=("[^"]*"|True|\[[^]]*\])', text)
    return [{name: ast.literal_eval(value)} for name, value in found]


ADVISED = {
    "a missing caption": (
        {"elk/a.png": 1, "elk/b.png": 2, "elk/b.txt": "two"},
        "elk/a.png",
        [{"image": [1, 2], "caption": [text, "two"]} for text in ("", "elk")],
    ),
    "a null caption": (
        {"x/a.png": 1, "metadata.jsonl": '{"file_name": "x/a.png", "text": null}'},
        "a.png",
        [{"image": [1], "caption": [text]} for text in ("", "x")],
    ),
    "an incomplete table": (
        {"x/a.png": 1, "x/b.png": 2, "texts.csv": "file_name,text\nb.png,two"},
        "texts.csv",
        [{"image": [1, 2], "caption": [text, "two"]} for text in ("", "x")],
    ),
    "two columns of unusual names": (
        {"a.png": 1, "metadata.csv": "file_name,blip_caption,llava_caption\na.png,one,uno"},
        "blip_caption",
        [{"image": [1], "caption": ["one"]}],
    ),
    "a second kind of sidecar": (
        {"a.png": 1, "a.txt": "one", "a.caption": "uno"},
        "'caption'",
        [{"image": [1], "caption": ["uno"]}],
    ),
    "a tagged sidecar": (
        {"a.png": 1, "a_fr.txt": "un"},
        "'fr'",
        [{"image": [1], "caption": ["un"]}],
    ),
    "labels beside class folders": (
        {"x/a.png": 1, "y/b.png": 2, "fixed.csv": "file_name,class\na.png,7\nb.png,3"},
        "fixed.csv",
        [{"image": [1, 2], "label": [7, 3]}],
    ),
    "thumbnails": (
        TWO | {"thumbs/a.png": 8, "b_thumb.png": 9},
        "b_thumb.png, thumbs/a.png",
        [{"image": [1, 2, 9, 8]}],
    ),
    "a suffix that may mark partners": (
        TWO | {"a_warm.png": 11, "b_warm.png": 12},
        "a_warm.png",
        [{"image": [1, 2], "warm": [11, 12]}, {"image": [1, 11, 2, 12]}],
    ),
    "folders that may be partners": (
        {"rgb/a.png": 1, "depth/a.png": 2},
        "depth, rgb",
        [{"image": [1], "depth": [2]}, {"image": [2, 1], "label": [0, 1]}],
    ),
    "images and masks": (
        {"images/a.png": 1, "masks/a_mask.png": 2},
        "images, masks",
        [{"image": [1], "mask": [2]}],
    ),
    "a missing mask": (
        TWO | {"a.txt": "one", "b.txt": "two", "a-masklabel.png": 9},
        "has no mask",
        [{"image": [1, 2], "caption": ["one", "two"]}],
    ),
    "a mask for two images": (
        {"a.bmp": 1, "a.png": 2, "a-masklabel.png": 9},
        "named a,",
        [{"image": [9, 1, 2]}],
    ),
    "names that only look like tags": (
        {"Mr.Jones.png": 1, "Mr.Smith.png": 2},
        "'Jones', 'Smith'",
        [{"image": [1, 2]}],
    ),
    "a scale in the name": (
        {"1.png": 1, "1x4.png": 11, "2.png": 2, "2x4.png": 12},
        "1x4.png",
        [{"image": [1, 2], "x4": [11, 12]}, {"image": [1, 11, 2, 12]}],
    ),
    "captions of an unknown suffix": (
        TWO | {"a.joy": "one", "b.joy": "two"},
        "a.joy, b.joy",
        [{"image": [1, 2], "caption": ["one", "two"]}],
    ),
    "prompts for some images": (
        {"x/a.png": 1, "x/b.png": 2, "metadata.csv": "file_name,prompt\nx/b.png,two"},
        "metadata.csv",
        [{"image": [1, 2], "caption": [text, "two"]} for text in ("", "x")],
    ),
    "a code page": (
        TWO | {"a.txt": "窗台上的一只小猫".encode("gbk"), "b.txt": "déjà vu"},
        "a.txt",
        [{"image": [1, 2], "caption": ["窗台上的一只小猫", "déjà vu"]}],
    ),
}


@pytest.mark.parametrize("case", ADVISED)
def test_following_advice_gives_the_right_rows_and_no_more_warnings(pack, rows, case):
    files, named, expected = ADVISED[case]
    path = pack(files)
    text = complaint(path)
    assert named in text
    assert complaint(path) == text  # from the stored index too
    assert [rows(pf.open(path, **options)) for options in advice(text)] == expected


def test_one_warning_names_all_that_is_unused(write, rows):
    extras = {"clip.mp4": "film", "a.npy": "array", "gone.txt": "a caption", "model.blend": "mesh"}
    root = write("set", TWO | extras | {"README.md": "Hello", "train.py": "pass"})
    text = complaint(root)
    assert all(name in text for name in extras)
    assert "videos=True" in text
    assert "README" not in text
    (root / "clip.mp4").unlink()
    assert rows(pf.open(root, fields=["image"])) == {"image": [1, 2]}


def test_plain_infers_nothing(pack, rows):
    files = {"train/cat/a.png": 1, "train/cat/a.mask.png": 2, "train/cat/a.txt": "one"}
    path = pack(files | {"val/5_x/b.png": 3, "metadata.csv": "broken"})
    assert rows(pf.open(path, layout="plain")) == {"image": [2, 1, 3]}


def test_images_beside_an_array_are_named(write, rows):
    root = write("set", {"odd.png": 7})
    np.save(root / "data.npy", random_pixels(100, 32, 32, 3))
    text = complaint(root)
    assert "odd.png" in text
    assert [rows(pf.open(root, **each)) for each in advice(text)] == [{"image": [7]}]


@pytest.mark.parametrize("name", ["{}.npy", "{}_depth.npy", "../depth/{}.npy"])
def test_an_array_beside_each_image(write, name):
    root = write("set", {f"images/{i}.png": i for i in (9, 10)})
    (root / "depth").mkdir()
    for i in 9, 10:
        np.save(root / "images" / name.format(i), np.full((64, 64), i, np.float32))
    [options] = advice(complaint(root))
    joined = pf.open(root, fields=["image"]).join(**options)[:]
    assert joined["array"].reshape(2, -1)[:, 0].tolist() == joined["image"][:, 0, 0, 0].tolist()


def test_unicode_that_mixes_alphabets_is_not_taken_for_a_code_page(write):
    assert pf.open(write("set", {"a.png": 1, "a.txt": "é ж"}))[0]["caption"] == "é ж"


def test_archives_that_may_be_classes(write, rows):
    write("set/cat.tar", {"0.png": 1})
    root = write("set/dog.tar", {"0.png": 2}).parent
    expected = [{"image": [1, 2], "label": [0, 1]}, {"image": [1, 2]}]
    assert [rows(pf.open(root, **each)) for each in advice(complaint(root))] == expected


def test_short_texts_share_the_guess_of_the_whole_set(write):
    texts = ["да", "рыжая кошка спит на тёплом окне", "я"]
    files = {f"{i}.png": 1 for i in range(3)}
    root = write("set", files | {f"{i}.txt": text.encode("cp1251") for i, text in enumerate(texts)})
    with pytest.warns(pf.DataWarning, match='cp1251, which is a guess.*encoding="cp1251"'):
        assert pf.open(root)["caption"].tolist() == texts


@pytest.mark.parametrize(("encoding", "text"), [("cp1250", "żółw"), ("utf-16-le", "猫")])
def test_any_encoding_can_be_named(write, encoding, text):
    root = write("set", {"a.png": 1, "a.txt": text.encode(encoding)})
    assert pf.open(root, encoding=encoding)[0]["caption"] == text
    with pytest.raises(ValueError, match="encoding must be"):
        pf.open(root, encoding="klingon")


def encoded(size, kind, turn=None):
    exif = Image.Exif()
    exif.update({0x112: turn} if turn else {})
    Image.new("L", size).save(stream := io.BytesIO(), kind, exif=exif)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("turn", "mask", "disagrees"),
    [
        (6, encoded((8, 4), "PNG"), True),
        (3, encoded((8, 4), "PNG"), True),
        (6, encoded((4, 8), "PNG"), False),
        (6, encoded((8, 4), "PNG", 6), False),
    ],
    ids=["sideways", "upside down", "drawn upright", "tagged too"],
)
def test_a_partner_that_ignores_the_exif_turn(write, turn, mask, disagrees):
    photo = encoded((8, 4), "JPEG", turn)
    joined = {"image": write("photos", {"a.jpg": photo}), "mask": write("masks", {"a.png": mask})}
    for source in write("set", {"a.jpg": photo, "a.mask.png": mask}), joined:
        [options] = advice(complaint(source)) if disagrees else [{}]
        row = pf.open(source, **options)[0]
        assert row["image"].shape[:2] == row["mask"].shape[:2] == ((4, 8) if disagrees else (8, 4))
