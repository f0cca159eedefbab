"""Atomic file replacement, and locks between processes."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock

_TEMPORARY_SUFFIX = ".lbsn-pyg-tmp"
_MAX_PREFIX_LENGTH = 48
"""Characters of the target's name in that of its temporary directory, which has 255 bytes."""


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a pipe, a device or a standard stream, which cannot be replaced."""
    target = Path(path).expanduser()
    is_descriptor = str(target).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or (target.exists() and not target.is_file())


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which is synced and renamed to `path` if the block succeeds.

    A replaced file keeps its owner and mode; a new file gets the mode that the umask allows.
    Temporary files that a killed process left for the same `path` are deleted.
    """
    target = Path(path).expanduser()
    if is_stream(target):
        yield target
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with _make_temporary_directory(target) as directory:
        temporary_path = directory / f"content{target.suffix}"
        temporary_path.touch()
        # Read before the block, because safetensors replaces the file with one of mode 0600.
        status = (target if target.exists() else temporary_path).stat()
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(OSError, AttributeError):  # Needs privileges, and a POSIX file system.
            os.chown(temporary_path, -1, status.st_gid)
            os.chown(temporary_path, status.st_uid, -1)
        temporary_path.chmod(status.st_mode)
        temporary_path.replace(target)
    _sync_directory(target.parent)


@contextmanager
def lock_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Hold an exclusive lock for the file at `path`, if it exists, in a sibling `.lock` file."""
    target = Path(path).expanduser().resolve()
    with FileLock(_get_lock_path(target)) if target.exists() else nullcontext():
        yield


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock for `directory`, unless its parent is read-only or has no locks."""
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            directory.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(_get_lock_path(directory)))
        yield


@contextmanager
def _make_temporary_directory(target: Path) -> Iterator[Path]:
    """Yield a private directory beside `target`. It is locked, which marks it as in use."""
    prefix = f".{target.name[:_MAX_PREFIX_LENGTH]}."
    for directory in target.parent.glob(f"{glob.escape(prefix)}*{_TEMPORARY_SUFFIX}/data"):
        with suppress(OSError, NotImplementedError):  # `Timeout`, if it is in use, is an `OSError`.
            with FileLock(_get_lock_path(directory), blocking=False):
                shutil.rmtree(directory)
            shutil.rmtree(directory.parent)
    with tempfile.TemporaryDirectory(_TEMPORARY_SUFFIX, prefix, target.parent, True) as name:
        directory = Path(name, "data")
        with lock_directory(directory):
            directory.mkdir()  # After locking, so that the loop above never sees it unlocked.
            yield directory


def _sync_directory(directory: Path) -> None:
    """Persist a rename. Windows and some network file systems cannot sync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _get_lock_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")
