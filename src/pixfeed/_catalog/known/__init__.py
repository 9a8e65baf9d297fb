"""The field's well-known datasets."""

from collections.abc import Callable
from functools import partial

from pixfeed._catalog.known import celeba, cifar, dsprites, ffhq, imagenet, mnist
from pixfeed._dataset.dataset import Dataset

DATASETS: dict[str, Callable[..., Dataset]] = {
    "mnist": mnist.mnist,
    "fashion-mnist": mnist.fashion_mnist,
    "cifar10": cifar.cifar10,
    "cifar100": cifar.cifar100,
    "dsprites": dsprites.dsprites,
    "celeba": celeba.celeba,
    "imagenet32-oord": partial(imagenet.oord, 32),
    "imagenet64-oord": partial(imagenet.oord, 64),
    "imagenet32-chrabaszcz": partial(imagenet.chrabaszcz, 32),
    "imagenet64-chrabaszcz": partial(imagenet.chrabaszcz, 64),
    "ffhq": ffhq.ffhq,
}
_CARDS = *mnist.CARDS, *cifar.CARDS, dsprites.CARD, celeba.CARD, *imagenet.CARDS.values(), ffhq.CARD
CARDS = {card.name: card for card in _CARDS}
