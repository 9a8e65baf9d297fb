"""Fits on 2 ranks under Lightning's own launcher, and again from two of the checkpoints."""

import functools
import os
import sys
import warnings

import lightning
import torch
from common import ROWS, make_loader, note, save
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self, see, estimates):
        super().__init__()
        self.layer, self.see, self.rates = torch.nn.Linear(3, 3), see, []
        self.estimates = estimates

    def training_step(self, batch):
        self.rates.append(self.lr_schedulers().get_last_lr()[0])
        self.see("train", self.global_rank, batch)
        return torch.nn.functional.mse_loss(self.layer(batch["noisy"]), batch["target"])

    def validation_step(self, batch):
        self.see("sanity" if self.trainer.sanity_checking else "valid", self.global_rank, batch)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1)
        steps = self.trainer.estimated_stepping_batches if self.estimates else 12
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def fit(see, train, valid=None, checkpoint=None, estimates=False, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"max_epochs": 3, "enable_checkpointing": "callbacks" in options} | quiet | options
    trainer = lightning.Trainer(accelerator="cpu", **options)
    trainer.fit(model := Model(see, estimates), train, valid, ckpt_path=checkpoint)
    return model


def checkpoints(folder, **when):
    return ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)


def main(folder):
    # A store in a file opens no port. The rank is still Lightning's to find.
    start = functools.partial(
        torch.distributed.init_process_group, init_method=f"file://{folder}/s"
    )
    torch.distributed.init_process_group = start
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        length = len(make_loader(3))
    said = [str(each.message) for each in seen]
    save(folder, "early", os.environ.get("LOCAL_RANK", 0), {"length": length, "warnings": said})
    two_ranks = {"strategy": "ddp", "devices": 2, "estimates": True}
    saving = [
        checkpoints(f"{folder}/within", every_n_train_steps=6),
        checkpoints(f"{folder}/end", save_on_train_epoch_end=True),
    ]
    for name, options in {
        "whole": {"callbacks": saving},
        "within": {"checkpoint": f"{folder}/within/step=6.ckpt"},
        "end": {"checkpoint": f"{folder}/end/step=4.ckpt"},
    }.items():
        train, valid = make_loader(3, to="torch"), make_loader(3, to="torch", shuffle=False)
        assert "RANK" not in os.environ

        def see(stage, rank, batch, name=name):
            note(folder, f"{name}-{stage}", rank, batch)

        model = fit(see, train, valid, **two_ranks, **options)
        save(folder, name, model.global_rank, {"rates": model.rates})
    rows = [{"noisy": torch.ones(3), "target": torch.ones(3)}] * ROWS
    model = fit(lambda *_: None, torch.utils.data.DataLoader(rows, 3), **two_ranks)
    save(folder, "torch", model.global_rank, {"rates": model.rates})


if __name__ == "__main__":
    main(sys.argv[1])
