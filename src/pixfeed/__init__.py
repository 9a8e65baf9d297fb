"""pixfeed turns an image dataset, as it lies on disk, into training batches for generative models.

The names below are the whole public API. Each is imported at its first use, so that
`import pixfeed` and `pixfeed --help` do not wait for NumPy and Numba.
"""

import importlib as _importlib
import typing as _typing

__version__ = "0.1.0"

if _typing.TYPE_CHECKING:
    from pixfeed._columns.column import Field as Field
    from pixfeed._dataset import Dataset as Dataset
    from pixfeed._errors import DataError as DataError
    from pixfeed._formats.open import open as open
    from pixfeed._loader.loader import Loader as Loader
    from pixfeed._random.draws import Rng as Rng
    from pixfeed._transforms.diffuse import Diffuse as Diffuse
    from pixfeed._transforms.flip import Flip as Flip
    from pixfeed._transforms.normalize import Normalize as Normalize
else:
    _MODULES = {
        "DataError": "_errors",
        "Dataset": "_dataset",
        "Diffuse": "_transforms.diffuse",
        "Field": "_columns.column",
        "Flip": "_transforms.flip",
        "Loader": "_loader.loader",
        "Normalize": "_transforms.normalize",
        "Rng": "_random.draws",
        "open": "_formats.open",
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'pixfeed' has no attribute {name!r}")
        return getattr(_importlib.import_module(f"pixfeed.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
