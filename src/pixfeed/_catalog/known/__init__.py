"""The field's well-known datasets."""

from collections.abc import Callable

from pixfeed._catalog.known import mnist
from pixfeed._dataset import Dataset

DATASETS: dict[str, Callable[..., Dataset]] = {
    "mnist": mnist.mnist,
    "fashion-mnist": mnist.fashion_mnist,
}
