"""Read and write files at paths and URLs. A write is whole or does not happen.

Storage that cannot be reached raises SourceError, with no credentials in the message.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import posixpath
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, Self

from shiftguard._core.errors import InputError, ShiftguardError, SourceError

Location = str | os.PathLike[str]

_URL_PASSWORD = re.compile(r"(://[^\s/:]*:)(?:(?!://)\S)*@")
_SECRET_PARAMETER = re.compile(
    r"((?:password|passwd|pwd|secret|token|signature|credential|(?<=[?&])sig"
    r"|(?:access|api|account|private)[_-]?key(?:[_-]?id)?)(?:=|%3D))[^\s&;#]+",
    re.IGNORECASE,
)
_HIDDEN = re.compile(r"\.shiftguard-(?P<time>\d+)-[0-9a-f]{32}-(?P<name>.+)\.(?P<end>tmp|old)")
#: With the prefix, and four bytes to a character, this stays within a file name's 255 bytes.
_DRAFT_NAME_CHARACTERS = 48
_ABANDONED_SECONDS = 24 * 3600


def redact(text: str) -> str:
    """The text without the passwords and tokens of any URL or connection string in it."""
    return _SECRET_PARAMETER.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))


def shown(location: Location) -> str:
    """The location as a message or a report may name it."""
    text = _text(location)
    return redact(text) if "://" in text else text


def join(folder: Location, *names: str) -> Location:
    """A location inside the folder. A path object stays one, since it may hold credentials."""
    if hasattr(folder, "joinpath"):
        return folder.joinpath(*names)
    return "/".join((_text(folder).rstrip("/"), *names))


def relative(location: Location, start: Location) -> str | None:
    """The way from a folder to a location, which holds when both are moved. None across stores."""
    (system, path), (other, origin) = filesystem(location), filesystem(start)
    if system.protocol != other.protocol or path.partition("/")[0] != origin.partition("/")[0]:
        return None
    return posixpath.relpath(path, origin)


def is_same_place(first: Location, second: Location) -> bool:
    return relative(first, second) == "."


def way_to(location: Location, start: Location) -> str:
    """The `relative` way, or else the location's URL."""
    system, path = filesystem(location)
    return relative(location, start) or (f"file://{path}" if is_local(system) else shown(location))


def follow(start: Location, way: str) -> Location:
    """Where the result of `way_to` leads from a folder."""
    if "://" in way:
        return way
    if hasattr(start, "fs"):  # It may hold credentials, and an object store knows no "..".
        place: Any = start
        for step in way.split("/"):
            place = place.parent if step == ".." else place.joinpath(step)
        return place
    store, separator, path = _text(start).rpartition("://")
    return store + separator + posixpath.normpath(posixpath.join(path, way))


def filesystem(location: Location) -> tuple[Any, str]:
    """The location's fsspec file system, and its path there."""
    from fsspec.core import url_to_fs

    if hasattr(location, "fs") and hasattr(location, "path"):
        with reaching(location, "reach"):
            return location.fs, location.fs._strip_protocol(location.path)
    if not isinstance(location, str | os.PathLike) or not _text(location):
        raise InputError(f"{location!r} is not a path or a URL.")
    try:
        system, path = url_to_fs(_text(location))
    except (ImportError, ValueError) as error:
        raise InputError(redact(f"Cannot open {_text(location)}: {error}")) from None
    return system, path


def is_local(system: Any) -> bool:
    from fsspec.implementations.local import LocalFileSystem

    return isinstance(system, LocalFileSystem)


@contextmanager
def reaching(location: Location, verb: str) -> Iterator[None]:
    """Turn a storage failure into SourceError. Each back end has exception types of its own."""
    try:
        yield
    except ShiftguardError:
        raise
    except Exception as error:
        if isinstance(error, FileNotFoundError):
            cause = "no such file or folder"
        else:
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        # The original is left out of the chain: a traceback would print its credentials.
        raise SourceError(redact(f"Cannot {verb} {_text(location)}: {cause}.")) from None


