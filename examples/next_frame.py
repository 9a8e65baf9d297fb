"""Predicts a clip's next frame from the three before it, in PyTorch. It writes its predictions.

python examples/next_frame.py [DATA] [--split train]
"""

import argparse
import itertools

import torch
from torch import nn
from torch.nn import functional as F

import pixfeed as pf

CONTEXT = 3


def predictor(channels, width=32):
    """From (B, CONTEXT, C, H, W) to the logits of the next frame."""
    layers = [nn.Flatten(1, 2), nn.Conv2d(CONTEXT * channels, width, 5, padding=2), nn.ReLU()]
    for dilation in 1, 2, 1:
        layers += [nn.Conv2d(width, width, 3, padding="same", dilation=dilation), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(width, channels, 3, padding=1))


def train(model, loader, steps):
    optimizer = torch.optim.Adam(model.parameters())
    rate = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps, pct_start=0.1)
    for step, batch in enumerate(itertools.islice(loader, steps)):
        clip = batch["image"]
        loss = F.binary_cross_entropy_with_logits(model(clip[:, :-1]), clip[:, -1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rate.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.4f}")


@torch.no_grad()
def predict(model, clip):
    """Each frame after the first few, from the true ones before it."""
    windows = [clip[:, t - CONTEXT : t] for t in range(CONTEXT, clip.shape[1])]
    return torch.stack([model(window).sigmoid() for window in windows], 1)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="clips, or folders of frames; or flying shapes")
    parser.add_argument("--split")
    parser.add_argument("--white", type=float, default=255, help="1 for Neural EM's files")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--out", default="next_frame.png")
    args = parser.parse_args(arguments)

    data = pf.open(args.data, args.split) if args.data else pf.load("flying-shapes")
    if len(data.fields["image"].shape) == 3:
        data = data.resize(32).cache().clips(2 * CONTEXT, drop_short=True)
    seen, unseen = data.split(4)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = predictor(data.fields["image"].shape[-1]).to(device)
    scale = pf.Normalize(range=(0, 1), source_range=(0, args.white))
    transforms = [pf.Frames(CONTEXT + 1, random=True), pf.Flip(), scale]
    options = {"to": "torch", "device": device}
    train(model, pf.Loader(seen, 32, transforms=transforms, endless=True, **options), args.steps)

    clip = pf.Loader(unseen, 4, transforms=[scale], **options).at(0)["image"][:, : CONTEXT + 10]
    sheet = {"true": clip[:, CONTEXT:], "predicted": predict(model, clip)}
    pf.picture(sheet, range=(0, 1), axes="NTCHW").save(args.out)
    return model


if __name__ == "__main__":
    main()
