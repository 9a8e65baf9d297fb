"""Encoded captions: several encoders, several captions a row, and embeddings of varying length."""

import pickle

import numpy as np
import pytest
from encoders import Counted, embed, tokens
from support import assert_same, joined, random_pixels

import pixfeed as pf

TEXTS = ["a", "a cat", ["one", "three", " ", "fifteen ok"], "a cat", ["a", "dog"], "b"]


@pytest.fixture
def data():
    return pf.open({"image": random_pixels(6, 8, 8, 3), "caption": TEXTS})


def padded(texts, length):
    rows = tokens(texts)
    values = np.stack([np.pad(row, ((0, length - len(row)), (0, 0))) for row in rows])
    return values, np.arange(length) < np.array([[len(row)] for row in rows])


def epochs(data, *transforms, **options):
    loader = pf.Loader(data, options.pop("batch_size", 4), transforms=transforms, **options)
    return joined(batch for _ in range(12) for batch in loader)


def test_embeddings_of_varying_length_are_padded_and_stored_without_padding(cache_folder):
    texts = ["a", "a cat", "", "dog"]
    data = pf.open({"image": random_pixels(4, 8, 8, 3), "caption": texts})
    encoded = data.encode(tokens, key="tokens", field="caption", batch_size=2)
    assert encoded.fields["caption"] == ((5, 2), np.float16)
    [stored] = cache_folder.glob("latents/*/*.rows")
    assert stored.stat().st_size == sum(row.nbytes for row in tokens(texts))
    plain = epochs(data, pf.DropCaption(0.3))
    values, mask = padded(list(plain["caption"]), 5)
    for size in 1, 3:
        found = epochs(pickle.loads(pickle.dumps(encoded)), pf.DropCaption(0.3), batch_size=size)
        assert_same(found, plain | {"caption": values, "caption_mask": mask})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows[1:], "a list of 4 .*Return one array, or 5"),
        (lambda rows: [rows[0][:, :1], *rows[1:]], "differ only in their length"),
        (
            lambda rows: [rows[0], rows[1] * np.float16("nan"), *rows[2:]],
            "NaN or infinity for row 1",
        ),
    ],
)
def test_a_bad_list_is_named(data, spoil, message):
    with pytest.raises(pf.DataError, match=message):
        data.encode(lambda texts: spoil(tokens(texts)), key="bad", field="caption")


def test_padding_to_the_longest_of_a_batch_points_to_a_list_which_then_works(data):
    def longest(texts):
        return padded(texts, max(map(len, texts)))[0]

    with pytest.raises(pf.DataError, match="list of unpadded arrays"):
        data.encode(longest, key="text", field="caption", batch_size=2)
    assert data.encode(tokens, key="text", field="caption")[1]["caption_mask"].sum() == 5


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: pf.concat([x.select([4, 2]), x]).split(1)[0].cache()]
)
def test_choosing_among_encoded_captions_is_choosing_among_their_texts(data, view):
    encoder = Counted(lambda texts: {"caption": tokens(texts), "pooled": embed(texts)})
    encoded = data.encode(encoder, key="text", field="caption")
    assert sum(encoder.sizes) == 5 + 4 + 1  # the rows, the other captions, and the empty one
    for steps in (), (pf.ChooseCaption(), pf.DropCaption(0.2)):
        plain = epochs(view(data), *steps)
        texts = list(plain["caption"])
        values, mask = padded(texts, encoded.fields["caption"].shape[0])
        expected = plain | {"caption": values, "caption_mask": mask, "pooled": embed(texts)}
        assert_same(epochs(view(encoded), *steps), expected)
    assert {"one", "three", "fifteen ok", "dog", ""} < set(texts)


def test_choosing_comes_first_and_splits_nothing(data):
    encoded = data.encode(embed, key="text", field="caption")
    for first in pf.DropCaption(), lambda batch, rng: batch:
        with pytest.raises(ValueError, match="Put it before DropCaption"):
            epochs(encoded, first, pf.ChooseCaption())
    with pytest.raises(ValueError, match="Leave separator= out"):
        epochs(encoded, pf.ChooseCaption(separator="|"))


def t5(texts):
    return {"t5": tokens(texts)}


def clip(texts):
    return {"clip": embed(texts), "pooled": -embed(texts)}


@pytest.mark.parametrize("field", ["caption", ["t5", "clip"]])
def test_several_encoders_share_one_draw(data, field):
    both = data.encode(t5, key="t5", field="caption").encode(clip, key="clip", field="caption")
    found = epochs(both, pf.ChooseCaption(), pf.DropCaption(0.5, field=field))
    texts = list(epochs(data, pf.ChooseCaption(), pf.DropCaption(0.5))["caption"])
    assert 20 < texts.count("") < 50
    values, mask = padded(texts, both.fields["t5"].shape[0])
    expected = clip(texts) | {"t5": values, "t5_mask": mask}
    assert_same({name: found[name] for name in expected}, expected)
    assert ("" in list(found["caption"])) == (field == "caption")


def test_a_further_encoder_reads_the_text_that_the_first_replaced(data):
    first = data.encode(embed, key="first", field="caption")
    assert_same(
        first.encode(clip, key="clip", field="caption")[1],
        first[1] | {name: rows[0] for name, rows in clip(["a cat"]).items()},
    )
    with pytest.raises(ValueError, match="'caption', a name that is taken"):
        first.encode(embed, key="second", field="caption")


def test_copies_of_a_caption_can_be_encoded_each_in_its_own_field():
    texts = ["a", "bc", "def"]
    data = pf.open(
        {"image": random_pixels(3, 8, 8, 3), "t5": np.array(texts), "clip": np.array(texts)}
    )
    both = data.encode(tokens, key="t5", field="t5").encode(embed, key="clip", field="clip")
    found = epochs(both, pf.DropCaption(0.5, field=["t5", "clip"]))
    np.testing.assert_array_equal(found["t5_mask"].sum(axis=1), found["clip"][:, 0])
    assert set(found["clip"][:, 0]) == {0, 1, 2, 3}


def test_two_drops_draw_apart_and_are_warned_of(data):
    both = data.encode(t5, key="t5", field="caption").encode(clip, key="clip", field="caption")
    drops = [pf.DropCaption(0.5, field="t5"), pf.DropCaption(0.5, field="clip")]
    with pytest.warns(pf.DataWarning, match=r"only 25.00% .*field=\['t5', 'clip'\]"):
        found = epochs(both, *drops)
    assert (found["t5_mask"].any(axis=1) != (found["pooled"][:, 0] < 0)).any()
