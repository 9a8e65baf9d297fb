import gc
import pickle
import weakref

import numpy as np
import pytest
from encoders import Counted, drawn, embed, moments
from support import assert_same, joined, random_pixels, save_image

import pixfeed as pf

PIXELS = random_pixels(10, 16, 24, 3)
TEXTS = [f"image{'x' * row}" for row in range(10)]


@pytest.fixture
def data(tmp_path):
    for row, pixels in enumerate(PIXELS):
        save_image(tmp_path / "data" / f"{row}.png", pixels)
        (tmp_path / "data" / f"{row}.txt").write_text(TEXTS[row])
    return pf.open(tmp_path / "data")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_diffusers_autoencoder(dtype):
    torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "block_out_channels": [4] * 3}
    vae = diffusers.AutoencoderKL(
        **blocks, up_block_types=["UpDecoderBlock2D"] * 3, norm_num_groups=2
    )
    vae.to(getattr(torch, dtype))
    pixels = random_pixels(4, 16, 16, 3)  # its latents are (4, 4, 4), so their shape tells nothing
    steps = [pf.Normalize(), pf.Cast(dtype)]
    data = pf.open(pixels).encode(vae.encode, key="vae", to="torch", transforms=steps, mirrors=True)

    steps = [pf.Flip(p=1), pf.ScaleLatent(vae.config.scaling_factor, vae.config.shift_factor)]
    batch = pf.Loader(data, 4, transforms=steps, shuffle=False, to="torch").at(0)
    mirrored = torch.from_numpy(pixels).flip(2).permute(0, 3, 1, 2).contiguous()
    with torch.no_grad():
        normal = vae.encode(((mirrored - 127.5) / 127.5).to(vae.dtype)).latent_dist
    mean, deviation = (
        each.float().permute(0, 2, 3, 1).numpy() for each in (normal.mean, normal.std)
    )
    expected = drawn(mean, deviation, range(4)).transpose(0, 3, 1, 2) * 0.18215
    np.testing.assert_allclose(batch["image"].numpy(), expected, atol=1e-5)


def test_torch_runs_without_gradients_and_may_edit_its_batch():
    torch = pytest.importorskip("torch")

    def encoder(pixels):
        assert not torch.is_grad_enabled()
        assert (pixels.shape[1:], pixels.dtype) == ((3, 16, 24), torch.uint8)
        mean = pixels[:, :, ::2, ::2].half()
        pixels.zero_()
        return mean

    data = pf.open(PIXELS.copy()).encode(encoder, key="torch", to="torch", mirrors=True)
    batch = pf.Loader(data, 10, transforms=[pf.Flip(p=1)], shuffle=False).at(0)
    np.testing.assert_array_equal(batch["image"], PIXELS[:, ::2, ::-2])


def test_a_jax_encoder_may_return_another_layout_than_it_gets(data):
    jax = pytest.importorskip("jax")

    def encoder(pixels):  # as Flax's AutoencoderKL does
        assert isinstance(pixels, jax.Array)
        return pixels[:, :, ::2, ::2].transpose(0, 2, 3, 1).astype("bfloat16")

    latents = data.encode(encoder, key="jax", to="jax", channels_first=True)
    np.testing.assert_array_equal(latents[:]["image"], PIXELS[:, ::2, ::2])


def test_the_layout_is_found_where_it_is_certain_and_else_asked_for(data):
    def planar(pixels):
        return tuple(each.transpose(0, 3, 1, 2) for each in moments(pixels))

    large, small = data.resize((32, 24)), data.resize(10)
    assert_same(large.encode(planar, key="first")[:], large.encode(moments, key="last")[:])
    with pytest.raises(pf.DataError, match=r'\(10, 5, 5, 5\).*ambiguous.*axes="NCHW"'):
        small.encode(planar, key="cube")
    found = small.encode(planar, key="cube", axes="NCHW")[:]["image"]
    np.testing.assert_array_equal(found, moments(small[:]["image"])[0])


