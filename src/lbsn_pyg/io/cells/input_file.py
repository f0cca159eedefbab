"""The bytes and the text of an input file, which is read only once so that it may be a pipe."""

import codecs
import io
import os
import re
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

import chardet
import pyarrow as pa
import python_calamine

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.decompression import CHUNK_BYTES, decompress_content
from lbsn_pyg.io.limits import check_file_size

_HEAD_BYTES = 1 << 16
_HEAD_LINES = 100
_BINARY_START = re.compile(rb"[^\n]{0,4096}?\0")  # A NUL after the first line is part of a cell.
# In JSON within a CSV cell, the quote before the first key is doubled.
_JSON_START = re.compile(r'^[\s\[]*\{\s*"(?!"\w)', re.MULTILINE)
_MARKDOWN_FENCE = re.compile(rb"^```\w*[ \t]*(?=\r?$)", re.MULTILINE)

_MAX_ENCODING_SAMPLE_LINES = 1_000
_WESTERN_ENCODING = "cp1252"
_MIN_CONFIDENCE_RATIO = 2
"""The factor by which a detected encoding must be more likely than `_WESTERN_ENCODING`."""


class InputFile:
    """A plain or compressed file, or a directory.

    Args:
        path: The path. A leading `~` is expanded.
        encoding: The encoding of the text. By default it is detected.
        default_encoding: Replaces detection for text that is not in a Unicode encoding.

    Attributes:
        stored_bytes: The size before decompression, once `content` has been read.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        encoding: str | None = None,
        default_encoding: str | None = None,
    ) -> None:
        self.path = Path(path).expanduser()
        self.encoding, self.default_encoding = encoding, default_encoding
        self.stored_bytes = 0

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def content(self) -> bytes:
        """The decompressed bytes."""
        try:
            check_file_size(str(self), self.path.stat().st_size)
            stored = self.path.read_bytes() if self.path.is_file() else self._read_stream()
        except FileNotFoundError:
            raise InputError(f"There is no file {self}. Check the path.") from None
        except IsADirectoryError:
            raise InputError(f"{self} is a directory. Pass the path of a file in it.") from None
        except OSError as error:
            raise InputError(f"{self} cannot be opened: {error.strerror}.") from None
        self.stored_bytes = len(stored)
        return decompress_content(stored, str(self))

    @cached_property
    def file_type(self) -> Literal["parquet", "workbook", "matlab", "json", "text"]:
        """The type of the content. The file name is ignored."""
        if is_parquet_directory(self.path):
            return "parquet"
        if b"\0" in self.content[:_HEAD_BYTES] and (binary_type := _probe_binary(self.content)):
            return binary_type
        return "json" if _JSON_START.search("\n".join(self.head_lines[:5])) else "text"

    @cached_property
    def utf8(self) -> bytes:
        """The text in UTF-8. The first access sets `encoding` to the encoding of the source."""
        text = self.content
        is_utf8 = _is_valid_utf8(text) and not _BINARY_START.match(text)
        self.encoding = self.encoding or ("utf-8" if is_utf8 else self._detect_encoding())
        if self.encoding != "utf-8" or not is_utf8:
            text = self._transcode_to_utf8(self.encoding)
        if _BINARY_START.match(text):
            raise self._make_binary_error()
        return _strip_markdown_fences(text.removeprefix(codecs.BOM_UTF8))

    @cached_property
    def head_lines(self) -> list[str]:
        """The first lines of the text, in which the header is searched for."""
        lines = self.utf8[:_HEAD_BYTES].splitlines()[:_HEAD_LINES]
        return [line.decode(errors="ignore") for line in lines]

    @property
    def first_line(self) -> str:
        """The first line that is not blank, without surrounding whitespace."""
        return next((line.strip() for line in self.head_lines if line.strip()), "")

    def release_text(self) -> bool:
        """Free the cached text and its bytes. Return whether the file was read as text."""
        was_text = vars(self).pop("utf8", None) is not None
        if was_text:
            del self.content
        return was_text

    def _read_stream(self) -> bytes:
        """Read a pipe or a device, whose size is not known in advance."""
        buffer = io.BytesIO()
        with self.path.open("rb") as stream:
            while chunk := stream.read(CHUNK_BYTES):
                check_file_size(str(self), buffer.tell() + len(chunk))
                buffer.write(chunk)
        return buffer.getvalue()

    def _detect_encoding(self) -> str:
        """Return the encoding of content that is not UTF-8."""
        sample = _sample_non_ascii_cells(self.content)
        results = chardet.detect_all(sample, ignore_threshold=True, prefer_superset=True)
        encoding, confidence = results[0]["encoding"], results[0]["confidence"]
        if encoding is None and _BINARY_START.match(self.content):
            raise self._make_binary_error()
        encoding = encoding or "latin-1"
        if encoding.lower().startswith("utf"):
            return encoding
        if self.default_encoding:
            return self.default_encoding
        detected, western = (sample.decode(e, "replace") for e in (encoding, _WESTERN_ENCODING))
        if detected != western and any(
            _MIN_CONFIDENCE_RATIO * result["confidence"] > confidence
            and sample.decode(result["encoding"] or encoding, "replace") == western
            for result in results
        ):
            raise InputError(
                f"The encoding of {self} is ambiguous: it reads {detected[:40]!r} in {encoding} "
                f"and {western[:40]!r} in {_WESTERN_ENCODING}. Save it as UTF-8, or pass "
                f"--encoding {encoding} or --encoding {_WESTERN_ENCODING} (encoding= in Python)."
            )
        return encoding

    def _transcode_to_utf8(self, encoding: str) -> bytes:
        """Convert `content` from `encoding` in chunks, to avoid a `str` copy of the whole file."""
        content, buffer = self.content, io.BytesIO()
        chunks = (content[i : i + CHUNK_BYTES] for i in range(0, len(content), CHUNK_BYTES))
        try:
            buffer.writelines(text.encode() for text in codecs.iterdecode(chunks, encoding))
        except (ValueError, LookupError):
            raise InputError(
                f"{self} is not {encoding} text. Save it as UTF-8, or pass its encoding, such as "
                "--encoding latin-1 (encoding= in Python)."
            ) from None
        return buffer.getvalue()

    def _make_binary_error(self) -> InputError:
        return InputError(
            f"{self} contains binary data that is not a readable table. Pass a CSV, JSON, Parquet "
            "or Excel file. If it is one, or an archive of one, it is damaged or truncated."
        )


def is_parquet_directory(path: Path) -> bool:
    """Return whether `path` is a directory that contains Parquet files at any depth."""
    return path.is_dir() and any(path.rglob("*.parquet"))


def _probe_binary(content: bytes) -> Literal["parquet", "workbook", "matlab"] | None:
    """Return the binary file type whose library accepts `content`, if any."""
    import pyarrow.parquet as pq  # Deferred, like SciPy below, because text files need neither.

    with suppress(ValueError, OSError):
        pq.read_metadata(pa.BufferReader(content))
        return "parquet"
    with suppress(python_calamine.CalamineError):
        python_calamine.load_workbook(io.BytesIO(content))
        return "workbook"
    from scipy.io.matlab import MatReadError, matfile_version

    with suppress(ValueError, IndexError, MatReadError):
        if matfile_version(io.BytesIO(content))[0] > 0:  # Version 4 has no signature.
            return "matlab"
    return None


def _sample_non_ascii_cells(content: bytes) -> bytes:
    """Return the unique non-ASCII cells of `content`, since ASCII ids mislead the detector."""
    if _BINARY_START.match(content):  # UTF-16 and UTF-32 cannot be split at single bytes.
        return content[:_HEAD_BYTES]
    lines = (line for line in io.BytesIO(content) if not line.isascii())
    text = b"".join(islice(lines, _MAX_ENCODING_SAMPLE_LINES))
    cells = (match[0] for match in re.finditer(rb'[^\r\n\t,;"]+', text) if not match[0].isascii())
    return b"\n".join(dict.fromkeys(cells))[:_HEAD_BYTES]


def _strip_markdown_fences(text: bytes) -> bytes:
    """Blank the Markdown code fences of `text`, and the prose around a single fenced block."""
    if b"```" not in text[:_HEAD_BYTES] and b"```" not in text[-_HEAD_BYTES:]:
        return text
    parts, is_in_quotes, start, position = [], False, 0, 0
    for fence in _MARKDOWN_FENCE.finditer(text):
        is_in_quotes ^= text.count(b'"', position, fence.start()) % 2 == 1
        position = fence.end()
        if not is_in_quotes:
            parts.append(text[start : fence.start()])
            start = position
    if len(parts) == 2:
        return b"\n" * parts[0].count(b"\n") + parts[1]  # Preserves the line numbers.
    return b"".join([*parts, text[start:]])


def _is_valid_utf8(content: bytes) -> bool:
    """Validate `content` with Arrow, which unlike `bytes.decode` makes no copy."""
    offsets = pa.array([0, len(content)]).buffers()[1]
    try:
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(content)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
