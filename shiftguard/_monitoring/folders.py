"""Walk the folders under a root, on a disk or in object storage."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from shiftguard._core import files
from shiftguard._core.errors import SourceError
from shiftguard._core.files import Location, join

#: Listings in flight. An object store answers each in tens of milliseconds.
_REQUESTS = 16

Path = tuple[str, ...]


class Visit(NamedTuple):
    """One folder that a walk has come to."""

    #: The names that lead to it from the root.
    path: Path
    location: Location
    files: list[str]
    #: The walk enters those that are still in this list when it goes on.
    subfolders: list[str]
    #: Why it could not be listed.
    problem: str | None = None


def walk(
    root: Location, *, follow_links: bool, keep: Callable[[Path], bool] | None = None
) -> Iterator[Visit]:
    """The root and each folder below it that `keep` wants, level by level. Hidden ones are not."""
    system, base = files.filesystem(root)
    seen = set()
    with files.reaching(root, "read"):
        system.invalidate_cache()
        if not system.isdir(base):
            raise SourceError(f"There is no folder {files.shown(root)}.")

    def listed(path: Path) -> Visit:
        location = join(root, *path) if path else root
        try:
            with files.reaching(location, "list"):
                entries = _entries(system, "/".join((base.rstrip("/"), *path)), follow_links)
        except SourceError as error:
            return Visit(path, location, [], [], str(error))
        folder = Visit(path, location, [], [])
        for name, is_folder in sorted(entries):
            if name and not name.startswith("."):
                (folder.subfolders if is_folder else folder.files).append(name)
        return folder

    def is_new(path: Path) -> bool:
        """A symbolic link may lead back to a folder that was already entered."""
        real = os.path.realpath("/".join((base, *path))) if files.is_local(system) else path
        return real not in seen and not seen.add(real)  # type: ignore[func-returns-value]

    level: list[Path] = [()]
    with ThreadPoolExecutor(1 if files.is_local(system) else _REQUESTS) as pool:
        while level := list(filter(is_new, level)):
            below = []
            for folder in pool.map(listed, level):
                yield folder
                below += [(*folder.path, name) for name in folder.subfolders]
            level = list(filter(keep, below))


def _entries(system: Any, path: str, follow_links: bool) -> list[tuple[str, bool]]:
    """Each name in the folder, and whether it is a folder."""
    if files.is_local(system):  # fsspec would also ask for the size and times of every file.
        with os.scandir(path or "/") as entries:
            return [(each.name, each.is_dir(follow_symlinks=follow_links)) for each in entries]
    return [
        (each["name"].rstrip("/").rpartition("/")[2], each["type"] == "directory")
        for each in system.ls(path, detail=True)
        if each["name"].strip("/") != path.strip("/")
    ]
