"""Selection of the columns that give a row's time, and detection of unused time columns."""

from collections.abc import Collection

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.arrow import match_pattern
from lbsn_pyg.io.cells.table import MISSING_VALUE, Column, RawTable
from lbsn_pyg.io.parsers.timestamps import AM_PM, CLOCK_TIME
from lbsn_pyg.io.roles.time_content import DAYS_OF_MONTH, TIMESTAMPS, classify_time_content
from lbsn_pyg.io.table_schema import (
    CLOCK_ROLES,
    DATE_ROLES,
    MONDAY_NUMBERS,
    TIME_ROLES,
    WEEKDAY_ROLES,
    TableSchema,
    format_columns_option,
    normalize_column_name,
)

_REFORMAT_ADVICE = "To use this data, write it as 2024-01-31 or 2024-01-31 18:30."
_INCOMPLETE_TIME_ADVICE = (
    "A time of day is usable only with a date or a weekday, a weekday only with a time of day, "
    "and a day or a month only with the rest of its date."
)
_WEEKDAY_NUMBERING_ADVICE = (
    " Check the numbering: the role is weekday_monday0 if Monday is 0, weekday_monday1 if Monday "
    "is 1, and weekday_sunday1 if Sunday is 1."
)


def has_clock_text(column: Column) -> bool:
    """Return whether `column` holds times of day as text, such as `18:30` or `6 PM`."""
    return bool(match_pattern(column.head.text, rf"{CLOCK_TIME}\S*(?:{AM_PM})?|\d\d?{AM_PM}").any())


def select_time_roles(table: RawTable, schema: TableSchema, columns: dict[str, Column]) -> None:
    """Reduce the time roles in `columns` to one consistent combination, in place.

    Afterwards, `time` holds timestamps if it is the only time role, and else times of day.
    """
    roles = [role for role in TIME_ROLES if role in columns]
    selected = _choose_time_roles(table, schema, columns, roles)
    for role in set(roles).difference(selected):
        del columns[role]
    if selected == ["date"]:
        columns["time"] = columns.pop("date")
    if not selected or not set(WEEKDAY_ROLES).isdisjoint(selected):
        columns.pop("offset", None)


def check_unused_time_columns(
    table: RawTable, schema: TableSchema, columns: dict[str, Column], has_hours: bool
) -> None:
    """Raise an `InputError` if a column without a role has time information that `columns` lack.

    Args:
        table, schema: The table and its schema.
        columns: The column of each role, after `select_time_roles`.
        has_hours: Whether the parsed rows have an hour.
    """
    explicit = schema.explicit_columns
    if not explicit.get("time", True) or explicit.keys() & columns.keys() & {"time", "slot"}:
        return
    has_dates = not columns.keys().isdisjoint(DATE_ROLES) or (
        "time" in columns and columns.keys().isdisjoint(WEEKDAY_ROLES)
    )
    missing_parts = set() if has_hours else {"timestamp", "clock"}
    if not has_hours and (not has_dates or columns.keys() & {"year", "year_month"}):
        missing_parts.add("weekday")
    if not has_dates and not (has_hours and schema.keeps_extra_columns):  # A slot suits a query.
        missing_parts |= {"timestamp"} if "date" in explicit else {"timestamp", "date"}
    if not missing_parts:
        return
    unused = {c.name: classify_time_content(c) for c in table.get_other_columns(columns.values())}
    if any(content and content.role in ("month", "year_month") for content in unused.values()):
        unused |= {name: DAYS_OF_MONTH for name in unused if normalize_column_name(name) == "day"}
    found = {name: c for name, c in unused.items() if c and c.part in missing_parts}
    if schema.keeps_extra_columns:  # A year alone is an attribute that a query may carry.
        found = {name: content for name, content in found.items() if content.role != "year"}
    if not found:
        return

    available = {content.role: name for name, content in reversed(found.items()) if content.role}
    used = {role: columns[role].name for role in DATE_ROLES if role in columns}
    if has_dates and not used:
        used["date"] = columns["time"].name
    suggestion = {role: (available | used)[role] for role in _combine_roles(available | used)}
    if timestamp_names := [name for name, content in found.items() if content == TIMESTAMPS]:
        suggestion = {"time": timestamp_names[0]}
    advice = _INCOMPLETE_TIME_ADVICE if available else _REFORMAT_ADVICE
    if suggestion.keys() - used.keys():
        advice = f"To use this data, pass {format_columns_option(**suggestion)}."
        advice += _WEEKDAY_NUMBERING_ADVICE if suggestion.keys() & MONDAY_NUMBERS else ""
    listing = " and ".join(f"{name!r} holds {c.description}" for name, c in found.items())
    ignore_option = format_columns_option(time=columns["time"].name if "time" in columns else None)
    raise InputError(
        f"{table.origin}: {listing}, which would be ignored. {advice} To ignore it, pass "
        f"{ignore_option}."
    )


