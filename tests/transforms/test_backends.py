"""One set of cases for a Schedule on the arrays of every framework."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pixfeed as pf

SCHEDULE = pf.Schedule("linear")
IMAGE, NOISE = np.random.default_rng(0).normal(size=(2, 4, 3, 5, 2)).astype(np.float32)
T = np.array([0, 999, 17, 500], np.int32)


def framework_named(name):
    module = pytest.importorskip(name)
    if name == "numpy":
        return SimpleNamespace(array=np.asarray, numpy=np.asarray)
    if name == "jax":
        return SimpleNamespace(array=module.numpy.asarray, numpy=np.asarray, jit=module.jit)
    if name == "tensorflow":
        return SimpleNamespace(array=module.constant, numpy=np.asarray, jit=module.function)

    def array(values):
        if values.dtype == ml_dtypes.bfloat16:
            return module.tensor(values.astype(np.float32)).bfloat16()
        return module.tensor(values)

    def numpy(tensor):
        if tensor.dtype == module.bfloat16:
            return tensor.float().numpy().astype(ml_dtypes.bfloat16)
        return tensor.numpy()

    def jit(function):
        return module.compile(function, backend="eager", fullgraph=True)

    return SimpleNamespace(array=array, numpy=numpy, jit=jit)


@pytest.fixture(params=["numpy", "torch", "jax", "tensorflow"])
def framework(request):
    return framework_named(request.param)


def expected(image, noise, t):
    signal = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))[t]
    signal = np.reshape(signal, np.shape(t) + (1,) * (image.ndim - np.ndim(t)))
    a, s = np.float32(np.sqrt(signal)), np.float32(np.sqrt(1 - signal))
    x, z = np.float32(image), np.float32(noise)
    return (a * x + s * z).astype(image.dtype), (a * z - s * x).astype(image.dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_computes_in_float32_and_answers_in_kind(framework, dtype):
    given = IMAGE.astype(dtype), NOISE.astype(dtype), T
    image, noise, t = map(framework.array, given)
    results = SCHEDULE.add_noise(image, noise, t), SCHEDULE.target(image, noise, t, "v")
    for result, wanted in zip(results, expected(*given), strict=True):
        assert (type(result), result.dtype) == (type(image), image.dtype)
        assert framework.numpy(result).tobytes() == wanted.tobytes()
    assert SCHEDULE.target(image, noise, t) is noise
    assert SCHEDULE.target(image, noise, t, "image") is image


@pytest.mark.parametrize("t", [7, [1, 2, 3, 4], T.astype(np.uint8), np.arange(12).reshape(4, 3)])
def test_takes_one_step_or_one_for_each_sample_or_frame(framework, t):
    image, noise = framework.array(IMAGE), framework.array(NOISE)
    for steps in t, framework.array(np.array(t)):
        noisy = SCHEDULE.add_noise(image, noise, steps)
        assert_array_equal(framework.numpy(noisy), expected(IMAGE, NOISE, t)[0], strict=True)


def test_weights_answer_in_kind(framework):
    t = framework.array(T)
    weights = SCHEDULE.weight(t, "image")
    assert type(weights) is type(t)
    assert_allclose(framework.numpy(weights), np.minimum(SCHEDULE.snr[T], 5), rtol=1e-7)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ((np.zeros(IMAGE.shape, np.uint8), NOISE, T), TypeError, "image must be floats, not uint8"),
        ((IMAGE, NOISE, T / 1000), TypeError, "t must be whole numbers"),
        ((IMAGE, NOISE, T - 1), ValueError, "from 0 to 999, but runs from -1 to 998"),
        ((IMAGE, NOISE, T + 1), ValueError, "from 0 to 999, but runs from 1 to 1000"),
        ((IMAGE, NOISE, T[:2]), ValueError, "leading axes"),
        ((IMAGE, NOISE[:1], T), ValueError, "noise must have the shape"),
    ],
)
def test_refuses(framework, given, error, message):
    for method in SCHEDULE.add_noise, SCHEDULE.target:
        with pytest.raises(error, match=message):
            method(*map(framework.array, given))


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_compiles_and_then_a_step_out_of_range_gives_nan(name):
    framework = framework_named(name)

    @framework.jit
    def step(image, noise, t):
        noisy, v = SCHEDULE.add_noise(image, noise, t), SCHEDULE.target(image, noise, t, "v")
        return noisy, v, SCHEDULE.weight(t)

    given = IMAGE, NOISE, np.array([0, 999, -1, 1000], np.int32)
    results = map(framework.numpy, step(*map(framework.array, given)))
    for result, wanted in zip(
        results, [*expected(IMAGE, NOISE, T), SCHEDULE.weight(T)], strict=True
    ):
        assert_allclose(result[:2], wanted[:2], atol=1e-6)
        assert np.isnan(result[2:]).all()


def test_tensorflow_graphs_may_leave_the_batch_size_open():
    tf = pytest.importorskip("tensorflow")
    images = tf.TensorSpec((None, *IMAGE.shape[1:]))
    signature = [images, images, tf.TensorSpec((None,), tf.int32)]
    add_noise = tf.function(SCHEDULE.add_noise, input_signature=signature, jit_compile=True)
    assert_allclose(add_noise(IMAGE, NOISE, T), expected(IMAGE, NOISE, T)[0], atol=1e-6)


def test_torch_keeps_the_device_float64_and_gradients():
    torch = pytest.importorskip("torch")
    elsewhere = torch.empty(IMAGE.shape, device="meta")
    for t in 5, T, torch.tensor(T, device="meta"), torch.tensor(5, device="meta"):
        assert SCHEDULE.add_noise(elsewhere, elsewhere, t).is_meta
    image = torch.ones(4, dtype=torch.float64, requires_grad=True)
    torch.vmap(SCHEDULE.add_noise)(image, torch.zeros(4), torch.tensor(T)).sum().backward()
    assert_array_equal(image.grad.numpy(), np.sqrt(SCHEDULE.alphas_cumprod[T]), strict=True)
