import numpy as np
import pytest
from support import random_pixels, run_python

import pixfeed as pf

DATA = pf.open(random_pixels(64, 48, 48, 3))


def with_field(values):
    return pf.Loader(DATA, 4, transforms=[lambda batch, rng: batch | {"id": values}], to="jax")


@pytest.mark.parametrize(
    ("fits", "beyond"),
    [
        (np.int64(2**31 - 1), np.int64(2**31)),
        (np.int64(-(2**31)), np.int64(-(2**31) - 1)),
        (np.uint64(2**32 - 1), np.uint64(2**32)),
        (np.float64(np.inf), np.float64(1e39)),
    ],
)
def test_a_value_beyond_32_bits_is_an_error_unless_jax_has_64(fits, beyond):
    import jax

    assert with_field(np.array([0, fits], fits.dtype)).at(0)["id"].tolist() == [0, fits]
    values = np.array([0, beyond], beyond.dtype)
    with pytest.raises(ValueError, match="'id' holds .*jax_enable_x64"):
        next(iter(with_field(values)))
    jax.config.update("jax_enable_x64", True)
    try:
        np.testing.assert_array_equal(next(iter(with_field(values)))["id"], values, strict=True)
    finally:
        jax.config.update("jax_enable_x64", False)


def test_donating_a_field_leaves_another_that_shares_its_memory():
    import jax

    transforms = [pf.Normalize(), pf.Diffuse()]
    batch = next(iter(pf.Loader(DATA, 16, transforms=transforms, to="jax")))
    jax.jit(lambda noise: noise * 0, donate_argnums=0)(batch["noise"]).block_until_ready()
    expected = pf.Loader(DATA, 16, transforms=transforms).at(0)
    np.testing.assert_array_equal(batch["target"], expected["target"])


def test_several_devices():
    code = """
    import itertools, jax, numpy as np, pixfeed as pf, pytest
    from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
    from pixfeed._transforms.frames import TimeMajor

    pixels = np.random.default_rng(0).integers(0, 256, (22, 8, 8, 3), np.uint8)
    data = pf.open({"image": pixels, "label": np.arange(22)})

    def make(size=8, **options):
        return pf.Loader(data, size, transforms=[pf.Normalize(), pf.Diffuse()], **options)

    def assert_same(batch, expected):
        for name in expected:
            np.testing.assert_array_equal(batch[name], expected[name])

    early = make(to="jax")
    len(early), repr(early), iter(early), early.load_state_dict(early.state_dict())
    jax.config.update("jax_num_cpu_devices", 4)  # which fails once the back end has started
    devices = jax.devices()

    batch = next(iter(make(to="jax", device=devices[2])))
    assert all(array.devices() == {devices[2]} for array in batch.values())

    mesh = Mesh(np.reshape(devices, (2, 2)), ("a", "b"))
    for spec, shard, last in [
        (P(("a", "b")), (2, 8, 8, 3), 8),
        (P("a"), (4, 8, 8, 3), 6),
        (P("b", "a", None, None), (4, 4, 8, 3), 6),
        (P(), (8, 8, 8, 3), 6),
    ]:
        sharding = NamedSharding(mesh, spec)
        loader = make(to="jax", device=sharding)
        batches = list(loader)
        assert len(loader) == len(batches) == 3 and loader.position == 22
        assert batches[0]["image"].sharding == sharding
        assert batches[0]["noisy"].addressable_shards[3].data.shape == shard
        assert batches[0]["t"].addressable_shards[3].data.shape == shard[:1]
        assert batches[2]["padding"].tolist() == [False] * 6 + [True] * (last - 6)
        for batch, expected in zip(batches, make()):
            assert_same({k: np.asarray(v)[: len(expected[k])] for k, v in batch.items()}, expected)

    rows = NamedSharding(mesh, P(("a", "b")))
    plan = pf.Progressive(start=2, hold=16, fade=16, batch_sizes={2: 16, 4: 12})
    sharded = make(to="jax", device=rows, plan=plan, endless=True)
    plain = make(plan=plan, endless=True)
    for batch, expected in itertools.islice(zip(sharded, plain), 8):
        assert_same(batch, expected)
    assert_same(sharded.next_batch(20), plain.next_batch(20))
    assert sharded.random_labels(12).tolist() == plain.random_labels(12).tolist()
    assert (sharded.state_dict(), repr(sharded)) == (plain.state_dict(), repr(plain))

    with pytest.raises(ValueError, match="batch_size is 6, .* multiple of 4"):
        make(6, to="jax", device=rows)
    with pytest.raises(ValueError, match="count is 6, .* multiple of 4"):
        sharded.random_labels(6)
    odd = [lambda batch, rng: {"odd": np.ones(3)}]
    with pytest.raises(ValueError, match="'odd' has 3 rows"):
        pf.Loader(data, 8, transforms=odd, to="jax", device=rows).at(0)

    clips = pf.open(pixels.reshape(11, 2, 8, 8, 3), axes="NTHWC")
    turned = {"transforms": [TimeMajor()], "last": "drop"}
    with pytest.raises(ValueError, match="time_major counts the frames"):
        pf.Loader(clips, 4, to="jax", device=NamedSharding(mesh, P("a")), **turned)
    batch = pf.Loader(clips, 4, to="jax", device=NamedSharding(mesh, P(None, "a")), **turned).at(0)
    assert batch["image"].addressable_shards[3].data.shape == (2, 2, 1, 8, 8, 3)
    assert_same(batch, pf.Loader(clips, 4, **turned).at(0))

    schedule = pf.Schedule()
    noising = [pf.Normalize(), pf.Diffuse(schedule, min_snr=5)]
    made = jax.make_mesh((2, 2), ("a", "b"))
    for spec in P("a"), P(("a", "b")), P("a", "b"), P():
        device = NamedSharding(made, spec)
        batch = pf.Loader(data, 8, transforms=noising, to="jax", device=device).at(0)
        for run in (lambda function: function), jax.jit:
            noisy = run(schedule.add_noise)(batch["image"], batch["noise"], batch["t"])
            np.testing.assert_allclose(noisy, batch["noisy"], atol=1e-6)
            assert noisy.sharding.is_equivalent_to(device, 4)
            np.testing.assert_allclose(run(schedule.weight)(batch["t"]), batch["weight"], 1e-6)
    print("checked")
    """
    assert run_python(code) == "checked\n"
