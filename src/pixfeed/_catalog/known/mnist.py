"""MNIST and Fashion-MNIST. Their files have the same names, so their labels tell them apart."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pixfeed._catalog.known.card import Card, checked_size
from pixfeed._catalog.known.download import Remote
from pixfeed._catalog.known.location import Location
from pixfeed._dataset.dataset import Dataset, table_of
from pixfeed._formats.open import open as open_source
from pixfeed._util.arguments import flag
from pixfeed._util.errors import DataError

ROWS = {"train": 60_000, "test": 10_000}

_STEMS = {"train": "train", "test": "t10k"}


class _Edition(NamedTuple):
    card: Card
    classes: list[str]
    first_labels: dict[str, str]  # by split
    folders: tuple[str, ...]
    npz: str
    bases: tuple[str, ...]
    files: dict[str, tuple[int, str]]  # size and SHA-256


_MNIST = _Edition(
    Card(
        "mnist",
        ROWS,
        "CC BY-SA 3.0, according to Keras",
        "LeCun, Cortes and Burges (2010), MNIST handwritten digit database",
    ),
    list("0123456789"),
    {"train": "5041921314", "test": "7210414959"},
    ("MNIST/raw", "MNIST", "MNIST_data", "raw", "datasets"),
    "mnist.npz",
    (
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
    ),
    {
        "train-images-idx3-ubyte.gz": (
            9912422,
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        ),
        "train-labels-idx1-ubyte.gz": (
            28881,
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        ),
        "t10k-images-idx3-ubyte.gz": (
            1648877,
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        ),
        "t10k-labels-idx1-ubyte.gz": (
            4542,
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    },
)
_FASHION = _Edition(
    Card(
        "fashion-mnist",
        ROWS,
        "MIT",
        "Xiao, Rasul and Vollgraf (2017), Fashion-MNIST: a Novel Image Dataset for Benchmarking "
        "Machine Learning Algorithms",
    ),
    [
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ],
    {"train": "9003027255", "test": "9211614657"},
    ("FashionMNIST/raw", "FashionMNIST", "fashion_mnist", "raw", "datasets/fashion-mnist"),
    "fashion[-_]mnist.npz",
    ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
    {
        "train-images-idx3-ubyte.gz": (
            26421880,
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        ),
        "train-labels-idx1-ubyte.gz": (
            29515,
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        ),
        "t10k-images-idx3-ubyte.gz": (
            4422102,
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        ),
        "t10k-labels-idx1-ubyte.gz": (
            5148,
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
    },
)
CARDS = _MNIST.card, _FASHION.card


def mnist(root: Path | None, split: str, *, download: bool = True) -> Dataset:
    return _load(_MNIST, _FASHION, root, split, flag("download", download))


def fashion_mnist(root: Path | None, split: str, *, download: bool = True) -> Dataset:
    return _load(_FASHION, _MNIST, root, split, flag("download", download))


def identify(data: Dataset, split: str) -> _Edition | None:
    """The dataset whose split starts with the same labels."""
    first = "".join(map(str, data[:10]["label"]))
    return next((each for each in (_MNIST, _FASHION) if each.first_labels[split] == first), None)


def _load(own: _Edition, other: _Edition, root: Path | None, split: str, download: bool) -> Dataset:
    own.card.check_split(split)
    location, mistaken = Location(own.card.name, root, own.folders), None
    for data in _copies(location, own, split):
        if identify(data, split) is not other:
            return own.card.describe(data, split, own.classes)
        mistaken = table_of(data).origin.source
    if mistaken:
        raise DataError(
            f"{mistaken} is {other.card.name}, not {own.card.name}: their files have the same "
            f"names. Load {other.card.name!r}, or give another root."
        )
    remotes = [
        Remote(name, own.bases, f"sha256:{checksum}", size)
        for name, (size, checksum) in own.files.items()
        if name.startswith(_STEMS[split])
    ]
    return own.card.describe(
        open_source(location.download(remotes, download)[0]), split, own.classes
    )


def _copies(location: Location, edition: _Edition, split: str) -> Iterator[Dataset]:
    """Opens each local copy that has both images and labels."""
    images = f"{_STEMS[split]}-images[-.]idx3-ubyte"
    for path, *_ in location.matches(images, f"{images}.gz", edition.npz):
        if "label" in (data := open_source(path, split)).fields:
            yield checked_size(data, 28, 1)
