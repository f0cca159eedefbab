"""Decompression within the size limits. The content identifies the format, not the file name."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.limits import check_expansion, check_file_size

CHUNK_BYTES = 1 << 24

type _Opener = Callable[[io.BytesIO], Any]

_MAX_SINGLE_PASS_BYTES = 1 << 30
"""Larger content is measured in a first pass, so that an oversized file is never buffered."""

_STREAM_OPENERS: tuple[_Opener, ...] = (
    gzip.open,
    bz2.open,
    partial(lzma.open, format=lzma.FORMAT_XZ),
    partial(pa.CompressedInputStream, compression="zstd"),
)
_DECOMPRESSION_ERRORS = (OSError, EOFError, RuntimeError, zipfile.error, zlib.error, lzma.LZMAError)
_AUXILIARY_MEMBER = re.compile(r"(^|/)([._]|readme|licen[cs]e)|/$", re.IGNORECASE)
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}


def decompress_content(content: bytes, origin: str) -> bytes:
    """Decompress gzip, bzip2, xz, Zstandard or a zip of one table. Return other `content` as is."""
    opener = _find_stream_opener(content) or _find_zip_opener(content, origin)
    if opener is None:
        return content
    compressed, buffer, byte_count = io.BytesIO(content), io.BytesIO(), 0
    try:
        stream = opener(compressed)
        while chunk := stream.read(CHUNK_BYTES):
            byte_count += len(chunk)
            check_expansion(origin, byte_count, compressed.tell())
            check_file_size(origin, byte_count)
            if byte_count <= _MAX_SINGLE_PASS_BYTES:
                buffer.write(chunk)
        if byte_count > _MAX_SINGLE_PASS_BYTES:
            buffer, stream = io.BytesIO(), opener(io.BytesIO(content))
            buffer.writelines(iter(lambda: stream.read(CHUNK_BYTES), b""))
    except _DECOMPRESSION_ERRORS as error:
        raise InputError(f"{origin} is damaged or truncated ({error}). Copy it again.") from None
    return buffer.getvalue()


def _find_stream_opener(content: bytes) -> _Opener | None:
    """Return the first of `_STREAM_OPENERS` that can decode the start of `content`."""
    for opener in _STREAM_OPENERS:
        with suppress(*_DECOMPRESSION_ERRORS):
            opener(io.BytesIO(content)).read(1)
            return opener
    return None


def _find_zip_opener(content: bytes, origin: str) -> _Opener | None:
    """Return an opener of the one table in a zip archive, or None for a workbook or a non-zip."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except (ValueError, *_DECOMPRESSION_ERRORS):
        return None
    if _WORKBOOK_MEMBERS & set(archive.namelist()):
        byte_count = sum(member.file_size for member in archive.infolist())
        check_expansion(origin, byte_count, len(content))
        check_file_size(origin, byte_count)
        return None
    names = [name for name in archive.namelist() if not _AUXILIARY_MEMBER.search(name)]
    if len(names) != 1:
        raise InputError(f"{origin} contains {len(names)} files, not one table. Extract it first.")
    return lambda file: zipfile.ZipFile(file).open(names[0])