def test_clips_need_their_axes(data):
    def encoder(clips):
        return clips[:, :, ::2, ::2].transpose(0, 4, 1, 2, 3).astype(np.float32)

    clips = data.clips(5)
    with pytest.raises(pf.DataError, match='axes="NCTHW"'):
        clips.encode(encoder, key="video")
    found = clips.encode(encoder, key="video", axes="NCTHW")[:]["image"]
    np.testing.assert_array_equal(found, clips[:]["image"][:, :, ::2, ::2])


def test_latents_and_captions_stay_paired(data):
    def encoder(texts):
        return {"mask": embed(texts) > 9, "caption": embed(texts).astype(np.float16)}

    both = data.encode(moments, key="toy").encode(encoder, key="text", field="caption")
    assert list(both.fields) == ["image", "caption", "mask"]
    assert both.fields["caption"] == ((3,), np.float16)
    loader = pf.Loader(both, 4, transforms=[pf.ScaleLatent(1)])
    found = joined(batch for _ in range(3) for batch in loader)
    assert_same(
        {name: found[name] for name in both.fields},
        {"image": drawn(*moments(PIXELS[found["index"]]), range(30))}
        | encoder([TEXTS[row] for row in found["index"]]),
    )


def test_a_dropped_caption_is_the_encoded_empty_one_in_all_its_fields(data):
    def encoder(texts):
        return {"caption": embed(texts), "mask": embed(texts) > 0}

    data.encode(encoder, key="text", field="caption")
    encoded = pickle.loads(pickle.dumps(data.encode(None, key="text", field="caption")))
    options = {"transforms": [pf.DropCaption(0.5)], "shuffle": False}
    texts = pf.Loader(data, 10, **options).at(0)
    assert 0 < texts["caption"].count("") < 10
    for each in encoded, pf.concat([encoded.select(slice(4)), encoded.select(slice(4, None))]):
        assert_same(pf.Loader(each, 10, **options).at(0), texts | encoder(texts["caption"]))
    zeros = pf.Loader(encoded, 10, transforms=[pf.DropCaption(1, empty=0)]).at(0)
    assert not zeros["caption"].any()


def test_an_encoder_need_not_take_the_empty_text(data):
    def encoder(texts):
        return np.array([ord(text[-1]) for text in texts])

    with pytest.warns(UserWarning, match="DropCaption will need empty=.*out of range"):
        texts = data.encode(encoder, key="last", field="caption")
    assert texts[1]["caption"] == ord("x")
    with pytest.raises(ValueError, match="DropCaption needs empty="):
        pf.Loader(texts, 2, transforms=[pf.DropCaption()]).at(0)


def test_encoded_datasets_can_be_joined_split_and_cached(data):
    latents = data.encode(moments, key="toy", mirrors=True)
    view = latents.select([5, 2, 7])
    options = {"transforms": [pf.Flip(), pf.FlowMatch()]}
    expected = pf.Loader(view, 3, **options).at(0)
    for same in view.cache(), pf.open({"image": view, "caption": view}).cache(fill="threads"):
        assert_same(pf.Loader(same, 3, **options).at(0), expected)


def test_the_encoder_is_let_go(data):
    encoder = Counted()
    alive, latents = weakref.ref(encoder), data.encode(encoder, key="toy")
    del encoder
    gc.collect()
    assert alive() is None
    assert len(latents[:]["image"]) == 10


def spoiled(spoil):
    """An encoder that goes wrong in the batch of rows 4 to 7."""

    def encoder(pixels):
        mean, deviation = moments(pixels)
        return spoil(mean, deviation) if (pixels[0] == PIXELS[4]).all() else (mean, deviation)

    return encoder


