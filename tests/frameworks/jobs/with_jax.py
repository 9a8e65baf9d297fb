"""One of two processes with two devices each. It checks its shards against a plain loader."""

import sys

import jax
import numpy as np
import pytest
from common import make_loader
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import pixfeed as pf

rank, address = int(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}"
early = make_loader(4, to="jax")
assert len(early) == 6
assert not jax._src.xla_bridge.backends_are_initialized()
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_cpu_collectives_implementation", None)  # nothing here needs them
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
assert len(early) == 3
assert not jax._src.xla_bridge.backends_are_initialized()


def check(batches, expected_batches):
    for batch, expected in zip(batches, expected_batches, strict=True):
        for name, array in batch.items():
            assert array.shape == expected[name].shape
            for shard in array.addressable_shards:
                np.testing.assert_array_equal(shard.data, expected[name][shard.index])


def sharding(devices, *spec):
    return NamedSharding(Mesh(devices, ("a", "b")[: devices.ndim]), PartitionSpec(*spec))


check(early, make_loader(4, rank=rank, world_size=2))

devices = np.array(jax.devices())
grid = devices.reshape(2, 2)
for across, rows_read in [
    (sharding(devices, "a"), 4),
    (sharding(devices[[0, 2, 3, 1]], "a"), 4),  # a process's rows need not be adjacent
    (sharding(grid, "a"), 4),
    (sharding(grid, "b"), 8),  # both processes hold all rows
    (sharding(grid, ("b", "a"), None, None, None), 4),
    (sharding(grid, "b", "a"), 8),  # each holds half of every image
]:
    loader = make_loader(8, to="jax", device=across, last="pad")
    check(loader, make_loader(8, world_size=1, last="pad"))
    assert loader.state_dict()["position"] == 22

    data = pf.open({"image": loader.dataset, "caption": list(map(str, range(22)))})
    batch = pf.Loader(data, 8, to="jax", device=across).at(0)
    held = {s.index[0].start or 0: s.data.tolist() for s in batch["index"].addressable_shards}
    assert batch["caption"] == [str(row) for start in sorted(held) for row in held[start]]
    assert len(batch["caption"]) == rows_read

local = sharding(np.array(jax.local_devices()), "a")
check(
    make_loader(4, to="jax", device=local, last="pad"),
    make_loader(4, rank=rank, world_size=2, last="pad"),
)

with pytest.raises(ValueError, match="Leave out rank="):
    make_loader(8, to="jax", device=sharding(devices, "a"), rank=rank, world_size=2)
with pytest.raises(ValueError, match="belongs to another process"):
    make_loader(8, to="jax", device=grid[1 - rank, 0])
with pytest.raises(ValueError, match="none of this process's devices"):
    make_loader(8, to="jax", device=sharding(grid[1 - rank], "a"))
print("checked")
