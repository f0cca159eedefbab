"""Parsers of ids, labels, numbers, booleans and time zones.

Each returns the parsed values and a mask of the invalid cells.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lbsn_pyg.data.ids import factorize_numbers
from lbsn_pyg.data.zones import MAX_OFFSET_MINUTES, parse_zone
from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.arrow import TEXT, factorize_text, match_pattern, to_writable_array
from lbsn_pyg.io.cells.table import MISSING_VALUE, Column

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
NESTED_VALUE = r"""(?s:\{\s*["'].*\}|\[\s*(?:["'{\[].*|[\d., -]*)\])"""

_MISSING_ID = r"|NULL|null|\\N|#N/A|#[A-Z/0]+[!?]|<NA>"  # "NA" and "Nan" can be user names.
_INTEGER = r"0|-?[1-9]\d{0,18}"
_THOUSANDS_GROUPED = "[1-9][0-9]{0,2}(?:[,.'\xa0\u202f][0-9]{3})+"
_FULL_WIDTH_DIGITS = "[\uff10-\uff19]+"

# Each pattern captures the first item of a list of dicts, of quoted strings or of bare words.
_FIRST_ITEM_PATTERNS = (
    r"""^\[\s*\{.*?["'](?:name|title)["']: ?(?:"([^"]*)"|'([^']*)').*""",
    r"""^[\[{]\s*(?:"([^"]*)"|'([^']*)'|)\s*(?:,.*|[\]}])$""",
    r"""^[\[{]([^,:"']*),.*[\]}]()$""",
)
_FIRST_DELIMITED_ITEM = r"^[\[{]?([^,;|{}\[\]]*?)\s*(?:[,;|].*|[\]}]?)()$"

_TRUE = "1|true|t|yes|y|x|✓|ja|oui|si|sí|wahr|vrai"
_FALSE = "0|false|f|no|n|nein|non|falsch|faux"
_OPEN = "open|operational"
_CLOSED = "(?:(?:permanently|temporarily)[ _])?closed(?:[ _](?:permanently|temporarily))?"
_BOOLEAN_PATTERNS = {
    "private": (f"{_TRUE}|private", f"{_FALSE}|public|open"),
    "closed": (f"{_TRUE}|{_CLOSED}", f"{_FALSE}|{_OPEN}"),
    "open": (f"{_TRUE}|{_OPEN}", f"{_FALSE}|{_CLOSED}"),
}
"""The regexes for true and for false, for the roles that accept further words."""


@dataclass
class ParsedIds:
    """A dictionary-encoded column of ids. It avoids pandas' overhead for small requests.

    Attributes:
        codes: Each row's index into `unique`, or -1 if its id is missing.
        unique: The distinct ids, as integers or as `str` objects.
    """

    codes: np.ndarray
    unique: np.ndarray

    @cached_property
    def categories(self) -> pd.Index:
        """`unique` as a pandas index."""
        return pd.Index(self.unique, dtype=str if self.unique.dtype == object else None)

    def to_pandas(self) -> pd.Categorical:
        """Return the ids as a categorical, with NaN for a missing id."""
        return pd.Categorical.from_codes(self.codes, self.categories, validate=False)

    def to_numpy(self) -> np.ndarray:
        """Return the id of each row. The value is arbitrary where the id is missing."""
        return self.unique[self.codes]


def parse_ids(column: Column, is_file: bool) -> tuple[ParsedIds, np.ndarray]:
    """Parse ids without changing their spelling.

    Args:
        column: The cells.
        is_file: Whether to convert the ids to integers if all are written as plain integers.

    Returns:
        The ids, and a mask of those that are rounded, formatted as numbers (1.23E+17, 1,500),
        or lists or objects.
    """
    cells, integers = column.cells, None
    if column.is_numeric and not cells.null_count:
        integers = column.try_cast(pa.int64())
        if integers is None and cells.type == pa.uint64():
            integers = cells.to_numpy()
    elif is_file and cells.type == TEXT and pc.all(pc.ascii_is_decimal(cells)).as_py():
        has_leading_zeros = not pc.starts_with(cells, "0").equals(pc.equal(cells, "0"))
        integers = None if has_leading_zeros else column.try_cast(pa.int64())
    is_invalid = np.zeros(len(cells), bool)
    if pa.types.is_floating(cells.type):
        mantissa_bits = 24 if cells.type.bit_width == 32 else 53
        is_invalid = np.abs(cells.to_numpy()) > 2.0**mantissa_bits
    if integers is not None:
        return ParsedIds(*factorize_numbers(integers)), is_invalid

    codes, texts = _factorize_labels(column)
    is_integer = match_pattern(texts, _INTEGER)
    is_missing = match_pattern(texts, f"{MISSING_VALUE}|-?inf")
    are_integers = is_integer.any() and (is_integer | is_missing).all()
    is_missing = is_missing if are_integers else match_pattern(texts, _MISSING_ID)
    codes, texts = _remove_unique_values(codes, texts, is_missing)
    is_malformed = match_pattern(texts, rf"\d[.,]\d+[eE]\+\d\d|{NESTED_VALUE}")
    if is_integer.any():
        is_malformed = is_malformed | match_pattern(texts, _FULL_WIDTH_DIGITS)
    is_grouped = match_pattern(texts, _THOUSANDS_GROUPED)
    if is_grouped.any() and (is_grouped | match_pattern(texts, r"\d{1,3}")).all():
        is_malformed = is_malformed | is_grouped
    if are_integers and (is_file or column.is_numeric):
        integers = Column("", texts).try_cast(pa.int64())
    if is_malformed.any():
        is_invalid = is_invalid | np.append(is_malformed, False)[codes]
    unique = texts.to_numpy(zero_copy_only=False) if integers is None else integers
    return ParsedIds(codes, unique), is_invalid


def parse_labels(
    column: Column, is_delimited: bool = False, normalize: bool = False
) -> tuple[pd.Categorical, np.ndarray]:
    """Parse names or categories. A list gives its first item, and an object is invalid.

    Args:
        column: The cells.
        is_delimited: Whether text with commas, semicolons or bars is a list too.
        normalize: Whether to convert the text to NFC, since macOS may store accents decomposed.
    """
    codes, texts = _factorize_labels(column)
    for pattern in _FIRST_ITEM_PATTERNS + (_FIRST_DELIMITED_ITEM,) * is_delimited:
        texts = pc.replace_substring_regex(texts, pattern, r"\1\2", max_replacements=1)
    if normalize:
        texts = pa.array([unicodedata.normalize("NFC", text) for text in texts.to_pylist()], TEXT)
    new_codes, texts = factorize_text(texts)
    is_missing = match_pattern(texts, MISSING_VALUE)
    codes, texts = _remove_unique_values(new_codes[codes], texts, is_missing)
    categories = pd.Index(texts.to_numpy(zero_copy_only=False), dtype=str)
    labels = pd.Categorical.from_codes(codes, categories, validate=False)
    return labels, np.append(match_pattern(texts, NESTED_VALUE), False)[codes]


def parse_numbers(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Parse finite floats, with a decimal point or comma. A missing value gives NaN."""
    if column.is_numeric:
        numbers = to_writable_array(column.cells.cast(pa.float64(), safe=False))
        return numbers, np.isinf(numbers)
    if (cast := column.try_cast(pa.float64())) is not None:
        return cast, np.isinf(cast)
    codes, texts = factorize_text(column.text)
    texts = pc.replace_substring(pc.replace_substring(texts, ",", "."), "\N{MINUS SIGN}", "-")
    is_number = match_pattern(texts, NUMBER)
    numbers = np.asarray(pc.if_else(is_number, texts, "nan").cast(pa.float64()))
    is_invalid = np.isinf(numbers) | ~(is_number | match_pattern(texts, MISSING_VALUE))
    return numbers[codes], is_invalid[codes]


def parse_booleans(column: Column, role: str = "") -> tuple[pd.arrays.BooleanArray, np.ndarray]:
    """Parse nullable booleans. `role` adds its own words, such as `public` for `private`."""
    codes, texts = _factorize_labels(column)
    patterns = _BOOLEAN_PATTERNS.get(role, (_TRUE, _FALSE))
    is_true, is_false = (match_pattern(texts, f"(?i:{pattern})") for pattern in patterns)
    is_invalid = ~(is_true | is_false | match_pattern(texts, MISSING_VALUE))
    return pd.arrays.BooleanArray(is_true[codes], ~(is_true | is_false)[codes]), is_invalid[codes]


def parse_zones(column: Column) -> tuple[pd.Categorical, np.ndarray]:
    """Parse time zones given as minutes, hours, seconds, `+05:30` or IANA names."""
    codes, texts = factorize_text(column.text)
    numbers, is_text = parse_numbers(Column("", texts))
    zones = pd.Categorical(list(map(_normalize_zone, texts.to_pylist(), numbers)))
    return zones[codes], (zones.isna() & (is_text | ~np.isnan(numbers)))[codes]


def _normalize_zone(text: str, number: float) -> str | None:
    """Return a name that `parse_zone` accepts for `text`, whose numeric value is `number`."""
    if np.isfinite(number) and not re.fullmatch(r"[+-](?:0\d|1[0-4])(?:00|30|45)", text):
        # Nonzero offsets range from 15 minutes to 14 hours, so the magnitude determines the unit.
        size = abs(number)
        minutes = size * 60 if size <= 14 else size if size <= MAX_OFFSET_MINUTES else size / 60
        if minutes % 15:
            return None
        text = f"{'-' if number < 0 else '+'}{minutes // 60:02.0f}:{minutes % 60:02.0f}"
    try:
        parse_zone(text)
    except InputError:
        return None
    return text


def _factorize_labels(column: Column) -> tuple[np.ndarray, pa.Array]:
    """Factorize the text of `column`. `12.0` becomes `12` unless another cell has a fraction."""
    if pa.types.is_floating(column.cells.type):  # Arrow's cast would write 1e+15.
        column = Column("", pa.array(column.cells.to_numpy().astype(str)))
    codes, texts = factorize_text(column.text)
    has_zero_fraction = match_pattern(texts, r"-?\d+\.0+").any()
    if has_zero_fraction and not match_pattern(texts, r"-?\d+\.0*[1-9]\d*").any():
        texts = pc.replace_substring_regex(texts, rf"^({_INTEGER})\.0+$", r"\1")
        new_codes, texts = factorize_text(texts)
        codes = new_codes[codes]
    return codes, texts


def _remove_unique_values(
    codes: np.ndarray, texts: pa.Array, is_removed: np.ndarray
) -> tuple[np.ndarray, pa.Array]:
    """Remove `texts[is_removed]` and renumber `codes`, with -1 for the removed values."""
    if not is_removed.any():
        return codes, texts
    return np.where(is_removed, -1, (~is_removed).cumsum() - 1)[codes], texts.filter(~is_removed)
