"""Notes what a Loader gives in two workers of Ray Train: an epoch, and a resumed one."""

import itertools
import json
import sys
from pathlib import Path

import ray
import torch.distributed as dist
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer

import pixfeed as pf

folder = Path(sys.argv[1])
data = pf.open(folder / "images").resize(8).cache()
transforms = [pf.Flip(), pf.Normalize(), pf.Diffuse()]
loader, resumed = (pf.Loader(data, 4, transforms=transforms, to="torch") for _ in range(2))


def train():
    batches = list(itertools.islice(loader, 3))
    resumed.load_state_dict(loader.state_dict())
    steps = [{name: batch[name].tolist() for name in batch} for batch in [*batches, *resumed]]
    (folder / f"{ray.train.get_context().get_world_rank()}.json").write_text(json.dumps(steps))


def meet_in_a_file():
    """PyTorch's own meeting point would listen on every interface."""
    start = dist.init_process_group
    in_file = {"init_method": f"file://{folder}/store"}
    dist.init_process_group = lambda **options: start(**options | in_file)


class Backend(TorchConfig().backend_cls):
    def on_start(self, workers, config):
        workers.execute(meet_in_a_file)
        super().on_start(workers, config)


class Config(TorchConfig):
    backend_cls = Backend


ray.init(address="auto")
TorchTrainer(
    train,
    torch_config=Config(),
    scaling_config=ScalingConfig(num_workers=2),
    run_config=RunConfig(storage_path=str(folder / "runs")),
).fit()
