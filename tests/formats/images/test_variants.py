"""Folders that differ a little from the usual ones, in ways that could mislead."""

import json

import pytest

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.DataWarning")

TWO = {"1.png": 1, "2.png": 2}
PAIRS = {"source/0.png": 1, "source/1.png": 2, "target/0.png": 3, "target/1.png": 4}


def coco(ids):
    images = [{"id": each, "file_name": name} for each, name in zip(ids, TWO, strict=True)]
    texts = [{"image_id": int(each), "caption": t} for each, t in zip(ids, "ab", strict=True)]
    return json.dumps({"images": images, "annotations": texts})


READ = {
    "pairs that a table names without their suffix": (
        PAIRS | {"pairs.csv": "source,target,prompt\n1,0,a\n0,1,b"},
        {"image": [3, 4], "source": [2, 1], "caption": ["a", "b"]},
    ),
    "pairs that a table names by number": (
        PAIRS | {"pairs.jsonl": '{"source": 1, "target": 0}\n{"source": 0, "target": 1}'},
        {"image": [3, 4], "source": [2, 1]},
    ),
    "an edit and its reverse": (
        TWO | {"edits.csv": "source,target,prompt\n1.png,2.png,add\n2.png,1.png,remove"},
        {"image": [2, 1], "source": [1, 2], "caption": ["add", "remove"]},
    ),
    "pairs within scenes of the same file names": (
        {"a/input/1.png": 1, "a/target/1.png": 2, "b/input/1.png": 3, "b/target/1.png": 4},
        {"image": [2, 4], "input": [1, 3], "label": [0, 1]},
    ),
    "pairs of which one has the caption": (
        {"1_R.png": 1, "1_T.png": 2, "2_R.png": 3, "2_T.png": 4, "1_T.txt": "a", "2_T.txt": "b"},
        {"image": [2, 4], "R": [1, 3], "caption": ["a", "b"]},
    ),
    "depth maps": (
        {"a.png": 1, "a_depth_map.png": 2, "b.png": 3, "b_depth_map.png": 4},
        {"image": [1, 3], "depth_map": [2, 4]},
    ),
    "a table that names each image twice": (
        {"x/1.png": 1, "x/2.png": 2, "t.csv": "path,img,text\nx/2.png,2.png,b\nx/1.png,1.png,a"},
        {"image": [1, 2], "caption": ["a", "b"]},
    ),
    "mirrored copies in a fine-tuning folder": (
        {"10_sks dog/a.png": 1, "10_sks dog/a_flipped.png": 2, "10_sks dog/a.txt": "a"},
        {"image": [1, 2], "caption": ["a", "sks dog"]},
    ),
    "a mask label of a dotted name": (
        {"a.left.png": 1, "a.left-masklabel.png": 2, "b.left.png": 3, "b.left-masklabel.png": 4},
        {"image": [1, 3], "mask": [2, 4]},
    ),
    "the id of an entry beside that of its photo": (
        TWO | {"photos.csv": "id,photo_id,caption\n1,2,b\n2,1,a"},
        {"image": [1, 2], "caption": ["a", "b"]},
    ),
    "COCO's ids as text": (TWO | {"c.json": coco("12")}, {"image": [1, 2], "caption": ["a", "b"]}),
    "what a trainer and Windows leave": (
        TWO | {"cache/flux/metadata/grouping_keys.json": "[]", "1.png\uf03aZone.Identifier": "["},
        {"image": [1, 2]},
    ),
}
WARNED = {
    "blank captions beside prompts": (
        TWO | {"metadata.csv": "file_name,text,prompt\n1.png,,a\n2.png,,b"},
        'caption="prompt"',
        {"image": [1, 2], "caption": ["", ""]},
    ),
    "a second table of captions": (
        TWO | {f"{n}.csv": f"file_name,text\n1.png,{n}\n2.png,b" for n in ("metadata", "new")},
        "new.csv differ",
        {"image": [1, 2], "caption": ["metadata", "b"]},
    ),
    "two of COCO's images with one id": (TWO | {"c.json": coco([1, 1])}, "id 1", {"image": [1, 2]}),
    "a video that no option reads": (
        TWO | {"x.wmv": "film"},
        "x.wmv. No option",
        {"image": [1, 2]},
    ),
    "controls that a trainer made": (
        {"a.png": 1, "a.txt": "a", "_controls/a.depth.png": 2},
        "_controls/a.depth.png",
        {"image": [1], "caption": ["a"]},
    ),
}


def greys(data):
    """Each field as a list, with each image as its grey."""
    return {
        name: values if name == "caption" else values.reshape(len(data), -1)[:, 0].tolist()
        for name, values in data[:].items()
    }


@pytest.mark.parametrize("suffix", ["", ".tar"])
@pytest.mark.parametrize("case", READ)
def test_read_without_a_warning(write, case, suffix):
    files, expected = READ[case]
    assert greys(pf.open(write(f"set{suffix}", files))) == expected


@pytest.mark.parametrize("case", WARNED)
def test_read_with_a_warning(write, case):
    files, said, expected = WARNED[case]
    with pytest.warns(pf.DataWarning, match=said):
        assert greys(pf.open(write("set", files))) == expected


def test_control_images_are_not_advised_to_become_rows(write):
    root = write("set", {"dogs/a.png": 1, "dogs/a.txt": "a", "control/a.png": 2})
    with pytest.raises(pf.DataError, match='layout="pairs"') as caught:
        pf.open(root, fields=["image", "caption"])
    assert "missing_caption" not in str(caught.value)
    assert greys(pf.open(root, layout="pairs")) == {"image": [1], "control": [2], "caption": ["a"]}


@pytest.mark.parametrize("path", ["{name}/{split}", "{split}/{name}"])
def test_the_folder_that_gives_a_caption_is_not_the_split(write, path):
    folders = [path.format(name=n, split=s) for n in ("cat", "dog") for s in ("train", "test")]
    root = write("set", {f"{folder}/a.png": 1 for folder in folders})
    assert pf.open(root, split="train", missing_caption="folder")[:]["caption"] == ["cat", "dog"]


def test_a_concat_of_which_one_part_has_gained_captions_keeps_its_state(write):
    table = {"metadata.csv": "file_name,prompt\n1.png,a\n2.png,b"}
    roots = write("one", TWO | table), write("two", TWO)
    before = pf.Loader(pf.concat([pf.open(root, fields=["image"]) for root in roots]), 1, seed=1)
    before.next_batch()
    with pytest.warns(pf.DataWarning, match="'caption' is left out"):
        after = pf.Loader(pf.concat([pf.open(root) for root in roots]), 1, seed=1)
    after.load_state_dict(before.state_dict())
    assert after.next_batch()["index"] == before.next_batch()["index"]
