"""Atomic, checksum-verified downloads of the data sets in the catalog."""

import os
import shutil
import sys
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from lbsn_pyg.datasets.catalog import CATALOG, Download, find_catalog_name
from lbsn_pyg.errors import InputError
from lbsn_pyg.io.atomic import lock_directory, write_atomically

CACHE_VARIABLE = "LBSN_PYG_CACHE"
_TIMEOUT_SECONDS = 30


def locate(source: str | os.PathLike[str]) -> Path:
    """Return a path for `lbsn_pyg.read`, downloading a named data set if necessary.

    A data set is downloaded once, into `$LBSN_PYG_CACHE` or the user's cache directory.

    Args:
        source: An existing path, which is returned as it is, or a data set's name such as `"nyc"`.

    Example:
        >>> locate("checkins.csv").name
        'checkins.csv'
    """
    path = Path(source).expanduser()
    if str(source) and path.exists():
        return path
    name = find_catalog_name(str(source))
    if name is None:
        raise InputError(
            f"{str(source)!r} is neither a file, a directory nor a data set's name. "
            f"Check the path, or choose from {', '.join(CATALOG)}."
        )
    import pooch  # Imported lazily: it is slow to import, and local files do not need it.

    cache_directory = Path(
        os.environ.get(CACHE_VARIABLE) or pooch.os_cache("lbsn-pyg")
    ).expanduser()
    return download_dataset(name, cache_directory / name / "raw")


def download_dataset(name: str, directory: Path) -> Path:
    """Download the missing files of the data set `name` into `directory`, and return it."""
    with lock_directory(directory):
        for download in CATALOG[name]:
            path = directory / download.file_name
            if download.member is None:
                _download_file(download, path)
            elif not (member := directory / PurePosixPath(download.member).name).exists():
                _download_file(download, path)
                _extract_member(path, download.member, member)
    return directory


def _download_file(download: Download, path: Path) -> None:
    """Download to `path`, or verify the checksum of the file that is already there."""
    if path.exists():
        if not _has_checksum(path, download.checksum):
            raise InputError(
                f"{path} is not the published file: its checksum differs. Delete it to download "
                "it again, or read it by its path."
            )
        return
    import pooch

    instructions = f"Download {download.url} yourself and put it at {path}."
    print(f"Downloading {download.url}", file=sys.stderr)
    downloader = pooch.HTTPDownloader(sys.stderr.isatty(), 1 << 16, timeout=_TIMEOUT_SECONDS)
    with write_atomically(path) as temporary_path:
        try:
            downloader(download.url, str(temporary_path), None)
        except OSError as error:
            reason = type(error).__name__
            raise InputError(f"The download failed ({reason}). {instructions}") from error
        if not _has_checksum(temporary_path, download.checksum):
            raise InputError(
                f"The download has the wrong checksum, and was discarded. {instructions}"
            )


def _has_checksum(path: Path, checksum: str | None) -> bool:
    import pooch

    algorithm, _, digest = (checksum or "").rpartition(":")
    return checksum is None or pooch.file_hash(str(path), algorithm or "sha256") == digest


def _extract_member(archive: Path, member: str, target: Path) -> None:
    try:
        with (
            zipfile.ZipFile(archive) as files,
            files.open(member) as source,
            write_atomically(target) as temporary_path,
            temporary_path.open("wb") as destination,
        ):
            shutil.copyfileobj(source, destination)
    except (zipfile.BadZipFile, KeyError, zlib.error):
        raise InputError(
            f"{archive} is damaged or lacks {member}. Delete it to download it again."
        ) from None
