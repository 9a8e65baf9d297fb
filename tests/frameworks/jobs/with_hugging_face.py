"""Both of Hugging Face's ways to train, in one job, since importing them takes longest."""

import os
import sys

import torch
import with_accelerate
import with_trainer

folder, rank = sys.argv[1], int(os.environ["RANK"])
torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
with_accelerate.main(folder, rank)
with_trainer.main(folder, rank)
torch.distributed.destroy_process_group()
