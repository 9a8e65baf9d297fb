"""Version 1 of the latents' format: a folder for each source. It is read, and no longer written.

`description.json` gives the outputs' dtypes and shapes. Each output has a RowStore for each bucket:
the rows of one size, all rows, or the empty text.
"""

import contextlib
import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pixfeed._io.cache_folder import cache_folder, note_use
from pixfeed._io.row_store import RowStore
from pixfeed._io.shards import Items, OutputSpec, OutputSpecs, Shard, Slots
from pixfeed._util.digest import digest
from pixfeed._util.errors import DataError


class BucketShard(Shard):
    def __init__(self, prefix: Path, length: int, identity: str, specs: OutputSpecs) -> None:
        self.specs, self._stores = specs, {}
        for number, (output, spec) in enumerate(specs.items()):
            salt = int(digest(identity, output, spec.shape, spec.dtype)[:8], 16)
            self._stores[output] = RowStore(f"{prefix}.{number}.rows", length, spec.item_size, salt)

    def present(self, slots: Slots) -> NDArray[np.bool_]:
        return np.asarray(~np.any([store.absent(slots) for store in self._stores.values()], 0))

    def read(self, output: str, slots: Slots) -> tuple[Items, Slots]:
        store = self._stores[output]
        items = Items(self.specs[output].items_in(store.data), slots, np.ones_like(slots))
        return items, store.missing(slots)

    def lengths(self, output: str, slots: Slots) -> NDArray[np.int64]:
        return np.ones_like(slots)

    def damage(self, output: str, row: str) -> DataError:
        path = self._stores[output].path
        with contextlib.suppress(OSError):
            path.with_name("damaged").touch()
        return DataError(
            f"What was encoded of {row} is damaged in {path}. Call data.encode again, which then "
            "checks all rows and encodes the damaged ones anew, or restore the folder."
        )


class LatentFolder:
    """`recipe` covers all that a copy of the source shares, and `source_version` the rest."""

    def __init__(self, recipe: str, source_version: str) -> None:
        self.path = cache_folder() / "latents" / f"{recipe[:16]}-{source_version[:16]}"
        self._recipe = recipe

    def shard(self, bucket: str, length: int, rows: Slots | None) -> BucketShard | None:
        """That of a bucket, such as "all" or "512x384", which has these rows of the source."""
        if (specs := self._described().get(bucket)) is None:
            return None
        return BucketShard(self.path / bucket, length, digest(self._recipe, bucket, rows), specs)

    def exists(self) -> bool:
        return (self.path / "description.json").exists()

    def has_siblings(self) -> bool:
        """Whether the same files were encoded under any recipe."""
        return any(self.path.parent.glob(f"*-{self.path.name.partition('-')[2]}"))

    def is_damaged(self) -> bool:
        return (self.path / "damaged").exists()

    def earlier(self) -> Path | None:
        """The same latents of files that had other paths or times, and may have been edited."""
        found = self.path.parent.glob(f"{self._recipe[:16]}-*/description.json")
        return next((each.parent for each in sorted(found) if each.parent != self.path), None)

    def _described(self) -> dict[str, OutputSpecs]:
        path = self.path / "description.json"
        try:
            content = json.loads(path.read_bytes())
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
        note_use(path)
        return {
            bucket: {
                output: OutputSpec(tuple(spec["shape"]), spec["dtype"], spec["axes"])
                for output, spec in specs.items()
            }
            for bucket, specs in content["shelves"].items()
        }
