"""The few file operations that a store needs, on a local directory or through fsspec."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

from spanloom.privacy.store.layout import StoreError

# These show an object only once it is whole, and renaming one there is a copy.
_ATOMIC_PROTOCOLS = frozenset(("s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss", "memory"))


class Files(Protocol):
    """Paths are relative to the store."""

    def exists(self) -> bool: ...
    def names(self, folder: str) -> list[str]: ...
    def read(self, path: str, limit: int) -> bytes: ...
    def has(self, path: str) -> bool: ...
    def write_all(self, contents: Mapping[str, bytes]) -> None: ...
    def modified(self, path: str) -> float: ...
    def remove(self, paths: list[str]) -> None: ...
    def prune(self, folder: str) -> None: ...


def resolve(location: str | os.PathLike[str]) -> str:
    """A URL as it is, and a directory as an absolute path, so that a later `chdir` changes nothing."""
    text = os.fspath(location).strip()
    if text.lower().startswith("file://"):
        text = unquote(text[len("file://") :])
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))


def public_url(location: str) -> str:
    """The URL of a resolved location, without credentials."""
    if "://" not in location:
        return Path(location).as_uri().rstrip("/")
    return re.sub(r"(?<=://).*@", "", location).partition("?")[0].partition("#")[0].rstrip("/")


def open_files(location: str) -> Files:
    return _Remote(location) if "://" in location else _Local(location)


def _temporary(path: str) -> str:
    """Beside its target, so that erasing a trace also erases what a killed writer left."""
    return f"{path}.{os.urandom(6).hex()}.tmp"


class _Local:
    def __init__(self, root: str) -> None:
        self._root = Path(os.path.realpath(root))

    def _at(self, path: str) -> Path:
        full = self._root / path
        if os.path.realpath(full) != str(full):
            raise StoreError(f"{path} in the content store is or lies behind a symbolic link")
        return full

    def exists(self) -> bool:
        return self._root.is_dir()

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._at(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read(self, path: str, limit: int) -> bytes:
        with self._at(path).open("rb") as file:
            return file.read(limit)

    def has(self, path: str) -> bool:
        return self._at(path).exists()

    def write_all(self, contents: Mapping[str, bytes]) -> None:
        for path, data in contents.items():
            self._write(self._at(path), data)

    def _write(self, target: Path, data: bytes) -> None:
        # One by one, because `parents=True` gives the parents the default mode.
        for folder in reversed([parent for parent in target.parents if not parent.exists()]):
            folder.mkdir(0o700, exist_ok=True)
        temporary = Path(_temporary(str(target)))
        try:
            with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(data)
            temporary.replace(target)
        except OSError:
            with suppress(OSError):
                temporary.unlink()
            raise

    def modified(self, path: str) -> float:
        return self._at(path).stat().st_mtime

    def remove(self, paths: list[str]) -> None:
        for target in map(self._at, paths):
            with suppress(FileNotFoundError):
                shutil.rmtree(target) if target.is_dir() else target.unlink()

    def prune(self, folder: str) -> None:
        with suppress(OSError):
            self._at(folder).rmdir()


@contextmanager
def client_errors() -> Iterator[None]:
    """Each client has errors of its own, whose messages may quote credentials."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise StoreError(f"the store's client failed with {type(error).__name__}") from None


def is_object_store(location: str) -> bool:
    return "://" in location and location.partition("://")[0].lower() in _ATOMIC_PROTOCOLS


def file_system(url: str, **options: Any) -> tuple[Any, str]:
    """fsspec's client for the URL, and the store's path in it."""
    import fsspec

    try:
        system, root = fsspec.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        raise StoreError(f"cannot open {public_url(url)}: {error}") from None
    return system, root.rstrip("/")


class _Remote:
    def __init__(self, url: str) -> None:
        self._system, self._root = file_system(url)
        self._is_atomic = is_object_store(url)

    @client_errors()
    def exists(self) -> bool:
        return bool(self._system.exists(self._root))

    @client_errors()
    def names(self, folder: str) -> list[str]:
        # Other processes write and erase here too.
        self._system.invalidate_cache()
        try:
            paths = self._system.ls(f"{self._root}/{folder}".rstrip("/"), detail=False)
        except FileNotFoundError:
            return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    @client_errors()
    def read(self, path: str, limit: int) -> bytes:
        with self._system.open(f"{self._root}/{path}", "rb") as file:
            return bytes(file.read(limit))

    @client_errors()
    def has(self, path: str) -> bool:
        return bool(self._system.exists(f"{self._root}/{path}"))

    @client_errors()
    def write_all(self, contents: Mapping[str, bytes]) -> None:
        for path, data in contents.items():
            self._write(f"{self._root}/{path}", data)

    def _write(self, target: str, data: bytes) -> None:
        if self._is_atomic:
            self._system.pipe_file(target, data)
            return
        temporary = _temporary(target)
        self._system.makedirs(target.rpartition("/")[0], exist_ok=True)
        self._system.pipe_file(temporary, data)
        self._system.mv(temporary, target)

    @client_errors()
    def modified(self, path: str) -> float:
        return float(self._system.modified(f"{self._root}/{path}").timestamp())

    @client_errors()
    def remove(self, paths: list[str]) -> None:
        if paths:
            with suppress(FileNotFoundError):
                self._system.rm([f"{self._root}/{path}" for path in paths], recursive=True)

    def prune(self, folder: str) -> None:
        if not self._is_atomic:  # An object store has no empty folders.
            with suppress(OSError):
                self._system.rmdir(f"{self._root}/{folder}")