def _combine_roles(roles: Collection[str]) -> list[str]:
    """Return the most informative combination of `roles`, where `time` is a time of day."""
    clock = [role for role in CLOCK_ROLES if role in roles][:1]
    weekday = [role for role in WEEKDAY_ROLES if role in roles][:1]
    if "date" in roles:
        return ["date", *clock]
    if "year_month" in roles:
        month = ["year_month"]
    else:
        month = [role for role in ("year", "month") if role in roles and "year" in roles]
    if "day" in roles and month not in ([], ["year"]):
        return [*month, "day", *clock]
    return [*month, *weekday, *clock] if weekday and clock else month


def _choose_time_roles(
    table: RawTable, schema: TableSchema, columns: dict[str, Column], roles: list[str]
) -> list[str]:
    """Return the subset of the time `roles` that is used."""
    explicit, time, date = schema.explicit_columns, columns.get("time"), columns.get("date")
    is_hour_name = time is not None and "hour" in normalize_column_name(time.name)
    has_inferred_parts = len(roles) > 1 and "time" not in explicit
    if date and has_inferred_parts and classify_time_content(date) == TIMESTAMPS:
        if time and not (is_hour_name or "date" in explicit or date.text.equals(time.text)):
            raise make_ambiguous_column_error(table, "time", [time, date])
        return ["date"]
    has_numeric_hours = False
    if time and not has_clock_text(time):
        is_hour = match_pattern(time.head.text, rf"\d\d?(?:\.\d+)?|{MISSING_VALUE}")
        has_numeric_hours = (is_hour_name or "time" in explicit) and bool(is_hour.all())
        if not has_numeric_hours:
            return ["time"]
    selected = _combine_roles(roles)
    if selected == ["year"] and not schema.is_preset("year", columns["year"].name):
        selected = []  # A lone year may be an attribute of the user or the POI.
    if "time" in selected and has_numeric_hours and "minute" in columns:
        selected.append("minute")
    # A time of day without a day stays selected, so that parsing reports it as invalid.
    is_reported = time and not (is_hour_name and "time" not in explicit)
    if time and not selected and is_reported and not _has_weekday_column(table):
        return ["time"]
    return selected


def _has_weekday_column(table: RawTable) -> bool:
    """Return whether `table` has weekdays, for which `check_unused_time_columns` gives advice."""
    columns = (c for c in table.columns if "day" in c.name.lower() or c.name.lower() == "dow")
    return any(c and c.part == "weekday" for c in map(classify_time_content, columns))


def make_ambiguous_column_error(table: RawTable, role: str, rivals: list[Column]) -> InputError:
    """Return the error for several columns, `rivals`, that could each have `role`."""
    names = [column.name for column in rivals]
    advice = f"Choose one, such as {format_columns_option(**{role: names[0]})}"
    if len(set(names)) < len(names):
        advice = "Rename or remove all but one"
    if role == "time":
        names += [c.name for c in table.get_other_columns(rivals) if classify_time_content(c)]
    listing = f"{', '.join(map(repr, names[:-1]))} and {names[-1]!r}"
    return InputError(f"{table.origin}: {listing} could be the {role}. {advice}.")
