"""The column roles of each type of table, and the header names that denote each role."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, product

from lbsn_pyg.errors import InputError

type NameTiers = list[set[str]]
"""The normalized header names of a role, grouped by descending priority."""


def _combine_words(*word_lists: str) -> set[str]:
    """Return every concatenation of one word from each list. `-` denotes the empty word."""
    return {"".join(words).replace("-", "") for words in product(*map(str.split, word_lists))}


_USER_WORDS = "user customer member visitor person reviewer"
_POI_WORDS = "poi venue place business spot store shop restaurant"
_ALL_POI_WORDS = _POI_WORDS + " location loc item"
_EVENT_PREFIXES = "- checkin visit event"
_TIME_WORDS = " ".join(_combine_words(_EVENT_PREFIXES, "time timestamp datetime"))
_TIME_WORDS += " ts epoch unix unixtime createdat visitedat checkedinat checkinat"
_CATEGORY_WORDS = " ".join(
    _combine_words("- poi venue place spot", "category categories cat categ")
)
_COORDINATE_PREFIXES = "- poi venue place location venuelocation geo coordinates"
_LAT_WORDS, _LON_WORDS = "lat latitude", "lon lng long longitude"

AMBIGUOUS_NAMES = _combine_words(
    "uid itemid item location loc vid lid pid checkins checkincount timeslot"
)
"""Header names that often have another meaning, and therefore get stricter value checks."""

MONDAY_NUMBERS = {"weekday_monday0": 0, "weekday_monday1": 1, "weekday_sunday1": 2}
"""The roles of numbered weekdays, and the number that denotes Monday in each."""

WEEKDAY_ROLES = (*MONDAY_NUMBERS, "weekday")
DATE_ROLES = ("date", "year_month", "year", "month", "day")
CLOCK_ROLES = ("minute_of_day", "hhmm", "time")
TIME_ROLES = (*DATE_ROLES, *WEEKDAY_ROLES, *CLOCK_ROLES, "minute")
COORDINATE_ROLES = ("lat", "lon", "latlon", "lonlat", "point")

# A column of an earlier tier wins, so an id beside its name or index is not a conflict. Two
# different columns of one tier are ambiguous. A role without names must be set by `columns`.
_ROLE_NAMES: dict[str, NameTiers] = {
    "user": [
        _combine_words("user userid"),
        _combine_words(_USER_WORDS, "- id"),
        {"uid"},
        _combine_words(_USER_WORDS, "idx index"),
        _combine_words(_USER_WORDS, "name"),
    ],
    "poi": [
        {"poi"} | _combine_words(_POI_WORDS + " location loc", "id"),
        _combine_words("item gmap fsq fsqplace", "id"),
        _combine_words(_POI_WORDS),
        _combine_words("location loc item vid lid pid"),
        _combine_words(_ALL_POI_WORDS, "idx index"),
        _combine_words(_ALL_POI_WORDS, "name"),
    ],
    "friend": [_combine_words("friend friends fid friendid friendids")],
    "time": [
        _combine_words("- utc gmt local", _TIME_WORDS)
        | _combine_words(_TIME_WORDS, "utc gmt local ms s")
        | _combine_words("utc gmt at when"),
        {"hour", "hourofday"},
    ],
    "weekday": [_combine_words("weekday dayofweek dow day")],
    **{role: [] for role in MONDAY_NUMBERS},
    "date": [
        _combine_words("- utc local", _EVENT_PREFIXES, "date") | {"dateutc", "reviewdate"},
        {"day"},
    ],
    "year_month": [{"yearmonth"}, {"month"}],
    "year": [_combine_words("checkin visit event", "year"), {"year"}],
    "month": [_combine_words("checkin visit event", "month"), {"month"}],
    "day": [{"dayofmonth"}, _combine_words("checkin visit event", "day"), {"day"}],
    "minute": [{"minute"}],
    "minute_of_day": [{"minuteofday"}],
    "hhmm": [{"hhmm"}],
    "slot": [{"slot", "hourofweek"}, {"timeslot"}],
    "offset": [
        _combine_words("- timezone tz utc", "offset", "- min minutes inminutes hours seconds"),
        {"timezone", "tz"},
    ],
    "lat": [_combine_words(_COORDINATE_PREFIXES, _LAT_WORDS)],
    "lon": [_combine_words(_COORDINATE_PREFIXES, _LON_WORDS)],
    "latlon": [_combine_words(_LAT_WORDS, _LON_WORDS)],
    "lonlat": [
        _combine_words(_LON_WORDS, _LAT_WORDS)
        | _combine_words("geometry geom location", "coordinates")
    ],
    "point": [
        _combine_words("geom geometry wkt wkb point coordinates coords position gps geo location")
    ],
    "category": [
        _combine_words(_CATEGORY_WORDS, "- name"),
        {"categoriesprimary", "primarycategory", "maincategory", "fsqcategorylabels"},
        {"taxonomyprimary"},
        _combine_words(_CATEGORY_WORDS, "id"),
        _combine_words(_CATEGORY_WORDS, "code idcode idx index"),
    ],
    "name": [
        _combine_words(_POI_WORDS, "name") | {"namesprimary"},
        _combine_words("location loc item", "name"),
        _combine_words("venue place business"),
    ],
    "private": [_combine_words("- is", "private")],
    "closed": [_combine_words("- is permanently", "closed"), {"dateclosed"}],
    "open": [{"isopen"}, {"operatingstatus", "businessstatus"}, {"open"}],
    "rating": [{"rating", "stars"}],
    "count": [
        _combine_words("count visits freq frequency numvisits visitcount"),
        {"clicktimes", "numrepeat"},  # RecBole's names.
        {"checkins", "checkincount"},
    ],
    "trajectory": [],
    "radius_km": [{"radiuskm"}],
    "query": [{"query", "queryid"}],
}
ROLES = tuple(_ROLE_NAMES)

_MAX_COLUMNS_OF_EDGE_LIST = 3  # Two ids under arbitrary names, and a row index.


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without punctuation, a bracketed unit or a RecBole type."""
    return re.sub(r"\(.*\)|\[.*\]|:(?:token|float)\w*$|[\W_]", "", name.casefold())


