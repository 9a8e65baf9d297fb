"""The folder that holds what one encoder made of one source. Every later release must read it.

`description.json` gives the outputs' dtypes and shapes. Each output has a RowStore for each bucket:
the rows of one size, all rows, or the empty text. A row that is stored is never written again.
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
EMPTY = "empty"  # the bucket of the empty text


class LatentBucket(NamedTuple):
    name: str
    length: int
    identity: str  # of its rows: a file that is put in another's place fails its checksums


class OutputSpec(NamedTuple):
    """One row of one output, as it is stored."""

    shape: tuple[int, ...]
    dtype: str
    axes: str = ""  # as the encoder returned them, if they had to be put in order

    def numpy_dtype(self) -> np.dtype[Any]:
        return dtype_named(self.dtype)


OutputSpecs = dict[str, OutputSpec]  # by output


class LatentFolder:
    """`recipe` covers all that a copy of the source shares, and `source_version` the rest."""

    def __init__(self, recipe: str, source_version: str, about: Mapping[str, Any]) -> None:
        self.path = cache_folder() / "latents" / f"{recipe[:16]}-{source_version[:16]}"
        self.recipe, self.source_version = recipe, source_version
        self._about = dict(about)  # for people
        self.specs = self._described()  # by bucket

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    def refresh(self) -> None:
        """Shows what other processes have stored."""
        self.specs = self._described()
        for store in self._opened.values():
            store.refresh()

    def stores(self, bucket: LatentBucket) -> dict[str, RowStore]:
        """By output. There are none until the bucket has a row."""
        stores = {}
        for number, (output, spec) in enumerate(self.specs.get(bucket.name, {}).items()):
            name = f"{bucket.name}.{number}.rows"
            if name not in self._opened:
                size = math.prod(spec.shape) * spec.numpy_dtype().itemsize
                salt = int(digest(bucket.identity, output, spec.shape, spec.dtype)[:8], 16)
                self._opened[name] = RowStore(
                    str(self.path / name), bucket.length, size, salt, True
                )
            stores[output] = self._opened[name]
        return stores

    def absent(self, bucket: LatentBucket, slots: NDArray[np.int64]) -> NDArray[np.bool_]:
        found = [store.absent(slots) for store in self.stores(bucket).values()]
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

    def describe(self, bucket: LatentBucket, specs: OutputSpecs) -> None:
        self.specs[bucket.name] = specs
        buckets = {
            name: {output: spec._asdict() for output, spec in each.items()}
            for name, each in self.specs.items()
        }
        content = {"version": VERSION, **self._about, "shelves": buckets}
        content["checksum"] = digest(json.dumps(buckets))
        partial = self.path / "description.partial"
        with partial.open("w", encoding="ascii") as stream:
            stream.write(json.dumps(content, indent=1) + "\n")
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(self.path / "description.json")

    def put(
        self, bucket: LatentBucket, slots: NDArray[np.int64], rows: Mapping[str, NDArray[Any]]
    ) -> None:
        """Keeps what is there: encoders seldom repeat every bit, and a run may be reading it."""
        for output, store in self.stores(bucket).items():
            new = store.absent(slots)
            data = rows[output].reshape(len(slots), -1).view(np.uint8)
            store.put(slots[new], data[new])

    def report_damage(self, row: str) -> DataError:
        """The error for a row that fails its checksum. `forget_damaged` then checks all."""
        with contextlib.suppress(OSError):
            (self.path / "damaged").touch()
        return DataError(
            f"What was encoded of {row} is damaged in {self.path}. Call data.encode again, which "
            "then checks all rows and encodes the damaged ones anew, or restore the folder."
        )

    def forget_damaged(self, buckets: list[LatentBucket]) -> None:
        """Makes damaged rows absent, once any was met. Until then, each is checked when used."""
        if not (self.path / "damaged").exists() or not os.access(self.path, os.W_OK):
            return
        with self.locked():
            if (self.path / "damaged").exists():
                for bucket in buckets:
                    for store in self.stores(bucket).values():
                        missing = store.missing(np.arange(bucket.length, dtype=np.int64))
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

    def _described(self) -> dict[str, OutputSpecs]:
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
            bucket: {
                output: OutputSpec(tuple(spec["shape"]), spec["dtype"], spec["axes"])
                for output, spec in specs.items()
            }
            for bucket, specs in content["shelves"].items()
        }
