"""`data.save`, and opening what it wrote."""

import json
import pickle
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from encoders import embed, moments, tokens
from support import assert_same, random_pixels, save_image
from typer.testing import CliRunner

import pixfeed as pf
from pixfeed._cli.main import app
from pixfeed._dataset.save import layout, shards

SIZES = [(16, 16), (8, 24)]
STEPS = [pf.Flip(), pf.ChooseCaption(), pf.DropCaption(0.3)]


@pytest.fixture
def photos(tmp_path):
    for row in range(14):
        pixels = random_pixels(*[(20, 23), (10, 37)][row % 3 == 0], 3, seed=row)
        path = save_image(tmp_path / "photos" / ["cat", "dog"][row % 2] / f"{row:02}é.png", pixels)
        path.with_suffix(".txt").write_text(
            "\n".join(["a photo", "x" * row, "an animal"][: row % 4 + 1])
        )
    return pf.open(tmp_path / "photos").resize(SIZES, conditioning=True)


@pytest.fixture
def latents(photos):
    encoded = photos.encode(moments, key="vae", mirrors=True)
    return encoded.encode(
        lambda t: {"caption": tokens(t), "pooled": embed(t)}, key="t", field="caption"
    )


def assert_same_batches(data, copy, **options):
    loaders = (pf.Loader(each, 3, **{"transforms": STEPS} | options) for each in (data, copy))
    first, second = ([batch for _ in range(3) for batch in loader] for loader in loaders)
    for expected, found in zip(first, second, strict=True):
        assert list(found) == list(expected)
        assert_same(found, expected)
    assert (copy.fields, copy.classes) == (data.fields, data.classes)
    assert copy.names.tolist() == data.names.tolist()
    np.testing.assert_array_equal(copy.sizes, data.sizes)


@pytest.mark.parametrize("mapping", ["on", "off"])
@pytest.mark.parametrize("name", ["photos", "latents"])
def test_a_copy_gives_the_same_batches_and_takes_the_same_state(
    name, mapping, request, tmp_path, monkeypatch
):
    monkeypatch.setattr(shards, "SHARD_BYTES", 6000)
    data = request.getfixturevalue(name)
    data.save(tmp_path / "saved")
    assert len(list((tmp_path / "saved").glob("shard-*"))) > 2
    monkeypatch.setenv("PIXFEED_MMAP", mapping)
    copy = pickle.loads(pickle.dumps(pf.open(tmp_path / "saved")))
    assert_same_batches(data, copy)
    pf.Loader(copy, 3).load_state_dict(pf.Loader(data, 3).state_dict())


def test_views_parts_and_metadata_are_kept(latents, tmp_path):
    view = pf.concat([latents.select([3, 3, 8]), latents]).split(2)[0]
    view.save(tmp_path / "saved")
    copy = pf.open(tmp_path / "saved")
    assert_same_batches(view, copy, plan=pf.Weighted([2, 1]))
    copy.select(slice(1, 9)).save(tmp_path / "again")
    assert_same_batches(view.select(slice(1, 9)), pf.open(tmp_path / "again"))
    (tmp_path / "photos" / "metadata.csv").write_text(
        "file_name,score,by\n"
        + "".join(f"{name},{row / 2},me {row}\n" for row, name in enumerate(latents.names))
    )
    pf.open(tmp_path / "photos").resize(8).select([4, 1]).save(tmp_path / "scored")
    scored = pf.open(tmp_path / "scored", fields=["image", "score"])
    assert (scored[:]["score"].tolist(), scored["by"].tolist()) == ([2, 0.5], ["me 4", "me 1"])


