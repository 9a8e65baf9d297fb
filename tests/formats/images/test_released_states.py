"""States that the first release saved on folders in which more is found today.

`released_states.json` is what `states` gave with that release. It is never written again.
"""

import io
import json
from pathlib import Path

import pytest
from PIL import Image

import pixfeed as pf

COCO = {
    "images": [{"id": i, "file_name": f"{i}.bmp"} for i in range(3)],
    "annotations": [{"image_id": i, "caption": f"text {i}"} for i in range(3)],
}
THREE = {f"{i}.bmp": i for i in range(3)}
TABLE = "file_name,{}\n0.bmp,a\n1.bmp,b\n2.bmp,a"
SETS = {
    "unchanged": ("", {"elk/0.bmp": 0, "elk/1.bmp": 1, "fox/2.bmp": 2}),
    "a prompt column": ("", THREE | {"metadata.csv": TABLE.format("prompt")}),
    "a table of labels": (".zip", THREE | {"labels.csv": TABLE.format("label")}),
    "a folder of captions": ("", THREE | {f"captions/{i}.txt": "text" for i in range(3)}),
    "tagged sidecars": (".tar", THREE | {f"{i}.caption.txt": "text" for i in range(3)}),
    "kohya": ("", {"10_elk/0.bmp": 0, "10_elk/1.bmp": 1, "2_fox/2.bmp": 2}),
    "coco": ("", THREE | {"captions.json": json.dumps(COCO)}),
    "a tar for each class": ("", {f"n0{i}000000.tar": i for i in range(3)}),
    "shards": ("", {"00000/00000.bmp": 0, "00000/00001.bmp": 1, "01000/01000.bmp": 2}),
}


def bitmap(grey):
    """Its bytes do not depend on a compressor's version."""
    Image.new("L", (6, 4), grey).save(stream := io.BytesIO(), "BMP")
    return stream.getvalue()


def loaders(write, case):
    suffix, files = SETS[case]
    files = {name: bitmap(each) if type(each) is int else each for name, each in files.items()}
    for name in [name for name in files if name.endswith(".tar")]:
        files[name] = write(name, {f"{name[:-4]}_1.bmp": files[name]}).read_bytes()
    data = pf.open(write(f"set{suffix}", files))
    return [pf.Loader(view, 1, seed=5) for view in (data, data.select([2, 0, 1]).resize(4))]


def states(write, case):
    """After one batch: the state, and the greys of the rest of the epoch."""
    for loader in loaders(write, case):
        batches = iter(loader)
        next(batches)
        yield {"state": loader.state_dict(), "rest": [greys(batch) for batch in batches]}


def greys(batch):
    return batch["image"][:, 0, 0, 0].tolist()


@pytest.mark.parametrize("case", SETS)
def test_a_run_goes_on_where_it_stopped(write, case):
    saved = json.loads(Path(__file__).with_name("released_states.json").read_text())[case]
    for loader, then in zip(loaders(write, case), saved, strict=True):
        loader.load_state_dict(then["state"])
        assert [greys(batch) for batch in loader] == then["rest"]
