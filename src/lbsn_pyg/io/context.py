"""The options of one reading call, and the settings that it stores for later tables."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.report import ReadReport
from lbsn_pyg.data.value_schema import ValueSchema
from lbsn_pyg.data.zones import parse_zone
from lbsn_pyg.errors import InputError, warn
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.table_schema import (
    CHECKINS,
    ROLES,
    TIME_ROLES,
    TableSchema,
    normalize_column_name,
)

_NO_EFFECT_REASONS = {
    "tz": "no time needed a zone. Times without a zone are read as local; if they are in UTC, "
    "add --utc (utc=True in Python)",
    "utc": "every time states its zone",
    "day_first": "no date has the form 01/02/2024",
    "encoding": "no table is a text file",
}


@dataclass
class ReadContext:
    """The state that the tables of one call share. The options are those of `lbsn_pyg.read`.

    As a context manager, it calls `check_options_used` on success.

    Attributes:
        base: The data that the tables continue, whose settings are the defaults. May be None.
        skip_bad_rows: None if the caller has no such option, so that errors do not suggest it.
        settings: How the tables were read, as JSON values. It becomes `LBSN.reading`.
        value_schema: The valid ratings and dates: stored in `base`, stated or inferred.
        unused_options: The options that were passed and have had no effect so far.
    """

    base: LBSN | None = None
    tz: str | None = None
    columns: Mapping[str, str | None] | None = None
    day_first: bool | None = None
    utc: bool | None = None
    encoding: str | None = None
    skip_bad_rows: bool | None = None
    rating_scale: Sequence[float] | None = None
    report: ReadReport = field(default_factory=lambda: ReadReport("table"))

    def __post_init__(self) -> None:
        if not isinstance(self.columns or {}, Mapping):
            raise InputError(
                "columns must map roles to column names, such as {'user': 'member_no'}, not "
                f"{self.columns!r}."
            )
        self.explicit_columns = {r: name and str(name) for r, name in (self.columns or {}).items()}
        if unknown_roles := [role for role in self.explicit_columns if role not in ROLES]:
            raise InputError(
                f"{unknown_roles[0]!r} is not a role. Map a role to a column name, such as "
                f"user=member_no. The roles are {', '.join(ROLES)}."
            )
        if self.tz is not None:
            parse_zone(self.tz)
            self.tz = str(self.tz).strip()
        self.unused_options = {n for n in _NO_EFFECT_REASONS if getattr(self, n) is not None}
        if not self.utc:
            self.unused_options.discard("utc")
        self.settings: dict[str, Any] = dict(self.base.reading) if self.base else {}
        self.settings["columns"] = self.settings.get("columns", {}) | self.explicit_columns
        for name in ("day_first", "utc", "encoding"):
            if getattr(self, name) is not None:
                self.settings[name] = getattr(self, name)
        self.tz = self.tz or (self.base.tz if self.base else None)
        stored_schema = self.base.value_schema if self.base else ValueSchema()
        self.value_schema = stored_schema.replace_rating_scale(self.rating_scale)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if error_type is None:
            self.check_options_used()

    def open_source(self, source: Any) -> Any:
        """Return an `InputFile` if `source` is a path, and `source` itself otherwise."""
        if isinstance(source, str | os.PathLike):
            return InputFile(source, self.encoding, self.settings.get("encoding"))
        return source

    def close_source(self, source: Any) -> None:
        """Free the text of `source`, whose cells are loaded, and report its encoding."""
        if isinstance(source, InputFile) and source.release_text():
            self.report.encodings[str(source)] = source.encoding
            self.unused_options.discard("encoding")

    def configure_schema(
        self, schema: TableSchema, format_columns: Mapping[str, str] | None = None
    ) -> TableSchema:
        """Return `schema` with the caller's columns, those of `base`, and `format_columns`."""
        explicit, stored = self.settings["columns"], self.settings.get(schema.name, {})
        if schema.keeps_extra_columns:
            stored, explicit = (
                {role: name for role, name in columns.items() if _applies_to_queries(role, name)}
                for columns in (self.settings.get(CHECKINS.name, {}), explicit)
            )
            explicit |= self.explicit_columns
        defaults = {**stored, **(format_columns or {}), **schema.default_columns}
        return replace(schema, explicit_columns=explicit, default_columns=defaults)

    def check_options_used(self) -> None:
        """Raise for an entry of `columns` that no table used, and warn of other unused options."""
        tables = self.report.tables
        for role, name in self.explicit_columns.items():
            roles = TIME_ROLES if role in TIME_ROLES else (role,)  # A lone `date` becomes `time`.
            used = (table.columns[r] for table in tables for r in roles if r in table.columns)
            key = normalize_column_name(name or "")
            if not name or key in map(normalize_column_name, used):
                continue
            if all(table.num_rows for table in tables):
                names = dict.fromkeys(n for t in tables for n in (*t.columns.values(), *t.unused))
                if key in map(normalize_column_name, names):
                    raise InputError(
                        f"The column {name!r} cannot be the {role}: it is empty, its table has no "
                        "such role, or the role needs or conflicts with another column. Remove it "
                        "from --column (columns= in Python)."
                    )
                listing = ", ".join(map(repr, names))
                raise InputError(
                    f"No table has the column {name!r} for the {role}. The columns are {listing}."
                )
        for option in sorted(self.unused_options):
            flags = f"--{option.replace('_', '-')} ({option}= in Python)"
            self.report.notes.append(f"{flags} had no effect: {_NO_EFFECT_REASONS[option]}.")
            warn(self.report.notes[-1])


def _applies_to_queries(role: str, name: str | None) -> bool:
    """Return whether the check-ins' column `name` for `role` also applies to a query table.

    A query keeps its own time and position if the check-ins' were disabled or swapped.
    """
    if not name:
        return role == "offset"
    return role not in ("lat", "lon") or not CHECKINS.find_candidates([name])
