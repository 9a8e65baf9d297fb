from collections import Counter

import numpy as np
import pytest
from support import joined

import pixfeed as pf


def shuffled(captions, *transforms, batch_size=None):
    data = pf.open({"image": np.zeros((len(captions), 8, 8, 3), np.uint8), "caption": captions})
    loader = pf.Loader(data, batch_size or len(data), transforms=transforms, shuffle=False)
    return list(joined(loader)["caption"])


def test_every_order_of_the_free_tags_is_as_likely():
    counts = Counter(shuffled(["ohwx, man,a , b,,c"] * 1200, pf.ShuffleTags(keep=2)))
    orders = "abc", "acb", "bac", "bca", "cab", "cba"
    assert sorted(counts) == [", ".join(["ohwx", "man", *order]) for order in orders]
    assert max(abs(count - 200) for count in counts.values()) < 4 * np.sqrt(200)


def test_each_free_tag_is_dropped_by_itself():
    captions = shuffled(["k, a, b"] * 1600, pf.ShuffleTags(1, 0.25))
    counts = Counter("".join(sorted(caption.split(", "))) for caption in captions)
    for tags, expected in {"abk": 900, "ak": 300, "bk": 300, "k": 100}.items():
        assert abs(counts[tags] - expected) < 4 * np.sqrt(expected)


def test_a_caption_does_not_depend_on_its_batch():
    captions = [",".join(map(str, range(n))) for n in (0, 1, 5, 9000, 7)]
    alone = shuffled(captions, pf.ShuffleTags(drop=0.2), batch_size=1)
    assert alone == shuffled(captions, pf.ShuffleTags(drop=0.2))
    assert alone[0] == ""


def test_several_captions_must_be_chosen_from_first():
    captions = [["a, b", "c, d"], "e"]
    with pytest.raises(ValueError, match="ChooseCaption"):
        shuffled(captions, pf.ShuffleTags())
    assert shuffled(captions, pf.ChooseCaption(), pf.ShuffleTags(2))[0] in captions[0]


@pytest.mark.parametrize(("field", "message"), [("index", "needs text"), ("tags", "the field")])
def test_it_needs_text(field, message):
    with pytest.raises(ValueError, match=message):
        shuffled(["a"], pf.ShuffleTags(field=field))
