import itertools
import time

import numpy as np
import pytest
from support import assert_same, random_pixels, run_python, save_image

import pixfeed as pf
from pixfeed._transforms.frames import TimeMajor

DATA = pf.open(
    {"image": random_pixels(22, 8, 8, 3), "label": np.arange(22), "caption": ["é", "b"] * 11}
)
NOISED = [pf.Flip(), pf.Normalize(), pf.Diffuse()]
GROWING = {"start": 2, "hold": 8, "fade": 4}

pytestmark = pytest.mark.filterwarnings("ignore:`shuffle=True` was passed")


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def rows_of(batches):
    return [np.asarray(b["index"] if isinstance(b, dict) else b).tolist() for b in batches]


@pytest.mark.parametrize("to", ["numpy", "tensorflow"])
def test_each_loop_is_an_epoch_of_the_loader(to):
    transforms = [*NOISED, pf.Cast("bfloat16")]
    plain = pf.Loader(DATA, 8, transforms=transforms)
    dataset = pf.Loader(DATA, 8, transforms=transforms, to=to).tf_dataset()
    for _ in range(3):
        for batch, expected in zip(dataset.as_numpy_iterator(), plain, strict=True):
            assert [text.decode() for text in batch.pop("caption")] == expected.pop("caption")
            assert_same(batch, expected)


@pytest.mark.parametrize(
    ("options", "shape", "cardinality"),
    [
        ({}, [None, 8, 8, 3], 6),
        ({"last": "drop"}, [4, 8, 8, 3], 5),
        ({"last": "pad", "rank": 1, "world_size": 2}, [4, 8, 8, 3], 3),
        ({"endless": True}, [4, 8, 8, 3], -1),
        ({"last": "pad", "plan": pf.Progressive(1)}, [4, 4, 4, 3], 6),
        ({"last": "pad", "plan": pf.Progressive(**GROWING)}, [4, None, None, 3], 6),
        ({"plan": pf.Progressive(**GROWING), "channels_first": True}, [None, 3, None, None], 6),
        ({"last": "pad", "plan": pf.Progressive(**GROWING, full_size=True)}, [4, 8, 8, 3], 6),
        ({"plan": pf.Progressive(**GROWING, batch_sizes={2: 8})}, [None, None, None, 3], -2),
    ],
)
def test_the_spec_is_as_full_as_the_batches_allow(options, shape, cardinality, tf):
    plain = pf.Loader(DATA, 4, transforms=NOISED, **options)
    dataset = pf.Loader(DATA, 4, transforms=NOISED, **options).tf_dataset()
    spec = dataset.element_spec
    assert spec["image"] == spec["noisy"] == tf.TensorSpec(shape, tf.float32)
    assert spec["caption"] == tf.TensorSpec(shape[:1], tf.string)
    assert dataset.cardinality() == cardinality
    for _ in range(2):
        assert rows_of(dataset.take(9)) == rows_of(itertools.islice(plain, 9))


@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
def test_buckets_leave_height_and_width_open(last, tmp_path):
    for row in range(40):  # one row of its kind, which a look at a few would miss
        save_image(tmp_path / f"{row:02}.png", random_pixels(8, 16 if row == 7 else 8, 3))
    data = pf.open(tmp_path).resize([(8, 8), (8, 16)])
    dataset = pf.Loader(data, 4, last=last).tf_dataset("image", "index")
    assert dataset.element_spec[0].shape == [None if last == "keep" else 4, None, None, 3]
    plain = pf.Loader(data, 4, last=last)
    assert dataset.cardinality() == len(plain)
    for _ in range(2):
        assert rows_of(index for _, index in dataset) == rows_of(plain)


@pytest.mark.slow
def test_the_process_exits_while_tf_data_prefetches():
    code = """
        import time, numpy as np, pixfeed as pf
        slow = [lambda batch, rng: time.sleep(0.1) or batch]
        loader = pf.Loader(pf.open(np.zeros((9, 8, 8), np.uint8)), 2, transforms=slow, endless=True)
        iterator = iter(loader.tf_dataset().prefetch(1000))
        print(len(next(iterator)["image"]))
    """
    assert run_python(code) == "2\n"


