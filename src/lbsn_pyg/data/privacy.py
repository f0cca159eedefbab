"""The rule that decides which POIs may be shown to users who have not visited them."""

import re
import tomllib
import unicodedata
from functools import cache
from importlib.resources import files

import numpy as np
import pandas as pd

from lbsn_pyg.data.checkins import find_visited_pairs
from lbsn_pyg.data.ids import normalize_id

MIN_VISITORS = 3
"""The default number of distinct visitors that makes a POI public."""


def is_home(category: str) -> bool:
    """Return whether `category` is residential according to `residential_categories.toml`.

    Example:
        >>> is_home("Home (private)"), is_home("building=house"), is_home("Furniture / Home Store")
        (True, True, False)
    """
    names, substring_pattern = _load_residential_categories()
    category = _normalize_category(category)
    leaf = re.split("[>=]", category)[-1]
    is_listed = category.removesuffix("s") in names or leaf.removesuffix("s") in names
    return is_listed or substring_pattern.search(category) is not None


def are_homes(table: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows of `table` that have a residential category."""
    if "category" not in table:
        return np.zeros(len(table), bool)
    codes, categories = pd.factorize(table["category"])
    return np.array([*(is_home(normalize_id(name)) for name in categories), False])[codes]


def is_private(pois: pd.DataFrame) -> np.ndarray:
    """Return a mask of the `pois` that have `private=True`, or are homes with no such flag."""
    is_marked_public = has_flag(pois, "private", False)
    return has_flag(pois, "private", True) | (are_homes(pois) & ~is_marked_public)


def has_flag(pois: pd.DataFrame, flag: str, value: bool) -> np.ndarray:
    """Return a mask of the `pois` whose boolean column `flag` equals `value`. Nulls never match."""
    if flag not in pois:
        return np.zeros(len(pois), bool)
    return pois[flag].to_numpy(bool, na_value=not value) == value


def compute_public_mask(
    pois: pd.DataFrame, checkins: pd.DataFrame, min_visitors: int
) -> np.ndarray:
    """Return a mask of the `pois` of an `LBSN` that are public and not closed."""
    privacy = Privacy(pois, find_visited_pairs(checkins)[1])
    return privacy.get_public_mask(min_visitors) & ~privacy.closed


class Privacy:
    """The privacy state of the POIs of one data set.

    Args:
        pois: `LBSN.pois`.
        visited: The POI index of each distinct (user, POI) pair.

    Attributes:
        private, closed: Masks over the POIs. See `is_private`.
        num_visitors: The number of distinct visitors of each POI.
    """

    def __init__(self, pois: pd.DataFrame, visited: np.ndarray) -> None:
        self.private, self.closed = is_private(pois), has_flag(pois, "closed", True)
        self.num_visitors = np.bincount(visited, minlength=len(pois))
        self._is_marked_public = has_flag(pois, "private", False)

    def get_public_mask(self, min_visitors: int) -> np.ndarray:
        """Return a mask of the POIs with `private=False`, or non-private with `min_visitors`."""
        return self._is_marked_public | (~self.private & (self.num_visitors >= min_visitors))


def _normalize_category(category: str) -> str:
    """Fold the case and Unicode form of `category`, and remove spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", category).casefold())


@cache
def _load_residential_categories() -> tuple[set[str], re.Pattern[str]]:
    """Return the normalized names without a plural "s", and a pattern for the substrings."""
    content = (files("lbsn_pyg.data") / "residential_categories.toml").read_text("utf-8")
    sources = tomllib.loads(content).values()
    names, substrings = (
        [_normalize_category(entry) for source in sources for entry in source.get(kind, [])]
        for kind in ("exact", "contains")
    )
    pattern = re.compile("|".join(map(re.escape, substrings)))
    return {name.removesuffix("s") for name in names}, pattern
