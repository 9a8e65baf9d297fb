"""The folder that holds what one encoder made of one source. Every later release must read it.

`description.json` gives the outputs' dtypes and shapes. Each output has a RowStore for each shelf:
a bucket, all rows, or the empty text. A row that is stored is never written again.
"""

import contextlib
import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
from numpy.typing import NDArray

from pixfeed._io.cache_folder import cache_folder, note_use, unwritable
from pixfeed._io.row_store import RowStore
from pixfeed._util.digest import digest
from pixfeed._util.dtypes import dtype_named
from pixfeed._util.errors import DataError
from pixfeed._util.lazy import lazy

VERSION = 1
EMPTY = "empty"  # the shelf of the empty text


class Shelf(NamedTuple):
    name: str
    length: int
    identity: str  # of its rows: a file that is put in another's place fails its checksums


class Form(NamedTuple):
    """One row of one output, as it is stored."""

    shape: tuple[int, ...]
    dtype: str
    axes: str = ""  # as the encoder returned them, if they had to be put in order

    def numpy_dtype(self) -> np.dtype[Any]:
        return dtype_named(self.dtype)


Forms = dict[str, Form]  # by output


class LatentFolder:
    """`recipe` is a digest of all that a copy of the source shares; `stamp`, of the rest."""

    def __init__(self, recipe: str, stamp: str, about: Mapping[str, Any]) -> None:
        self.path = cache_folder() / "latents" / f"{recipe[:16]}-{stamp[:16]}"
        self._about = dict(about)  # for people
        self.forms = self._described()  # by shelf

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    def refresh(self) -> None:
        """Shows what other processes have stored."""
        self.forms = self._described()
        for store in self._opened.values():
            store.refresh()

    def stores(self, shelf: Shelf) -> dict[str, RowStore]:
        """By output. There are none until the shelf has a row."""
        stores = {}
        for number, (output, form) in enumerate(self.forms.get(shelf.name, {}).items()):
            name = f"{shelf.name}.{number}.rows"
            if name not in self._opened:
                size = math.prod(form.shape) * form.numpy_dtype().itemsize
                salt = int(digest(shelf.identity, output, form.shape, form.dtype)[:8], 16)
                self._opened[name] = RowStore(str(self.path / name), shelf.length, size, salt, True)
            stores[output] = self._opened[name]
        return stores

    def absent(self, shelf: Shelf, slots: NDArray[np.int64]) -> NDArray[np.bool_]:
        found = [store.absent(slots) for store in self.stores(shelf).values()]
        return np.asarray(np.any(found, axis=0)) if found else np.ones(len(slots), bool)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """For `describe` and `put`."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.path / "description.json.lock"):
                self.refresh()
                yield
        except OSError as error:
            raise unwritable(error) from error

    def describe(self, shelf: Shelf, forms: Forms) -> None:
        self.forms[shelf.name] = forms
        shelves = {
            name: {output: form._asdict() for output, form in each.items()}
            for name, each in self.forms.items()
        }
        content = {"version": VERSION, **self._about, "shelves": shelves}
        content["checksum"] = digest(json.dumps(shelves))
        partial = self.path / "description.partial"
        with partial.open("w", encoding="ascii") as stream:
            stream.write(json.dumps(content, indent=1) + "\n")
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(self.path / "description.json")

    def put(self, shelf: Shelf, slots: NDArray[np.int64], rows: Mapping[str, NDArray[Any]]) -> None:
        """Keeps what is there: encoders seldom repeat every bit, and a run may be reading it."""
        for output, store in self.stores(shelf).items():
            new = store.absent(slots)
            data = rows[output].reshape(len(slots), -1).view(np.uint8)
            store.put(slots[new], data[new])

    def report_damage(self, row: str) -> DataError:
        """The error for a row that fails its checksum. The next `mend` looks at all rows."""
        with contextlib.suppress(OSError):
            (self.path / "damaged").touch()
        return DataError(
            f"What was encoded of {row} is damaged in {self.path}. Call data.encode again, which "
            "then checks all rows and encodes the damaged ones anew, or restore the folder."
        )

    def mend(self, shelves: list[Shelf]) -> None:
        """Makes damaged rows absent, once any was met. Until then, each is checked when used."""
        if not (self.path / "damaged").exists() or not os.access(self.path, os.W_OK):
            return
        with self.locked():
            if (self.path / "damaged").exists():
                for shelf in shelves:
                    for store in self.stores(shelf).values():
                        missing = store.missing(np.arange(shelf.length, dtype=np.int64))
                        store.forget(missing[~store.absent(missing)])
                (self.path / "damaged").unlink()

    def note_use(self) -> None:
        content = "{field} encoded by {key}".format_map(self._about)
        note_use(self.path / "description.json", self._about["source"], content)

    def discard(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def earlier(self) -> Path | None:
        """The same latents of files that had other paths or times, and may have been edited."""
        found = self.path.parent.glob(f"{self.path.name.partition('-')[0]}-*/description.json")
        return next((each.parent for each in sorted(found) if each.parent != self.path), None)

    @lazy
    def _opened(self) -> dict[str, RowStore]:
        return {}

    def _described(self) -> dict[str, Forms]:
        path = self.path / "description.json"
        try:
            content = json.loads(path.read_bytes())
            if content["version"] > VERSION:
                raise DataError(
                    f"{self.path} has version {content['version']} of the latents' format, but "
                    f"this pixfeed reads up to version {VERSION}. Upgrade pixfeed."
                )
            if content["checksum"] != digest(json.dumps(content["shelves"])):
                raise ValueError("its checksum is wrong")
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}. Check its mode.") from error
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DataError(
                f"{path} is damaged ({error}). Restore it, or delete it and call data.encode again."
            ) from error
        return {
            shelf: {
                output: Form(tuple(form["shape"]), form["dtype"], form["axes"])
                for output, form in forms.items()
            }
            for shelf, forms in content["shelves"].items()
        }
