"""`data.join`, and the warnings about what a join may get wrong."""

import json

import numpy as np
import pytest
from support import save_image

import pixfeed as pf

pytestmark = pytest.mark.filterwarnings("error::pixfeed.DataWarning")


def flat(value, channels=3):
    return np.full((8, 8, channels), value, np.uint8)


@pytest.fixture
def data(tmp_path):
    """Each image has the value of its number. 10.png comes before 2.png."""
    for number in range(12):
        save_image(tmp_path / f"images/{'ab'[number // 11]}/{number}.png", flat(number))
    return pf.open(tmp_path / "images")


def numbers(data, field="image"):
    return np.reshape(data[:][field], (len(data), -1))[:, 0].tolist()


def test_files_and_tables_are_matched_by_name_in_any_view(data, tmp_path):
    for number in range(13):
        save_image(tmp_path / f"masks/{number}.png", flat(number, 1))
    (tmp_path / "t.csv").write_text(
        "file_name,score\n" + "".join(f"{n}.jpg,{n}.0\n" for n in range(12))
    )
    lines = (json.dumps({"file_name": f"{n}.png", "point": [n, 0]}) + "\n" for n in range(12))
    (tmp_path / "t.jsonl").write_text("".join(lines))
    sources = {
        "mask": tmp_path / "masks",
        "score": tmp_path / "t.csv",
        "point": tmp_path / "t.jsonl",
    }
    sources["rank"] = {f"{number}.png": number for number in range(12)}
    for view in data, data.select([11, 2, 2, 5]).resize(8).cache():
        wide = view.join(**sources)
        assert list(wide.fields) == ["image", "label", *sources]
        assert (wide.classes, list(wide.names)) == (["a", "b"], list(view.names))
        assert all(numbers(wide, field) == numbers(view) for field in sources)


def test_array_files_are_matched_by_name(data, tmp_path):
    (tmp_path / "depth").mkdir()
    for number in range(12):
        np.save(tmp_path / f"depth/{number}.npy", np.full((8, 8), number, np.float32))
    assert numbers(data.join(depth=tmp_path / "depth"), "depth") == numbers(data)


def test_a_missing_partner_is_named(data):
    with pytest.raises(pf.DataError, match="a/10.png in .* has no partner"):
        data.join(score={f"{number}.png": 1 for number in range(10)})


def test_bare_values_are_matched_by_the_rows_of_the_view(data):
    view = data.select([5, 0, 3]).join(score=[0.5, 1.5, 2.5], label=["x", "y", "x"])
    assert (view["score"].tolist(), view["label"].tolist()) == ([0.5, 1.5, 2.5], [0, 1, 0])
    assert view.classes == ["x", "y"]
    with pytest.raises(pf.DataError, match="12 rows, but 'score' has 3"):
        data.join(score=[1, 2, 3])


def test_a_bare_array_beside_numbered_files_warns_of_their_order(data, tmp_path):
    values = np.zeros((12, 5))
    with pytest.warns(pf.DataWarning, match="order.*a/10.png comes before a/2.png"):
        data.join(embedding=values)
    with pytest.warns(pf.DataWarning, match="order"):
        pf.open({"image": tmp_path / "images", "embedding": values})
    assert len(data.select([0, 1, 3]).join(embedding=values[:3])) == 3


def test_a_dict_that_drops_a_field_of_a_dataset_points_to_join(data):
    view, scores = data.select([0, 1]), np.ones(2)
    with pytest.warns(pf.DataWarning, match="also has 'label'.*data.join"):
        pf.open({"image": view, "score": scores})
    assert len(pf.open({"image": view, "label": view, "score": scores}).fields) == 3
    assert len(pf.open({"image": view, "score": scores}, fields=["image", "score"]).fields) == 2


def test_rows_that_are_no_files_are_matched_by_their_names(tmp_path):
    data = pf.open(np.stack([flat(number) for number in range(12)]))
    scores = {data.names[number]: number for number in np.random.default_rng(0).permutation(12)}
    lines = "".join(f"{name},{score}\n" for name, score in scores.items())
    (tmp_path / "t.csv").write_text("file_name,score\n" + lines)
    for view in data, data.select([11, 2, 2, 5]):
        for source in scores, tmp_path / "t.csv":
            assert view.join(score=source)["score"].tolist() == numbers(view)
    with pytest.raises(pf.DataError, match="an array#0 has no partner"):
        data.join(score={f"{number}.png": number for number in range(12)})
    with pytest.raises(pf.DataError, match="Two rows .* are called an array#0"):
        pf.concat([data, pf.open(flat(0)[np.newaxis])]).join(score=scores)
    with pytest.raises(TypeError, match="keys of data.names"):
        data.join(score=dict(enumerate(range(12))))


def test_a_concat_is_matched_by_its_names(data, tmp_path):
    save_image(tmp_path / "more/a/11.png", flat(12))
    save_image(tmp_path / "more/b/0.png", flat(13))
    both = pf.concat([data, pf.open(tmp_path / "more")])
    scores = dict(sorted(zip(both.names, numbers(both), strict=True)))
    assert both.join(score=scores)["score"].tolist() == numbers(both)
    with pytest.raises(pf.DataError, match="are called a/0.png.*Join before concat"):
        pf.concat([both, data]).join(score=scores)
