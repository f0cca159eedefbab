"""The filters of a request, and their conversion to masks and circles."""

import re
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from pandas.api.types import infer_dtype

from lbsn_pyg.data.ids import normalize_id
from lbsn_pyg.errors import InputError, warn
from lbsn_pyg.history import Queries
from lbsn_pyg.io import QueryTable, read_poi_ids
from lbsn_pyg.recommenders.serving.arguments import (
    check_positive_integer,
    is_table,
    reject_file_name,
    to_flat_array,
)
from lbsn_pyg.recommenders.serving.catalog import Catalog, NewPOIs

DEFAULT_RADIUS_KM = 5.0

_MAX_IDS_IN_MESSAGE = 5


@dataclass(frozen=True)
class Filters:
    """The keyword arguments that `recommend`, `rerank` and `similar` share."""

    near: tuple[float, float] | None = None
    radius_km: float | None = None
    category: Any = None
    exclude_category: Any = None
    allow: Any = None
    deny: Any = None
    max_per_category: int | None = None

    def __post_init__(self) -> None:
        if self.max_per_category is not None:
            check_positive_integer(self.max_per_category, "max_per_category")
        radius = self.radius_km
        if radius is not None and not (isinstance(radius, Real) and radius > 0):
            raise InputError(f"`radius_km` must be a number above 0, not {radius!r}.")

    def resolve_circles(
        self,
        query_count: int,
        catalog: Catalog,
        table: QueryTable | None = None,
        use_default_radius: bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's centre `[query_count, 2]` and radius, from `near` or from `table`.

        A query without a centre has NaN coordinates and an infinite radius.
        """
        centers, radii = np.full((query_count, 2), np.nan), np.full(query_count, np.nan)
        if table is not None and table.lat is not None:
            centers[:, 0], centers[:, 1] = table.lat, table.lon
        if table is not None and table.radius_km is not None:
            radii[:] = table.radius_km
        if self.near is not None:
            if not np.isnan(centers).all():
                raise InputError(
                    "`near` cannot be combined with `lat` and `lon` columns in the queries."
                )
            centers[:] = _parse_near(self.near)
        has_center = ~np.isnan(centers[:, 0])
        if not has_center.any():
            if query_count and (self.radius_km is not None or not np.isnan(radii).all()):
                raise InputError(
                    "`radius_km` needs a centre. Pass `near`, or `lat` and `lon` columns."
                )
            return centers, np.full(query_count, np.inf)
        if "lat" not in catalog.columns:
            raise InputError(
                "`near`, `lat` and `lon` need POI coordinates, and the model's data has none."
            )
        if (radii <= 0).any():
            raise InputError(f"`radius_km` must be a number above 0, not {np.nanmin(radii)}.")
        default_radius = self.radius_km or (DEFAULT_RADIUS_KM if use_default_radius else np.inf)
        radii[np.isnan(radii)] = default_radius
        return centers, np.where(has_center, radii, np.inf)


def apply_filters(
    queries: Queries,
    filters: Filters,
    catalog: Catalog,
    new_pois: NewPOIs | None,
    min_visitors: int | None,
) -> Queries:
    """Return `queries` with the masks `allowed` and `public`, in which new POIs come last.

    If `min_visitors` is None, closed and private POIs are not excluded.
    """
    by_category = filters.category, filters.exclude_category, filters.max_per_category
    if "category" not in catalog.columns and any(value is not None for value in by_category):
        raise InputError("A category filter needs categories, and the model's data has none.")
    masks, public = [], None
    if filters.category is not None:
        masks.append(_match_categories(filters.category, "category", catalog, new_pois))
    if (excluded := filters.exclude_category) is not None:
        masks.append(~_match_categories(excluded, "exclude_category", catalog, new_pois))
    if filters.allow is not None:
        masks.append(_match_ids(filters.allow, "allow", catalog, new_pois))
    if filters.deny is not None:
        masks.append(~_match_ids(filters.deny, "deny", catalog, new_pois))
    if min_visitors is not None:
        public, open_mask = catalog.get_public_mask(min_visitors), catalog.open_mask
        if new_pois is not None and len(is_closed := new_pois["closed"]):
            public = None if public is None else np.append(public, np.zeros_like(is_closed))
            if open_mask is not None or is_closed.any():
                open_mask = ~np.append(catalog.privacy.closed, is_closed)
        masks += [] if open_mask is None else [open_mask]
    allowed = np.logical_and.reduce(masks) if len(masks) > 1 else next(iter(masks), None)
    allowed_tensor, public_tensor = (
        None if mask is None else torch.from_numpy(mask).to(queries.user.device)
        for mask in (allowed, public)
    )
    return replace(queries, allowed=allowed_tensor, public=public_tensor)


def find_matching_categories(name: str, categories: list[str]) -> list[str]:
    """Return the categories that equal `name` ignoring case, or else contain all of its words.

    Example:
        >>> find_matching_categories("bar", ["Wine Bar", "Barber"])
        ['Wine Bar']
    """
    name = name.strip().casefold()
    if exact_matches := [category for category in categories if category.casefold() == name]:
        return exact_matches
    words = set(re.findall(r"\w+", name))
    return [
        category
        for category in categories
        if words and words <= set(re.findall(r"\w+", category.casefold()))
    ]


def _parse_near(near: Any) -> np.ndarray:
    try:
        center = np.array(near, float)
    except (TypeError, ValueError, OverflowError):
        center = np.zeros(0)
    if center.shape != (2,) or not (np.abs(center) <= (90, 180)).all():
        raise InputError(f"`near` must be a latitude and a longitude in degrees, not {near!r}.")
    return center


def _match_categories(
    names: Any, parameter: str, catalog: Catalog, new_pois: NewPOIs | None
) -> np.ndarray:
    """Return a mask of the POIs whose category matches any of `names`."""
    new_categories = [] if new_pois is None else new_pois["category"].tolist()
    known = [*catalog.categories, *(name for name in new_categories if isinstance(name, str))]
    selected = set()
    for name in to_flat_array(names, parameter):
        if not (matches := find_matching_categories(normalize_id(name), known)):
            common = ", ".join(map(str, catalog.lbsn.pois["category"].value_counts().index[:8]))
            raise InputError(f"No POI has the category {name!r}. The most common are: {common}.")
        selected.update(matches)
    is_selected = np.array([*(name in selected for name in catalog.categories), False])
    new_mask = np.array([name in selected for name in new_categories], bool)
    return np.append(is_selected[catalog.category_codes], new_mask)


def _match_ids(pois: Any, parameter: str, catalog: Catalog, new_pois: NewPOIs | None) -> np.ndarray:
    """Return a mask of the POIs that `pois` names, and warn of ids that match none."""
    ids = to_flat_array(read_poi_ids(pois) if is_table(pois) else pois, parameter)
    if infer_dtype(ids) == "boolean" and len(ids):
        raise InputError(f"`{parameter}` must hold POI ids, not a mask of booleans.")
    indices, mask = catalog.lbsn.poi_ids.rows(ids), np.zeros(catalog.num_pois, bool)
    mask[indices[indices >= 0]] = True
    unknown = ids[indices < 0]
    new_ids = [] if new_pois is None else list(map(normalize_id, new_pois["poi"]))
    unlisted = unknown[~catalog.is_in_poi_table(unknown)] if len(unknown) else unknown
    if missing := [id for id in dict.fromkeys(map(normalize_id, unlisted)) if id not in new_ids]:
        if len(ids) == 1:
            reject_file_name(missing[0], "POI", f"--{parameter}-file")
        _warn_of_missing_ids(missing, parameter, catalog)
    # A private POI is both a node and, for a user without a stored visit, a new POI.
    unknown_ids, nodes = set(map(normalize_id, unknown)), catalog.lbsn.poi_ids.rows(new_ids)
    new_mask = np.array([id in unknown_ids for id in new_ids], bool) | (mask[nodes] & (nodes >= 0))
    return np.append(mask, new_mask)


def _warn_of_missing_ids(missing: list[str], parameter: str, catalog: Catalog) -> None:
    listed = ", ".join(repr(id[:40]) for id in missing[:_MAX_IDS_IN_MESSAGE])
    if (omitted_count := len(missing) - _MAX_IDS_IN_MESSAGE) > 0:
        listed += f" and {omitted_count:,} more"
    message = f"`{parameter}` names {listed}, but the model has no such POI."
    if find_matching_categories(missing[0], list(catalog.categories)):
        keyword = "category" if parameter == "allow" else "exclude_category"
        message += f" For a category, use `{keyword}` (--{keyword.replace('_', '-')})."
    elif "," in missing[0]:
        message += " Pass several ids as a list."
    warn(message)
