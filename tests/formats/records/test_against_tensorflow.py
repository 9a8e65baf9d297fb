import io

import numpy as np
import pytest
from PIL import Image
from support import assert_same

import pixfeed as pf


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def parsed(tf, path):
    for record in tf.data.TFRecordDataset(str(path)).batch(10_000).as_numpy_iterator():
        for each in record:
            features = tf.train.Example.FromString(each).features.feature
            yield {key: list(getattr(f, f.WhichOneof("kind")).value) for key, f in features.items()}


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_files_that_tensorflow_writes(tf, tmp_path, pixels, compression):
    weights = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    ids = (np.arange(50) - 25) * 2**57
    for shard, rows in enumerate([range(20), range(0), range(20, 50)]):
        with tf.io.TFRecordWriter(f"{tmp_path}/train-{shard:05}-of-00003", compression) as out:
            for i in rows:
                example = tf.train.Example()
                features = example.features.feature
                features["image"].bytes_list.value.append(tf.io.encode_png(pixels[i]).numpy())
                features["label"].int64_list.value.append(i)
                features["id"].int64_list.value.append(ids[i])
                features["weight"].float_list.value.extend(weights[i])
                out.write(example.SerializeToString())
    expected = {"image": pixels, "label": np.arange(50), "id": ids, "weight": weights}
    assert_same(pf.open(tmp_path)[:], expected)


@pytest.mark.parametrize(
    ("name", "image", "label"),
    [
        ("imagenet-style/validation-00000-of-00001", "image/encoded", "image/class/label"),
        ("slim-mnist/mnist_train.tfrecord", "image/encoded", "image/class/label"),
        ("slim-mnist/mnist_test.tfrecord", "image/encoded", "image/class/label"),
        ("image-raw-tutorial/images.tfrecords", "image_raw", "label"),
        ("tfx-cifar10/cifar10_train.tfrecord", "image", "label"),
        ("tfx-cifar10/cifar10_test.tfrecord", "image", "label"),
    ],
)
def test_real_files(tf, real, name, image, label):
    path = real / "tfrecord" / name
    split = next((split for split in ("train", "test") if split in name), None)
    data, records = pf.open(path.parent, split), list(parsed(tf, path))
    assert len(data) == len(records)
    for i, record in enumerate(records):
        decoded = Image.open(io.BytesIO(record.pop(image)[0])).convert("RGB")
        expected = {"image": np.asarray(decoded), "label": np.int64(*record.pop(label))}
        for key, [value] in record.items():
            expected[key] = value.decode() if isinstance(value, bytes) else np.int64(value)
        assert_same(data[i], expected)


def test_real_progan_files(tf, real):
    folder = real / "tfrecord" / "progan-mnist"
    data = b"".join(record["data"][0] for record in parsed(tf, folder / "mnist-r02.tfrecords"))
    expected = np.frombuffer(data, np.uint8).reshape(60_000, 4, 4, 1)
    labels = np.load(folder / "mnist-rxx.labels")
    assert_same(pf.open(folder)[:], {"image": expected, "label": labels})
