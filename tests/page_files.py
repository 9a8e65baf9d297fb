"""Small stand-ins for the files that the manual's examples open."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from formats.records.writer import labelled, png, write_records
from published import pack, write, write_cifar10, write_cifar_batch, write_idx
from support import random_pixels, save_image

PIXELS = random_pixels(40, 32, 32, 3)


def make_files(code):
    """Makes what this code mentions, in the working folder, which must also be the home."""
    for mention, make in _MAKERS.items():
        if mention in code:
            make()


def _images(pattern, count=20, pixels=PIXELS):
    """`{0}` counts the images, and `{1}` is a class from 0 to 9."""
    return [save_image(Path(pattern.format(i, i % 10)), pixels[i]) for i in range(count)]


def _zip(stem):
    _images("packed/{0}.png")
    shutil.make_archive(stem, "zip", "packed")


def _shards():
    _images("shard/{0}.png", 1)
    first = pack(Path("shard"), Path("laion/00000.tar"))
    for number in range(1, 128):
        os.link(first, f"laion/{number:05}.tar")


def _scored_shards():
    for shard in range(4):
        for row, path in enumerate(_images(f"scores{shard}/{shard}{{0}}.png", 10)):
            path.with_suffix(".txt").write_text("a photo")
            path.with_suffix(".json").write_text(f'{{"aesthetic": {row}}}')
        shutil.make_archive(f"scored/{shard:05}", "tar", f"scores{shard}")


def _birds():
    rows = (f"{path.name},wren\n" for path in _images("birds/{0}.png"))
    Path("birds/metadata.csv").write_text("file_name,species\n" + "".join(rows))


def _videos():
    from video_files import write as write_video

    for seed, (count, size) in enumerate([(60, (48, 64)), (30, (64, 48))] * 5):
        path = write_video(f"videos/{seed}.mp4", count, size=size, seed=seed)
        path.with_suffix(".txt").write_text("a pan across coloured tiles")


def _mnist(folder, train=20):
    for stem, rows in ("train", train), ("t10k", 20):
        write_idx(Path(folder), stem, random_pixels(rows, 28, 28), np.arange(rows) % 10)


def _cifar100():
    labels = {"fine_labels": np.arange(40), "coarse_labels": np.arange(40) % 20}
    for split in "train", "test":
        write_cifar_batch(Path("cifar-100-python", split), PIXELS, **labels)
    pack(Path("cifar-100-python"), Path("cifar-100-python.tar.gz"))


def _celeba(root, count):
    first = save_image(Path(root, "img_align_celeba/000001.jpg"), random_pixels(218, 178, 3))
    for number in range(2, count + 1):
        os.link(first, first.with_stem(f"{number:06}"))
    parts = "".join(f"{number:06}.jpg {number % 3}\n" for number in range(1, count + 1))
    write(Path(root, "list_eval_partition.txt"), parts.encode())


def _hdf5(path, **arrays):
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)


def _scans():
    planes = PIXELS.transpose(0, 3, 1, 2)
    _hdf5("scans.h5", ct=planes, organs=planes[:, :1] % 4)


def _flying_shapes():
    groups = (random_pixels(21, 5, 28, 28, 1) % 4).astype(np.float32)
    arrays = {"training/features": groups.clip(max=1), "training/groups": groups}
    _hdf5("data/flying_shapes.h5", **arrays)


def _imagenet_records(path, key):
    rows = [{key: png(PIXELS[row % 40]), "label": row + 1} for row in range(128)]
    write_records(Path(path), rows)


def _pyramid():
    for level in 2, 3:
        planes = random_pixels(4, 3, 2**level, 2**level)
        rows = [{"shape": list(each.shape), "data": each.tobytes()} for each in planes]
        write_records(Path(f"ffhq/tfrecords/ffhq-r{level:02}.tfrecords"), rows)


def _parquet():
    import pyarrow as pa
    import pyarrow.parquet as pq

    Path("cifar100/data").mkdir(parents=True)
    table = {"img": [{"bytes": png(PIXELS[0]), "path": "0.png"}], "coarse_label": [3]}
    pq.write_table(pa.table(table), "cifar100/data/test-00000-of-00001.parquet")


def _captioned():
    for path in _images("captioned/{0}.png"):
        path.with_suffix(".txt").write_text("a photo")


def _edm2_latents():
    moments = write(Path("img512-sd/00000/img-mean-std-00000000.npy"), b"")
    np.save(moments, np.ones((8, 64, 64), np.float32))
    Path("img512-sd/dataset.json").write_text(f'{{"labels": [["00000/{moments.name}", 3]]}}')
    shutil.make_archive("img512-sd", "zip", "img512-sd")


def _lora():
    for folder, count in ("lora/10_ohwx dog", 3), ("lora/2_park", 1), ("reg/1_dog", 3):
        images = _images(folder + "/{0}.jpg", count, PIXELS.repeat(2, 2))
        for path in images[: 2 * folder.startswith("lora")]:
            path.with_suffix(".txt").write_text("ohwx dog, grass, sitting")


def _dreambooth():
    for folder in "img/10_ohwx dog", "reg/1_dog":
        _images(f"dreambooth/{folder}/{{0}}.jpg", 3)


def _pairs():
    for name, pixels in {"photos": PIXELS, "sketches": PIXELS[::-1]}.items():
        _images(f"pairs/{name}/{{0}}.png", 20, pixels)
    _images("pairs/masks/{0}.png", 20, PIXELS[..., :1] % 3)
    _images("pairs/quarter/{0}.png", 20, PIXELS[:, ::4, ::4])


def _stable_diffusion():
    """Its parts, tiny and untrained."""
    diffusers, transformers = map(pytest.importorskip, ["diffusers", "transformers"])
    diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[4] * 4,
        norm_num_groups=2,
        mid_block_add_attention=False,
    ).save_pretrained("model/vae")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "ohwx", "dog"]
    vocabulary = {word: number for number, word in enumerate(words)}
    transformers.BertTokenizer(vocabulary, model_max_length=8).save_pretrained("model/tokenizer")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    transformers.CLIPTextModel(transformers.CLIPTextConfig(**sizes)).save_pretrained(
        "model/text_encoder"
    )


_TFDS = "tensorflow_datasets/cifar10/3.0.2/cifar10-train.tfrecord-00000-of-00001"
_MAKERS = {
    '"photos': lambda: _images("photos/{0}.png"),
    '"flowers/"': lambda: _images("flowers/{1}/{0}.png"),
    '"imagenet/"': lambda: _images("imagenet/train/n{1}/{0}.png"),
    '"scraped/"': lambda: _images("scraped/{0}.png"),
    '"scored/': _scored_shards,
    '"birds/"': _birds,
    '"fill50k/"': lambda: _images("fill50k/source/{0}.png") + _images("fill50k/target/{0}.png"),
    '"lora/"': _lora,
    '"dreambooth/"': _dreambooth,
    '"pairs/photos"': _pairs,
    '"model/"': _stable_diffusion,
    '"ffhq-256x256.zip"': lambda: _zip("ffhq-256x256"),
    '"laion/': _shards,
    '"videos/"': _videos,
    '"frames/"': lambda: _images("frames/run/take1/frame{0}.jpg", 152, PIXELS.repeat(4, 0)),
    '"JPEGImages/"': lambda: _images("JPEGImages/bear/{0}.jpg"),
    '"Annotations/"': lambda: _images("Annotations/bear/{0}.png", 20, PIXELS[..., :1] % 3),
    '"ffhq-256.npy"': lambda: np.save("ffhq-256.npy", random_pixels(7010, 8, 8, 3)),
    '"mnist.npz"': lambda: np.savez("mnist.npz", x_train=PIXELS[..., 0], x_test=PIXELS[..., 1]),
    '"cifar-100-python.tar.gz"': _cifar100,
    '"scans.h5"': _scans,
    '"~/tensorflow_datasets/': lambda: write_records(Path(_TFDS), labelled(PIXELS)),
    '"imagenet/train-*"': lambda: _imagenet_records("imagenet/train-0", "image/encoded"),
    '"imagenet/64x64"': lambda: _imagenet_records("imagenet/64x64/0.tfrecord", "image_raw"),
    '"ffhq/tfrecords"': _pyramid,
    '"cifar100/data"': _parquet,
    'load("mnist")': lambda: _mnist(Path(os.environ["PIXFEED_CACHE"], "datasets/mnist")),
    '"~/torchvision-data"': lambda: write_cifar10(Path("torchvision-data/cifar-10-batches-py")),
    '"stacked-mnist"': lambda: _mnist("data"),
    'celeba", "data"': lambda: _celeba("data", 30),
    '"wae/celebA"': lambda: _celeba(".", 20_001),
    '"wae/mnist"': lambda: _mnist("data/mnist", 10_000),
    '"vdvae/cifar10"': lambda: write_cifar10(Path("data"), 1004, ".bin"),
    '"cifar10/32x32"': lambda: _images("cifar10/32x32/{1}/{0}.png", 130, PIXELS.repeat(4, 0)),
    '"nem/flying_shapes"': _flying_shapes,
    '"imagenet/train"': lambda: _images("imagenet/train/n{1}/{0}.png"),
    '"img512-sd.zip"': _edm2_latents,
    '"captioned/"': _captioned,
    '"dog/"': lambda: (_images("dog/{0}.png", 3), _images("dogs/{0}.png", 5)),
    '"facades/"': lambda: _images("facades/train/{0}.png"),
    '"horse2zebra/"': lambda: [_images(f"horse2zebra/train{it}/{{0}}.png") for it in "AB"],
    '"sketches/"': lambda: _images("sketches/{0}.png"),
}
