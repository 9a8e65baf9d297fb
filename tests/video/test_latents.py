"""Clips through a causal 3D encoder."""

import shutil

import numpy as np
import pytest
from support import assert_same, random_pixels, save_image
from video_files import write

import pixfeed as pf
from pixfeed._transforms.lazy.videos import VideoFrames

STEPS = [pf.Normalize(), pf.ChannelsBeforeTime()]


def causal(clips):
    """(B, C, 4k + 1, H, W) to (B, C, k + 1, H / 8, W / 8)."""
    return clips[:, :, ::4, ::8, ::8]


def encoded(clips, fn=causal):
    return clips.encode(fn, key="causal", transforms=STEPS, axes="NCTHW")


def prepared(folder):
    return pf.open(folder, videos=True).clips([9, 17]).resize([(16, 24), (24, 16)])


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "set"
    for seed, (count, *size) in enumerate([(35, 48, 64), (10, 48, 64), (17, 64, 48)]):
        write(folder / f"{seed}.mp4", count, size=size, seed=seed)
    save_image(folder / "3.png", random_pixels(48, 64, 3))
    return folder


def check_latents(latents, clips):
    expected = pf.Loader(clips, 1, transforms=STEPS, shuffle=False)
    expected = {batch["index"][0]: causal(batch["image"]) for batch in expected}
    batches = list(pf.Loader(latents, 1, transforms=[pf.ChannelsBeforeTime()]))
    assert len(batches) == len(clips)
    for batch in batches:
        np.testing.assert_array_equal(batch["image"], expected[batch["index"][0]])
    return sorted(batch["image"].shape[2:] for batch in batches)


def test_buckets_of_latents(folder):
    shapes = check_latents(encoded(prepared(folder)), prepared(folder))
    assert shapes == [(1, 2, 3), (3, 2, 3), (5, 2, 3), (5, 2, 3), (5, 3, 2)]


def test_saved_latents_give_the_same_batches(folder, tmp_path):
    for name, data in ("pixels", prepared(folder)), ("latents", encoded(prepared(folder))):
        data.save(tmp_path / name)
        loaders = (pf.Loader(each, 2, last="pad") for each in (data, pf.open(tmp_path / name)))
        for batches in zip(*loaders, strict=True):
            assert_same(*batches)


def test_a_copy_with_one_more_video_decodes_only_that(folder, tmp_path, monkeypatch):
    encoded(prepared(folder))
    copy = shutil.copytree(folder, tmp_path / "copy")
    write(copy / "00.mp4", 9, seed=9)
    decoded, each_frame = [], VideoFrames.each_frame

    def noting(source, request):
        decoded.extend(map(source.name, request.rows.tolist()))
        return each_frame(source, request)

    monkeypatch.setattr(VideoFrames, "each_frame", noting)
    latents = encoded(prepared(copy))
    assert decoded == [str(copy / "00.mp4")]
    check_latents(latents, prepared(copy))


def test_other_frames_get_other_latents(folder):
    video = pf.open(folder / "0.mp4").resize(16)
    for clips in video.clips(5), video.clips(5, 3), video.clips(5, fps=12), video.clips(9):
        check_latents(encoded(clips), clips)


def test_a_bad_video_is_left_out_of_its_bucket(folder):
    (folder / "4.mp4").write_bytes(b"")
    with pytest.warns(pf.DataWarning, match=r"4\.mp4"):
        latents = encoded(prepared(folder))
    with pytest.warns(pf.DataWarning, match=r"4\.mp4"):
        assert len(list(pf.Loader(latents, 1, on_error="substitute"))) == 6
    with pytest.warns(pf.DataWarning, match=r"4\.mp4"):
        assert len(list(pf.Loader(latents, lambda shape: 1, on_error="substitute"))) == 6


def test_whole_videos_are_cut_first(folder):
    with pytest.raises(ValueError, match="differ in length.*clips"):
        encoded(pf.open(folder, videos=True).resize(16))


@pytest.mark.slow
def test_wans_vae(folder):
    torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")
    torch.manual_seed(0)
    vae = diffusers.AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1).eval()
    clips = prepared(folder)
    latents = clips.encode(vae.encode, key="wan", to="torch", transforms=[pf.Normalize()])
    pixels = pf.Loader(clips.select([0]), 1, transforms=STEPS, to="torch").at(0)["image"]
    with torch.no_grad():
        expected = vae.encode(pixels).latent_dist
    batch = pf.Loader(latents.select([0]), 1, transforms=STEPS[1:], to="torch").at(0)["image"]
    assert batch.shape == (1, 16, 5, 2, 3)
    np.testing.assert_allclose(latents[0]["image"], expected.mean[0].permute(1, 2, 3, 0), atol=1e-5)