def test_names_give_the_elements_their_structure(tf):
    loader = pf.Loader(DATA, 4, transforms=NOISED, shuffle=False)
    batch = loader.at(0)
    for parts, names in [
        (["image"], "image"),
        ([["noisy", "t"]], (("noisy", "t"),)),
        (["image", "image"], ("image", "image")),
        (
            [{"x": "noisy", "y": "t"}, "target", "label"],
            ({"x": "noisy", "y": "t"}, "target", "label"),
        ),
    ]:
        element = next(iter(loader.tf_dataset(*parts)))
        tf.nest.map_structure(
            lambda v, n: np.testing.assert_equal(v.numpy(), batch[n]), element, names
        )


def test_senseless_requests_are_refused():
    loader = pf.Loader(DATA, 4, transforms=[lambda batch, rng: batch | {"odd": object()}])
    with pytest.raises(ValueError, match="not 'noisy'. A batch has image, label"):
        loader.tf_dataset("noisy")
    with pytest.raises(ValueError, match="'odd' cannot be a tensor"):
        loader.tf_dataset()
    with pytest.raises(ValueError, match="needs a target"):
        loader.tf_dataset("image", weight="label")
    with pytest.raises(ValueError, match='needs to="tensorflow"'):
        pf.Loader(DATA, 4, to="torch").tf_dataset()


def test_a_job_that_starts_too_late_is_an_error(tf, monkeypatch):
    dataset = pf.Loader(DATA, 4).tf_dataset()
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(tf.errors.OpError, match="world size has changed"):
        list(dataset)


def test_tf_data_does_not_run_ahead_of_the_position():
    loader = pf.Loader(DATA, 4, to="tensorflow")
    iterator = iter(loader.tf_dataset("index").map(lambda index: index + 1))
    for position in 4, 8, 12:
        next(iterator)
        time.sleep(0.05)
        assert loader.position == position


def test_a_loader_with_ranks_is_not_sharded_again(tf):
    def first_of_two_workers(**ranks):
        from tensorflow.python.distribute.input_ops import auto_shard_dataset

        dataset = pf.Loader(DATA, 4, shuffle=False, **ranks).tf_dataset("index")
        return [rows[0] for rows in rows_of(auto_shard_dataset(dataset, 2, 0))]

    assert first_of_two_workers() == first_of_two_workers(rank=0, world_size=2) == [0, 8, 16]


@pytest.mark.parametrize("endless", [False, True])
def test_keras_fits_the_very_stream_and_resumes_within_an_epoch(endless, tf):
    import keras

    def fit(loader, **options):
        """The labels that each step trained on, and the loader's state after it."""
        labels, states = [], []

        def loss(label, output):
            tf.numpy_function(lambda y: labels.append(y.astype(int).tolist()), [label], [])
            return tf.reduce_mean(output**2)

        noisy, t = keras.Input((8, 8, 3)), keras.Input((), dtype="int64")
        model = keras.Model([noisy, t], [keras.layers.Dense(1)(noisy)])
        model.compile("sgd", loss, jit_compile=False)
        save = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: states.append(loader.state_dict())
        )
        dataset = loader.tf_dataset(["noisy", "t"], "label")
        steps = 6 if endless else None
        model.fit(dataset, epochs=3, steps_per_epoch=steps, callbacks=[save], verbose=0, **options)
        return labels, states

    def make():
        return pf.Loader(DATA, 4, transforms=NOISED, endless=endless, to="tensorflow")

    plain = make()
    expected = rows_of(plain.next_batch() for _ in range(22))
    valid = pf.Loader(DATA, 8, transforms=NOISED, shuffle=False).tf_dataset(["noisy", "t"], "label")
    labels, states = fit(make())
    assert labels == expected[:18]

    resumed = make()
    resumed.load_state_dict(states[3])
    labels, _ = fit(resumed, validation_data=valid, validation_freq=3)
    assert labels == expected[4 : 22 if endless else 18] + rows_of(np.split(np.arange(22), [8, 16]))


def test_a_time_major_epoch_may_end_short():
    loader = pf.Loader(DATA, 8, transforms=[pf.Frames(2), TimeMajor()])
    shapes = [image.shape for image in loader.tf_dataset("image").as_numpy_iterator()]
    assert shapes == [(2, rows, 1, 8, 8, 3) for rows in (8, 8, 6)]
