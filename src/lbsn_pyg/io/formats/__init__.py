"""The public data formats, and their detection. docs/data.md credits their authors."""

import re
from pathlib import Path
from typing import Any

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.header import match_layout
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.formats import adapters
from lbsn_pyg.io.formats.base import Format

# Regexes for the cells of files without a header.
_ID, _INTEGER, _TEXT = r"\S+", r"[+-]?\d+(?:\.0)?", ".*"
_COORDINATES = dict.fromkeys(("lat", "lon"), r"[+-]?\d{1,3}[.,]\d+(?:[eE][+-]?\d+)?")
_ISO_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)"
_CTIME = r"\w{3}\s\w{3}\s+\d\d?\s\d\d:\d\d:\d\d\s[+-]\d{4}\s\d{4}"
_LIU_LAYOUT = {"user": _INTEGER, "poi": _INTEGER, "count": _INTEGER}


def _is_liu_file(file: InputFile) -> bool:
    # The third integer could also be a rating or a slot, so the file name must match too.
    has_split_name = re.search(r"_(train|tune|test)\.txt", file.path.name, re.IGNORECASE)
    return bool(has_split_name and file.file_type == "text" and match_layout(file, [_LIU_LAYOUT]))


def _is_lightgcn_file(file: InputFile) -> bool:
    # Lines of equal length more likely form a table without a header.
    return len({len(ids) for ids in adapters.sample_adjacency_lists(file)}) > 1


_FORMATS_BY_PRIORITY = [
    Format(
        "lbsn2vec",
        {"checkins": "dataset_connected_*.mat"},
        lambda file: file.file_type == "matlab",
        load=adapters.load_lbsn2vec,
    ),
    Format(
        "snap",
        {
            "checkins": "*_totalcheckins.txt* gowalla_events.csv*",
            "friends": "*_edges.txt* gowalla_users*",
            "pois": "gowalla_venues.csv*",
        },
        layout={"user": _ID, "utc_time": _ISO_TIME, **_COORDINATES, "location": _ID},
        poi_layout={"location": _INTEGER, "name": _TEXT, **_COORDINATES},
        repair=adapters.repair_snap,
        has_placeholder_coordinates=True,
    ),
    Format(
        "tsmc2014",
        {"checkins": "dataset_tsmc2014_nyc.* dataset_tsmc2014_tky.*"},
        "^userId,venueId,venueCategoryId,venueCategory,",
        layout={"user": _ID, "venue_id": _ID, "category_id": _ID, "category": _TEXT, **_COORDINATES}
        | {"timezone_offset": _INTEGER, "utc_time": _CTIME},
    ),
    Format(
        "foursquare-global",
        {
            "checkins": "dataset_tist2015_checkins* dataset_www_checkins* *global-checkins*",
            "friends": "dataset_www_friendship_old*",  # The `new` file would leak.
            "pois": "dataset_tist2015_pois* raw_pois* *global-pois*",
        },
        layout={"user": _ID, "venue_id": _ID, "utc_time": _CTIME, "timezone_offset": _INTEGER},
        poi_layout={"venue_id": _ID, **_COORDINATES, "category": _TEXT, "country": "[A-Z]{2}"},
        repair=adapters.repair_foursquare,
        max_corrupt_times=2,
    ),
    Format(
        "massive-steps",
        {
            "checkins": "*_checkins_train.csv*",
            "validation": "*_checkins_validation.csv*",
            "test": "*_checkins_test.csv*",
        },
        "^trail_id,user_id,venue_id,",
        columns={"trajectory": "trail_id", "name": "name"},
        is_utc=True,
    ),
    Format(
        "getnext",
        {
            "checkins": "*_train.csv*",
            "validation": "*_val.csv* *_valid.csv* *_validation.csv*",
            "test": "*_test.csv*",
        },
        "^user_id,POI_id,POI_cat",
        columns={"trajectory": "trajectory_id"},
    ),
    Format(
        "yelp",
        {"checkins": "*review.json*", "friends": "*user.json*", "pois": "*business.json*"},
        '^(?=.*"review_id")(?=.*"business_id")(?=.*"stars")',
        is_utc=True,
    ),
    Format(
        "liu",
        {
            "checkins": "*_train.txt* train.txt*",
            "validation": "*tune.txt*",
            "test": "*_test.txt* test.txt*",
            "friends": "*social*relations.txt*",
            "pois": "*poi*coos.txt* *poi*categories.txt*",
        },
        _is_liu_file,
        layout=_LIU_LAYOUT,
        poi_layout={"poi": _INTEGER, **_COORDINATES},
        load=adapters.load_liu_categories,
        repair=adapters.repair_liu,
    ),
    Format(
        "lightgcn",
        {"checkins": "train.txt*", "test": "test.txt*"},
        _is_lightgcn_file,
        load=adapters.load_lightgcn,
    ),
    Format(
        "recbole",
        {"checkins": "*.inter", "friends": "*.net", "pois": "*.item"},
        r"_id:token\b",
        columns={"poi": "item_id"},
    ),
    Format(
        "libcity",
        {"checkins": "*.dyna", "friends": "*.rel", "pois": "*.geo"},
        "^dyna_id,",
        columns={"user": "entity_id", "poi": "geo_id", "lonlat": "coordinates"},
        repair=adapters.repair_libcity,
        has_false_utc_suffix=adapters.is_libcity_local_time,
        has_placeholder_coordinates=True,  # Its Gowalla and Brightkite keep SNAP's.
    ),
    Format(
        "table",
        {
            "checkins": "checkins.* check-ins.* check_ins.* visits.*",
            "friends": "friends.* friendships.*",
            "pois": "pois.* venues.* places.*",
        },
    ),
]
FORMATS = {format.name: format for format in _FORMATS_BY_PRIORITY}
"""The formats, by the name that the `format` option takes."""

POI_LAYOUTS = [format.poi_layout for format in _FORMATS_BY_PRIORITY if format.poi_layout]


def detect_format(source: Any, name: str | None) -> Format:
    """Return the format `name`, or else the format of `source`, a check-in file or a directory."""
    if name is not None:
        if str(name).lower() not in FORMATS:
            raise InputError(f"Unknown format {name!r}. Choose from {', '.join(FORMATS)}.")
        return FORMATS[name.lower()]
    if isinstance(source, InputFile):
        is_directory = source.path.is_dir()
        for format in _FORMATS_BY_PRIORITY:
            if (
                _matches_directory(format, source.path)
                if is_directory
                else format.matches_file(source)
            ):
                return format
    return FORMATS["table"]


def _matches_directory(format: Format, directory: Path) -> bool:
    """Return whether `directory` has the check-in file of `format`."""
    if not (paths := format.find_files(directory, "checkins")):
        return False
    file = InputFile(paths[0])
    if file.path.name.lower().startswith("train.txt"):  # Both CAPRI and LightGCN use this name.
        if format.name == "lightgcn":
            return bool(adapters.sample_adjacency_lists(file))
        return bool(format.find_files(directory, "pois"))
    # A user's own files may have these names, and their times must not be read as UTC.
    return format.name != "massive-steps" or format.matches_file(file)
