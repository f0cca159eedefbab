"""Classification of a column as timestamps or as a part of them, by its name and first values."""

import re
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from lbsn_pyg.io.cells.arrow import match_pattern
from lbsn_pyg.io.cells.table import MISSING_VALUE, Column
from lbsn_pyg.io.parsers.scalars import NUMBER
from lbsn_pyg.io.parsers.timestamps import CLOCK_TIME, MONTH_NAME, parse_timestamps
from lbsn_pyg.io.table_schema import normalize_column_name

WEEKDAY_NAMES = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")

VALUE_PATTERNS = {
    "weekday": rf"(?i:(?:{'|'.join(WEEKDAY_NAMES)})(?:s|sday|nesday|rs?|rsday|urday|day)?\.?)",
    "year_month": rf"(?:19|20)\d\d[-/](?:0?[1-9]|1[012])|(?i:{MONTH_NAME}) (?:19|20)\d\d",
    "year": r"(?:19|20)\d\d(?:\.0)?",
    "month": rf"(?:0?[1-9]|1[012])(?:\.0)?|(?i:{MONTH_NAME})",
    "day": r"(?:0?[1-9]|[12]\d|3[01])(?:\.0)?",
}
"""A regex for the cells of each role that is a part of a date."""


class TimeContent(NamedTuple):
    """The temporal information in a column.

    Attributes:
        part: Which part of a timestamp the column gives.
        description: The values in words, for messages.
        role: The role that parses the column, or None if it must be reformatted first.
    """

    part: Literal["timestamp", "date", "weekday", "clock"]
    description: str
    role: str | None


TIMESTAMPS = TimeContent("timestamp", "timestamps", "time")
DAYS_OF_MONTH = TimeContent("date", "days of the month", "day")

_WEEKDAY = "weekday$|dayofweek$|^dow$|^day$"
_HOURS = TimeContent("clock", "hours", "time")
_NOT_OF_A_VISIT = r"^(?!.*(?:birth|open|join|found|signup|per))"
_START = "(?:start|begin|arrival|checkin)"

# Numbers that only the column name identifies as times: (name regex, cell regex, content).
_NUMERIC_CONTENTS = [
    (rf"hour(?:ofday)?$|^hr$|{_START}time", r"(?:[01]?\d|2[0-4])(?:\.\d+)?", _HOURS),
    (
        "time$|clock",
        r"(?:[01]?\d|2[0-3])[0-5]\d",
        TimeContent("clock", "times of day such as 1830 for 18:30", "hhmm"),
    ),
    (
        rf"{_START}(?:min|minutes?|time)$|min(?:ute)?s?ofday",
        r"(?:1[0-4]|\d)?\d?\d(?:\.0)?",
        TimeContent("clock", "minutes since midnight", "minute_of_day"),
    ),
    (_WEEKDAY, r"[0-6](?:\.0)?", TimeContent("weekday", "weekday numbers", "weekday_monday0")),
    (_WEEKDAY, r"[0-7](?:\.0)?", TimeContent("weekday", "weekday numbers", "weekday_monday1")),
    ("^day$|dayofmonth$", VALUE_PATTERNS["day"], DAYS_OF_MONTH),
    ("^day$", r"\d\d?(?:\.0)?", TimeContent("date", "day numbers", None)),
    (f"{_NOT_OF_A_VISIT}.*month$", VALUE_PATTERNS["month"], TimeContent("date", "months", "month")),
    (f"{_NOT_OF_A_VISIT}.*year$", VALUE_PATTERNS["year"], TimeContent("date", "years", "year")),
    (
        "date|day|time",
        r"[345]\d{4}(?:\.\d+)?",
        TimeContent("date", "spreadsheet day numbers", None),
    ),
]
_TEXT_CONTENTS = [
    (rf"{CLOCK_TIME}.{{0,12}}|\d\d? ?[AaPp][Mm]", TimeContent("clock", "times of day", "time")),
    (VALUE_PATTERNS["weekday"], TimeContent("weekday", "weekdays", "weekday")),
    (VALUE_PATTERNS["year_month"], TimeContent("date", "years with months", "year_month")),
]
_NON_TEMPORAL_NAME = re.compile(r"(?<!pa)(?<!val)id$|phone|number$")
_SAMPLE_SIZE = 40
_PLAUSIBLE_EPOCH_RANGE = np.datetime64("2000"), np.datetime64("2040")


def classify_time_content(column: Column) -> TimeContent | None:
    """Return the temporal information in the first values of `column`, or None if it has none."""
    name = normalize_column_name(column.name)
    if _NON_TEMPORAL_NAME.search(name):
        return None
    contents = [(cells, c) for names, cells, c in _NUMERIC_CONTENTS if re.search(names, name)]
    # The ranges of weekdays, days, hours and minutes overlap, so all rows must be seen.
    is_numeric = bool(contents) and match_pattern(column.head.text, r"\d{0,4}(?:\.\d+)?").all()
    text = (column if is_numeric or not column.head.has_values else column.head).text.unique()
    text = pa.chunked_array([text.filter(~match_pattern(text, MISSING_VALUE))[:_SAMPLE_SIZE]])
    if not len(text):
        return None

    def compute_match_rate(pattern: str) -> float:
        return match_pattern(text, pattern).mean()

    pattern, content = max(contents + _TEXT_CONTENTS, key=lambda c: compute_match_rate(c[0]))
    if compute_match_rate(pattern) > 0.5:
        return content
    if compute_match_rate(r".*\d.*\d.*\d.*") <= 0.5:
        return None
    sample = column.head if column.is_numeric and column.head.has_values else Column("", text)
    for day_first in (True, False):
        timestamps = parse_timestamps(sample, day_first)
        times = timestamps.wall_time[~timestamps.is_missing]
        is_valid = ~np.isnat(times)
        if compute_match_rate(NUMBER) > 0.5:
            is_valid = (_PLAUSIBLE_EPOCH_RANGE[0] < times) & (times < _PLAUSIBLE_EPOCH_RANGE[1])
        if is_valid.mean() > 0.9:
            return TimeContent("date", "dates", "date") if timestamps.are_dates else TIMESTAMPS
    if compute_match_rate(rf".{{3,30}}{CLOCK_TIME}.{{0,20}}") > 0.5:
        return TimeContent("timestamp", "timestamps in an unsupported format", None)
    return None
