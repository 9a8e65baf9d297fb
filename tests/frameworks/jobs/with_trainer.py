"""Hugging Face's Trainer: whole, with a DataLoader, and resumed within and between epochs."""

import torch
from common import ROWS, make_loader, note, save
from transformers import Trainer, TrainingArguments


class Model(torch.nn.Module):
    def __init__(self, see):
        super().__init__()
        self.layer, self.see = torch.nn.Linear(3, 3), see

    def forward(self, noisy, target, **rest):
        if "index" in rest:
            self.see(rest)
        return {"loss": torch.nn.functional.mse_loss(self.layer(noisy), target)}


class LoaderTrainer(Trainer):
    def get_train_dataloader(self):
        return make_loader(3, to="torch")


def train(folder, rank, name, kind=LoaderTrainer, checkpoint=None):
    arguments = TrainingArguments(
        f"{folder}/{name}",
        use_cpu=True,
        ddp_backend="gloo",
        per_device_train_batch_size=3,
        gradient_accumulation_steps=3,
        num_train_epochs=3,
        learning_rate=0.1,
        logging_steps=1,
        save_steps=1,
        report_to="none",
        disable_tqdm=True,
    )
    torch.manual_seed(0)
    model = Model(lambda batch: note(folder, name, rank, batch))
    rows = [{"noisy": torch.ones(3), "target": torch.ones(3)}] * ROWS
    trainer = kind(model, arguments, train_dataset=rows if kind is Trainer else None)
    trainer.train(checkpoint and f"{folder}/trainer-whole/checkpoint-{checkpoint}")
    rates = [log["learning_rate"] for log in trainer.state.log_history if "learning_rate" in log]
    save(folder, name, rank, {"rates": rates, "weight": model.layer.weight.tolist()})
    torch.distributed.barrier()


def main(folder, rank):
    train(folder, rank, "trainer-whole")
    train(folder, rank, "trainer-torch", Trainer)
    train(folder, rank, "trainer-between", checkpoint=2)
    train(folder, rank, "trainer-within", checkpoint=3)