def test_parts_whose_captions_differ_in_length_are_padded_alike(photos, tmp_path):
    def encoded(data):
        return data.encode(tokens, key="t", field="caption")

    views = photos.select([0, 1, 4]), photos.select([5, 13, 2]), photos.select([8])
    encoded(views[0]).save(tmp_path / "first")
    joined = pf.concat([pf.open(tmp_path / "first"), *map(encoded, views[1:])])
    assert_same_batches(encoded(pf.concat(views)), joined)
    joined.save(tmp_path / "all")
    assert_same_batches(joined, pf.open(tmp_path / "all"))


def test_clips_with_a_caption_for_each_frame(tmp_path):
    data = pf.open({"image": random_pixels(6, 8, 8, 3), "caption": list("abcdef")}).clips(
        3, by=None
    )
    data.save(tmp_path / "saved")
    assert_same(pf.open(tmp_path / "saved")[:], data[:])


def test_clips_of_videos_in_buckets_of_size_and_length(tmp_path):
    pytest.importorskip("av")
    import video_files

    for seed, (frames, size) in enumerate([(20, (32, 32)), (7, (32, 32)), (11, (16, 48))]):
        path = video_files.write(tmp_path / f"videos/{seed}.mp4", frames, size=size, seed=seed)
        path.with_suffix(".txt").write_text(f"video {seed}")
    videos = pf.open(tmp_path / "videos")
    with pytest.raises(ValueError, match="Call clips before save"):
        videos.resize(16).save(tmp_path / "whole")
    clips = videos.clips([5, 9]).resize(SIZES, conditioning=True)
    causal = clips.encode(lambda x: x[:, ::4, ::2, ::2] / 2, key="3d", axes="NTHWC", mirrors=True)
    for name, data in {
        "pixels": clips,
        "latents": causal,
        "one": videos.clips(4).resize(8),
    }.items():
        data.save(tmp_path / name)
        assert_same_batches(data, pf.open(tmp_path / name))


@pytest.mark.slow
def test_a_real_vae_and_text_model_saved_and_opened_elsewhere(photos, tmp_path, cache_folder):
    torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "block_out_channels": [4] * 2}
    vae = diffusers.AutoencoderKL(
        **blocks, up_block_types=["UpDecoderBlock2D"] * 2, norm_num_groups=2
    )
    config = transformers.T5Config(
        vocab_size=256, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2
    )
    t5 = transformers.T5EncoderModel(config).eval().to(torch.bfloat16)

    def text(texts):
        return [t5(torch.tensor([[*each.encode(), 1]])).last_hidden_state[0] for each in texts]

    data = photos.encode(
        vae.encode, key="vae", to="torch", transforms=[pf.Normalize()], mirrors=True
    )
    data = data.encode(text, key="t5", field="caption")
    options = {"transforms": [*STEPS, pf.ScaleLatent(0.18215), pf.FlowMatch()], "to": "torch"}
    expected = list(pf.Loader(data, 4, **options))
    data.save(tmp_path / "saved")
    shutil.rmtree(tmp_path / "photos")
    shutil.rmtree(cache_folder)
    copy = pf.open(shutil.copytree(tmp_path / "saved", tmp_path / "elsewhere"))
    for found, batch in zip(pf.Loader(copy, 4, **options), expected, strict=True):
        assert found.keys() == batch.keys()
        assert all(torch.equal(found[name], batch[name]) for name in batch)
    assert batch["caption"].dtype == torch.bfloat16


def test_the_safetensors_library_reads_the_files(latents, tmp_path):
    load_file = pytest.importorskip("safetensors.numpy").load_file
    latents.save(tmp_path / "saved")
    index, count = load_file(tmp_path / "saved" / "index.safetensors"), 0
    for entry in json.loads((tmp_path / "saved" / "pixfeed.json").read_text())["shards"]:
        shard, rows = load_file(tmp_path / "saved" / entry["file"]), index[f"{entry['file']}/rows"]
        expected, count = latents[rows], count + len(rows)
        np.testing.assert_array_equal(shard["image"][:, 0, 0], expected["image"])
        np.testing.assert_array_equal(
            shard["caption"], expected["caption"][expected["caption_mask"]]
        )
        np.testing.assert_array_equal(shard["caption.lengths"], expected["caption_mask"].sum(1))
    assert count == len(latents)
    np.testing.assert_array_equal(index["values/label"], latents["label"])


