"""Finds a well-known dataset's files, and downloads or asks for those that are missing."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pixfeed._catalog.known.download import Remote, download, mirror
from pixfeed._io.cache_folder import cache_folder
from pixfeed._util.errors import DataError, Message, Option


class Location:
    """The folders that may hold a dataset: its own, those that other tools use, and the root."""

    def __init__(self, name: str, root: Path | None, folders: Sequence[str] = ()) -> None:
        self.name = name
        self.root = cache_folder() / "datasets" if root is None else root
        if os.path.isfile(self.root):
            remedy = "Give its folder as {root}, or open the file by its path."
            raise DataError(Message(f"The root {root} is a file.", remedy))
        self.folder = self.root / name
        self._folders = [self.root / each for each in dict.fromkeys([name, *folders, ""])]

    def matches(self, *patterns: str) -> Iterator[list[Path]]:
        """The files of each glob that has any, folder by folder. A final "/" asks for folders."""
        for folder in filter(os.path.isdir, self._folders):
            for pattern in patterns:
                is_wanted = os.path.isdir if pattern.endswith("/") else os.path.isfile
                if paths := sorted(filter(is_wanted, folder.glob(pattern))):
                    yield paths

    def first(self, *patterns: str) -> Path | None:
        return next((paths[0] for paths in self.matches(*patterns)), None)

    def download(self, remotes: Sequence[Remote], allowed: bool) -> list[Path]:
        if not allowed or mirror().lower() == "off":
            setting = "PIXFEED_MIRROR=off" if allowed else Option("download", False)
            reason = Message("", "{} forbids downloads", setting)
            names = " and ".join(remote.name for remote in remotes)
            raise self.missing_error(names, remotes[0].bases[0], reason)
        return [download(remote, self.folder) for remote in remotes]

    def missing_error(
        self, what: str, address: str, reason: str = "You must accept its terms yourself"
    ) -> DataError:
        return DataError(
            Message(
                f"{self.name} needs {what}, which {self.root} does not hold.",
                "{}. Fetch that from {} and put it in {}, or give the root of your copy.",
                reason,
                address,
                self.folder,
            )
        )