def with_value(values, value):
    values[2, 1, 1, 1] = value
    return values


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m, d: (with_value(m, np.nan), d), r"NaN or infinity for .*6\.png"),
        (lambda m, d: (m, with_value(d, np.inf)), r"NaN or infinity for .*6\.png"),
        (lambda m, d: (with_value(m.astype(float), 1e40), d), r"NaN or infinity for .*6\.png"),
        (lambda m, d: (m, with_value(d, -1)), r"negative deviation for .*6\.png.*log-variance"),
        (lambda m, d: (m[:3], d[:3]), r"\(3, 8, 12, 5\) for the batch of 4 .*4\.png.*4 rows"),
        (lambda m, d: (m, d[..., :1]), r"tuple of .*4\.png.*one shape"),
        (lambda m, d: [m, d], r"returned list for .*4\.png"),
        (lambda m, d: None, r"returned NoneType for .*4\.png"),
        (lambda m, d: {"sample": m}, r"dict of 'sample' .*4\.png.*one is 'image'"),
    ],
)
def test_a_bad_batch_is_named_and_none_of_it_is_kept(data, spoil, message):
    with pytest.raises(pf.DataError, match=message):
        data.encode(spoiled(spoil), key="toy", batch_size=4)
    good = Counted()
    found = data.encode(good, key="toy", batch_size=4)[:]["image"]
    np.testing.assert_array_equal(found, moments(PIXELS)[0])
    assert good.sizes == [4, 2]


@pytest.mark.parametrize(
    ("spoil", "now"),
    [
        (lambda m, d: (m[:, 1:], d[:, 1:]), r"float32 \(7, 12, 5\) with a deviation"),
        (lambda m, d: (m.astype("f2"), d.astype("f2")), r"float16 \(8, 12, 5\) with a deviation"),
        (lambda m, d: m, r"float32 \(8, 12, 5\)"),
    ],
)
def test_a_changing_shape_is_named_and_nothing_is_kept(data, cache_folder, spoil, now):
    with pytest.raises(pf.DataError, match=rf"{now} for .*4\.png, but .*float32 \(8, 12, 5\) with"):
        data.encode(spoiled(spoil), key="toy", batch_size=4)
    assert not list((cache_folder / "latents").iterdir())


def test_another_encoder_under_an_old_key_loses_nothing(data):
    first = data.select([0, 1])
    first.encode(moments, key="toy")
    with pytest.raises(pf.DataError, match=r"2\.png.*a changed encoder a new key"):
        data.encode(lambda pixels: moments(pixels)[0], key="toy")
    np.testing.assert_array_equal(first.encode(None, key="toy")[:]["image"], moments(PIXELS[:2])[0])


def test_an_encoders_own_error_names_the_batch(data):
    with pytest.raises(ZeroDivisionError) as caught:
        data.encode(spoiled(lambda m, d: 1 / 0), key="toy", batch_size=4)
    assert "4.png" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fn": "vae"}, "fn must be a function"),
        ({"key": ""}, "key must name the encoder"),
        ({"field": "captions"}, "Did you mean 'caption'"),
        ({"transforms": [pf.Flip()]}, "Give random transforms to the Loader"),
        ({"transforms": pf.Normalize()}, "must be a list"),
        ({"axes": "CHW"}, "axes must be like"),
        ({"to": "pytorch"}, "Did you mean 'torch'"),
        ({"fill": None}, "fill must be one of"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"field": "caption", "mirrors": True}, "'caption' is not an image"),
        ({"fn": lambda x: {"image": x, "caption": x}}, "'caption', a name that is taken"),
        ({"fn": lambda x: (embed(x),) * 2, "field": "caption"}, "a tuple.*Name its parts"),
    ],
)
def test_senseless_arguments_are_refused(data, arguments, message):
    with pytest.raises((TypeError, ValueError, pf.DataError), match=message):
        data.encode(**{"fn": moments, "key": "toy"} | arguments)


def test_the_images_must_be_settled(data, tmp_path):
    with pytest.raises(ValueError, match='one fixed crop. Resize with crop="cover"'):
        data.resize(8, crop="random").encode(moments, key="toy")
    with pytest.raises(ValueError, match="encoded already"):
        data.encode(moments, key="toy").encode(moments, key="toy")
    save_image(tmp_path / "data" / "9.png", random_pixels(4, 4, 3))
    with pytest.raises(pf.DataError, match=r"9\.png\. Call resize before encode"):
        pf.open(tmp_path / "data").encode(moments, key="toy")