@pytest.mark.parametrize("name", ["shard-00001.safetensors", "index.safetensors", "pixfeed.json"])
@pytest.mark.parametrize("damage", ["flip", "cut", "gone"])
def test_a_damaged_file_is_named(photos, tmp_path, name, damage):
    photos.save(tmp_path / "saved")
    path = tmp_path / "saved" / name
    data = bytearray(path.read_bytes())
    data[-200] ^= 0x41
    path.write_bytes(data[:-100] if damage == "cut" else data)
    if damage == "gone":
        path.unlink()
    with pytest.raises(pf.DataError, match=name):
        list(pf.Loader(pf.open(tmp_path / "saved"), 4))


def test_a_newer_version_is_refused(photos, tmp_path):
    photos.save(tmp_path / "saved")
    (tmp_path / "saved" / "pixfeed.json").write_text('{"version": 2}')
    with pytest.raises(pf.DataError, match="version 2 .* up to version 1. Upgrade"):
        pf.open(tmp_path / "saved")


def test_only_a_saved_folder_is_replaced_and_only_on_request(photos, tmp_path):
    photos.save(tmp_path / "saved")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        photos.save(tmp_path / "saved")
    pf.open(tmp_path / "saved").select([1]).save(tmp_path / "saved", overwrite=True)
    assert_same(pf.open(tmp_path / "saved")[0], photos[1])
    with pytest.raises(FileExistsError, match="never replaced"):
        photos.save(tmp_path / "photos", overwrite=True)


def test_what_cannot_be_saved_leaves_nothing(photos, tmp_path):
    plain = pf.open(tmp_path / "photos")
    with pytest.raises(pf.DataError, match="Call resize before save"):
        plain.save(tmp_path / "saved")
    with pytest.raises(ValueError, match='Resize with crop="cover"'):
        plain.resize(8, crop="random").save(tmp_path / "saved")
    (tmp_path / "photos/dog/13é.png").write_bytes(b"")
    with pytest.raises(pf.DataError, match="13é.png"):
        pf.open(tmp_path / "photos").resize(8).save(tmp_path / "saved")
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_save_leaves_no_folder(tmp_path):
    code = (
        "import os, sys, numpy as np, pixfeed as pf; os.fsync = lambda _: os.kill(os.getpid(), 9);"
        "pf.open(np.zeros((4, 8, 8, 3), np.uint8)).save(sys.argv[1])"
    )
    command = [sys.executable, "-c", code, tmp_path / "saved"]
    assert subprocess.run(command, timeout=120).returncode == -signal.SIGKILL
    assert not (tmp_path / "saved").exists()
    pf.open(random_pixels(2, 8, 8, 3)).save(tmp_path / "saved")
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


def test_export_offers_it(photos, tmp_path):
    command = ["export", str(tmp_path / "photos"), str(tmp_path / "out"), "--buckets", "16,8"]
    for more in [], ["--overwrite"]:
        assert CliRunner().invoke(app, [*command, "--format", "safetensors", *more]).exit_code == 0
    data = pf.open(tmp_path / "photos").resize(pf.Buckets(area=256, step=8))
    assert_same_batches(data, pf.open(tmp_path / "out"))


def test_an_absurd_padded_length_is_refused(latents, tmp_path):
    latents.save(tmp_path / "saved")
    path = tmp_path / "saved" / "pixfeed.json"
    manifest = json.loads(path.read_text())
    manifest["fields"]["caption"]["shape"][0] = 2**69
    path.write_text(json.dumps(manifest | {"checksum": layout.checksum(manifest)}))
    with pytest.raises(pf.DataError, match="a shard has rows of"):
        pf.open(tmp_path / "saved")
