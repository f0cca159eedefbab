"""The links from check-ins to candidates, along which `CheckinAttention` sends its messages."""

import numpy as np

from lbsn_pyg.history.context import get_poi_attribute
from lbsn_pyg.ops.compiled import compile_kernel


@compile_kernel
def link_checkins_to_candidates(
    checkins: np.ndarray,
    checkin_ptr: np.ndarray,
    pois: np.ndarray,
    categories: np.ndarray,
    new_categories: np.ndarray,
    scratch: np.ndarray,
) -> tuple:
    """Return the arguments `batch`, `links` and `category_index` of `RankerInput.from_arrays`.

    Args:
        checkins, checkin_ptr: As in `Context`. `checkins` may be empty instead.
        pois: The candidates `[queries, n]`.
        categories, new_categories: As in `History` and `Context`.
        scratch: A zero for each POI, stored or new, and for each category.
    """
    batch, links = np.empty(len(checkins), np.int64), np.empty((len(checkins), 2), np.int32)
    category_index = np.empty(pois.shape, np.int32)
    # These map a POI or a category to the index of its first candidate plus 1.
    num_pois = len(categories) - 1 + len(new_categories)
    by_poi, by_category = scratch[:num_pois], scratch[num_pois:]
    for query in range(len(pois)):
        for i, poi in enumerate(pois[query]):
            category = get_poi_attribute(poi, categories, new_categories)
            if poi >= 0:
                by_poi[poi] = i + 1
            if category >= 0 and by_category[category] == 0:
                by_category[category] = i + 1
            category_index[query, i] = np.int32(by_category[category]) - 1 if category >= 0 else -1
        for i in range(checkin_ptr[query], min(checkin_ptr[query + 1], len(checkins))):
            category = get_poi_attribute(checkins[i].poi, categories, new_categories)
            batch[i], links[i, 0] = query, np.int32(by_poi[checkins[i].poi]) - 1
            links[i, 1] = np.int32(by_category[category]) - 1 if category >= 0 else -1
        for i, poi in enumerate(pois[query]):
            if poi >= 0:
                by_poi[poi] = 0
            if category_index[query, i] >= 0:
                by_category[get_poi_attribute(poi, categories, new_categories)] = 0
    return batch, links, category_index