def format_columns_option(**columns: str | None) -> str:
    """Return the command-line and Python forms of the option that sets `columns`, for messages."""
    flags = (
        f"--column {role}={shlex.quote(name) if name else ''}" for role, name in columns.items()
    )
    return f"{' '.join(flags)} (columns={columns!r} in Python)"


@dataclass(frozen=True)
class TableSchema:
    """The roles that the columns of one type of table can have.

    Attributes:
        name: The type of table, as messages and stored settings name it.
        required_roles: The roles that every table of this type has.
        role_names: The header names of each role.
        explicit_columns: The caller's column for a role. None or "" disables the role.
        default_columns: The column of a role in the model's own data or in a public format.
        keeps_extra_columns: Whether the columns without a role are returned to the caller.
        roles_by_name: The inverted index of `role_names`, which is built on construction.
    """

    name: str
    required_roles: tuple[str, ...]
    role_names: Mapping[str, NameTiers]
    explicit_columns: Mapping[str, str | None] = field(default_factory=dict)
    default_columns: Mapping[str, str] = field(default_factory=dict)
    keeps_extra_columns: bool = False
    roles_by_name: dict[str, list[str]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not self.roles_by_name:  # `dataclasses.replace` passes on the existing index.
            for role, tiers in self.role_names.items():
                for name in chain.from_iterable(tiers):
                    self.roles_by_name.setdefault(name, []).append(role)

    def find_candidates(self, names: Sequence[str]) -> dict[str, list[list[int]]]:
        """Return the indices of the `names` that match each role, in tiers, the best first."""
        normalized = list(map(normalize_column_name, names))
        reserved = map(normalize_column_name, filter(None, self.explicit_columns.values()))
        available = set(normalized).difference(reserved)
        candidates: dict[str, list[list[int]]] = {}
        roles = {role for name in available for role in self.roles_by_name.get(name, ())}
        roles.update(self.explicit_columns, self.default_columns)
        for role in filter(roles.__contains__, self.role_names):
            is_explicit = role in self.explicit_columns
            preset = self.explicit_columns[role] if is_explicit else self.default_columns.get(role)
            key = preset and normalize_column_name(preset)
            if preset and key in (normalized if is_explicit else available):
                indices = [i for i, name in enumerate(normalized) if name == key]
                candidates[role] = [[i for i in indices if names[i].strip() == preset] or indices]
            elif preset or not is_explicit:
                for tier in self.role_names[role]:
                    if matched := available & tier:
                        indices = [i for i, name in enumerate(normalized) if name in matched]
                        candidates.setdefault(role, []).append(indices)
        return candidates

    def has_required_columns(self, names: Sequence[str]) -> bool:
        """Return whether `names` has a candidate for each required role."""
        return self.find_candidates(names).keys() >= set(self.required_roles)

    def is_preset(self, role: str, name: str) -> bool:
        """Return whether column `name` has `role` by `explicit_columns` or `default_columns`."""
        preset = self.explicit_columns.get(role, self.default_columns.get(role))
        return normalize_column_name(preset or "") == normalize_column_name(name)

    def is_id_header(self, name: str) -> bool:
        """Return whether `name` unambiguously denotes the first required role."""
        role = self.required_roles[0]
        is_standard = normalize_column_name(name) in _ROLE_NAMES[role][0] | {"uid"}
        return is_standard or (bool(name) and self.is_preset(role, name))

    def is_column_needed(self, name: str, column_count: int) -> bool:
        """Return whether column `name`, one of `column_count`, must be loaded in full."""
        if self.keeps_extra_columns or column_count <= _MAX_COLUMNS_OF_EDGE_LIST:
            return True
        return bool(self.find_candidates([name]))

    def make_missing_column_error(self, origin: str, names: Sequence[str]) -> InputError:
        """Return the error for a table whose column `names` lack a required role."""
        candidates, required = self.find_candidates(names), self.required_roles
        role = next((role for role in required if role not in candidates), required[-1])
        listing = ", ".join(repr(name[:40]) for name in names[:20]) or "none"
        return InputError(
            f"{origin} has no column {self.explicit_columns.get(role) or role!r}. Its columns are "
            f"{listing}. If one of them is the {role}, pass "
            f"{format_columns_option(**{role: 'NAME'})}. If the table has no header, add one "
            f"with {' and '.join(map(repr, required))}."
        )


def _select_role_names(*roles: str) -> dict[str, NameTiers]:
    """Return the standard header names of `roles`, in the order in which roles are assigned."""
    return {role: tiers for role, tiers in _ROLE_NAMES.items() if role in roles}


_VISIT_ROLES = ("user", *TIME_ROLES, "slot", "offset", *COORDINATE_ROLES)
_POI_ID_NAMES = {"poi": [*_ROLE_NAMES["poi"][:-1], {"id"}, _ROLE_NAMES["poi"][-1]]}
_USER_POSITION_NAMES = {
    "lat": [_combine_words("- user", _LAT_WORDS)],
    "lon": [_combine_words("- user", _LON_WORDS)],
}

CHECKINS = TableSchema(
    "check-ins",
    ("user", "poi"),
    _select_role_names(*_VISIT_ROLES, "poi", "category", "name", "rating", "count", "trajectory"),
)
POIS = TableSchema(
    "POIs",
    ("poi",),
    _POI_ID_NAMES
    | _select_role_names(*COORDINATE_ROLES, "category", "name", "private", "closed", "open")
    | {"name": [_ROLE_NAMES["name"][0], {"name"}, *_ROLE_NAMES["name"][1:]]},
)
POI_IDS = TableSchema("POIs", ("poi",), _POI_ID_NAMES)
QUERIES = TableSchema(
    "queries",
    ("user",),
    _select_role_names(*_VISIT_ROLES, "radius_km") | _USER_POSITION_NAMES,
    keeps_extra_columns=True,
)
PAIRS = TableSchema(
    "pairs",
    ("user", "poi"),
    _select_role_names(*_VISIT_ROLES, "poi", "radius_km", "query") | _USER_POSITION_NAMES,
    keeps_extra_columns=True,
)
FRIENDS = TableSchema(
    "friends",
    ("user", "friend"),
    {
        "user": [
            *_ROLE_NAMES["user"],
            _combine_words(_USER_WORDS + " uid id", "- id", "1 a")
            | _combine_words("source src from origin", "- id"),
        ],
        "friend": [
            *_ROLE_NAMES["friend"],
            _combine_words(_USER_WORDS + " uid id", "- id", "2 b")
            | _combine_words("target dst to destination", "- id"),
        ],
    },
)