def exists(location: Location) -> bool:
    system, path = filesystem(location)
    with reaching(location, "reach"):
        system.invalidate_cache()
        try:
            system.info(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
    return True


def read_bytes(location: Location) -> bytes:
    system, path = filesystem(location)
    with reaching(location, "read"):
        return system.cat_file(path)


def read_many(folder: Location, names: Sequence[str], size: int | None = None) -> list[Any]:
    """Each file's first `size` bytes, or FileNotFoundError. Any other failure is worth a retry."""
    system, root = filesystem(folder)
    paths = [f"{root}/{name}" for name in names]
    with reaching(folder, "read"):
        if is_local(system):  # fsspec's own opening of a file costs several times the read.
            return [_local_bytes(path, size) for path in paths]
        ends = [None] * len(paths), [size] * len(paths)
        found = system.cat_ranges(paths, *ends, on_error="return") if paths else []
        for each in found:
            if isinstance(each, Exception) and not isinstance(each, FileNotFoundError):
                raise each
        return found


def _local_bytes(path: str, size: int | None) -> bytes | OSError:
    try:
        with io.FileIO(path) as file:
            return file.read(size)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        return error


def read_json(location: Location) -> Any:
    return parse_json(read_bytes(location), location)


def parse_json(data: bytes, location: Location) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{shown(location)} is not valid JSON: {error}.") from None


def json_bytes(content: object) -> bytes:
    return (json.dumps(content, indent=1, allow_nan=False) + "\n").encode()


def write_json(location: Location, content: object) -> None:
    write_bytes(location, json_bytes(content))


def write_bytes(location: Location, data: bytes) -> None:
    with atomic_writer(location) as file:
        file.write(data)


def copy(source: Location, file: IO[bytes]) -> None:
    """Write a stored file's bytes into an open one."""
    system, path = filesystem(source)
    with system.open(path, "rb") as stored:
        shutil.copyfileobj(stored, file)


@contextmanager
def atomic_writer(location: Location) -> Iterator[IO[bytes]]:
    """A binary file that takes the location's place only if the block ends without error."""
    system, path = filesystem(location)
    if is_local(system):
        path = os.path.realpath(path)  # Write through a symbolic link, not over it.
        if system.exists(path) and not system.isfile(path):
            raise InputError(f"{shown(location)} is a folder or a device. Give a file's name.")
    folder, _, name = path.rpartition("/")
    with reaching(location, "write"), Drafts(system, folder) as drafts:
        with drafts.open(name) as file:
            yield file
        drafts.publish(name)


class Folder:
    """The files of one folder, by name. Names are never read as patterns."""

    def __init__(self, system: Any, root: str) -> None:
        self.system, self.root = system, root.rstrip("/")

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def names(self) -> list[str]:
        return names_in(self.system, self.root)

    def read(self, name: str) -> bytes:
        return self.system.cat_file(self.path(name))

    def checksum_of(self, name: str) -> str:
        return checksum(self.system, self.path(name))

    def hidden(self) -> list[re.Match[str]]:
        """The files of writers that are at work here, or were killed here."""
        return list(filter(None, map(_HIDDEN.fullmatch, self.names())))

    def copies(self, name: str) -> list[str]:
        """The file, if it is there, and the copies that failed saves left aside, newest first."""
        names = sorted(self.names(), reverse=True)
        aside = [each for each in names if _HIDDEN.match(each) and each.endswith(f"-{name}.old")]
        # A web server may list nothing.
        return [name, *aside] if name in names or self.system.isfile(self.path(name)) else aside

    def remove(self, name: str) -> None:
        try:
            self.system.rm_file(self.path(name))
        except NotImplementedError:  # DBFS
            self.system.rm(self.path(name))

    def tidy(self, litter: Iterable[str]) -> None:
        """Remove files that do no harm if they stay."""
        for name in litter:
            with suppress(Exception):
                self.remove(name)

    def move(self, name: str, to: str) -> None:
        """Put one file in another's place in one step."""
        system = self.system
        source = self.path(name)
        target = self.path(to)
        if is_local(system):
            with suppress(OSError):  # A private file stays private.
                shutil.copymode(target, source)
            return os.replace(source, target)  # noqa: PTH105
        if "abfs" in system.protocol:
            # adlfs starts a copy and does not wait for it. An upload is committed whole.
            with tempfile.NamedTemporaryFile() as scratch:
                system.get_file(source, scratch.name)
                system.put_file(scratch.name, target, overwrite=True)
        else:
            try:
                system.cp_file(source, target)
            except NotImplementedError:  # FTP, SFTP, SMB and DBFS can rename, but not copy.
                return system.mv(source, target)
        return self.remove(name)


class Drafts(Folder):
    """New files for a folder, hidden until they are published. Use it in a `with` block.

    Drafts that are still unpublished when the block ends are removed. An object store takes a
    file whole or not at all, so its drafts wait on the local disk. A new file then needs no right
    to delete.
    """

    def __enter__(self) -> Self:
        make_folder(self.system, self.root)
        self._home = Folder(*filesystem(tempfile.gettempdir())) if self.system.async_impl else self
        self._prefix = f".shiftguard-{int(time.time())}-{uuid.uuid4().hex}-"
        #: {a file's name: that of its draft}
        self._drafts: dict[str, str] = {}
        return self

    def __exit__(self, *error: object) -> None:
        self._home.tidy(self._drafts.values())

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """The draft of a file. Its bytes are on the disk when the block ends."""
        self._drafts[name] = f"{self._prefix}{name[-_DRAFT_NAME_CHARACTERS:]}.tmp"
        with self._home.system.open(self._home.path(self._drafts[name]), "wb") as file:
            if self._home is not self:
                os.fchmod(file.fileno(), 0o600)  # Other users share the temporary folder.
            yield file
            if is_local(self.system):
                file.flush()
                os.fsync(file.fileno())

    def checksum(self, name: str) -> str:
        """That of the file's draft."""
        return self._home.checksum_of(self._drafts[name])

    def publish(self, name: str, as_name: str | None = None) -> None:
        """Put one draft in its place, in one step wherever the storage allows."""
        target = as_name or name
        self._drafts[target] = self._drafts.pop(name)
        try:
            self._place(target)
        except Exception:
            # SMB, DBFS and some FTP servers refuse to rename one file over another.
            if is_local(self._home.system) or target not in self.names():
                raise
            self._swap([target])

    def publish_set(self, names: Sequence[str], *, alone: bool) -> None:
        """Replace the files of these names with the drafts. One with no draft is removed.

        The first name is the set's index: it leaves first and arrives last, so that it never
        stands beside files of another set. `alone` says that no other writer can be at work.
        """
        leftovers = [
            file[0]
            for file in self.hidden()
            if (file["name"] in names and (alone or file["end"] == "old"))
            or (file["end"] == "tmp" and time.time() - int(file["time"]) > _ABANDONED_SECONDS)
        ]
        self._swap(names)
        self.tidy(leftovers)

    def _swap(self, names: Sequence[str]) -> None:
        """Set the old files aside, and put them back if the new ones cannot all be moved in.

        Where even that fails, they stay aside, and `copies` finds them.
        """
        present, placed = self.names(), []
        aside = {
            name: f"{self._prefix}{name[-_DRAFT_NAME_CHARACTERS:]}.old"
            for name in names
            if name in present
        }
        try:
            for name in aside:
                self._set_aside(name, aside[name])
            for name in reversed(names):
                if name in self._drafts:
                    placed.append(name)
                    self._place(name)
        except BaseException:
            with suppress(Exception):
                self._put_back(aside, placed)
            raise
        self.tidy(aside.values())

    def _place(self, name: str) -> None:
        if self._home is self:
            self.move(self._drafts[name], name)
            del self._drafts[name]
        else:
            self.system.put_file(self._home.path(self._drafts[name]), self.path(name))

    def _set_aside(self, name: str, to: str) -> None:
        """Another writer may take the file first, which each store reports in its own way."""
        for is_last_try in (False, False, True):
            try:
                return self.move(name, to)
            except Exception:
                if name not in self.names():
                    return
                if is_last_try:
                    raise

    def _put_back(self, aside: dict[str, str], placed: list[str]) -> None:
        present = self.names()
        for name in reversed(placed):
            if name in present:
                self.remove(name)
        for name in reversed(aside):
            if aside[name] in present:
                self.move(aside[name], name)


def names_in(system: Any, folder: str) -> list[str]:
    """What the folder holds now, past any cached listing. Nothing if it does not exist."""
    system.invalidate_cache()
    try:
        if is_local(system):  # fsspec looks at each file, and may trip over a draft that just left.
            return os.listdir(folder or "/")  # noqa: PTH208
        return [path.rpartition("/")[2] for path in system.ls(folder, detail=False)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    finally:
        system.invalidate_cache()


def checksum(system: Any, path: str) -> str:
    with system.open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_folder(system: Any, path: str) -> None:
    # Object stores have no folders, and s3fs would create a bucket for a mistyped name.
    if path and not system.async_impl:
        system.makedirs(path, exist_ok=True)


def _text(location: Location) -> str:
    # A remote path object prints as its URL, and may refuse `os.fspath`.
    is_plain = isinstance(location, os.PathLike) and not hasattr(location, "fs")
    return os.fspath(location) if is_plain else str(location)
