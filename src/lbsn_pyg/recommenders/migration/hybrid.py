"""The feature and table names that `hybrid` stored in format version 2, and their current ones."""

import json

import torch
from torch import Tensor

_FEATURES = {
    "pair": {
        "mixture": {
            "prior": "log_prior",
            "visited": "is_visited",
            "unlisted": "is_unseen",
        },
        "habits": {
            "visits": "visit_count",
            "share": "visit_share",
            "first_visit": "first_visit_age",
            "last_visit": "last_visit_age",
            "steps_back": "recency_rank",
        },
        "hours": {
            "poi": "poi_hour_lift",
            "poi_weekday": "poi_weekday_lift",
            "category": "category_slot_lift",
        },
        "popularity": {
            "visits": "visit_count",
            "visitors": "visitor_count",
            "rarity": "inverse_visitor_count",
            "returns": "return_rate",
            "visitor_size": "mean_visitor_degree",
            "first": "first_visit_age",
            "periods": "active_period_count",
            **{
                f"visitors_{span}": f"recent_visitors_{span}"
                for span in ("short", "medium", "long")
            },
            **{f"newcomers_{span}": f"new_visitors_{span}" for span in ("short", "medium", "long")},
        },
        "low_rank": {f"band_{number}": f"projection_{number}" for number in range(1, 5)},
        "transitions": {"is_here": "is_current_poi"},
        "categories": {
            "category_size": "category_global_share",
            "returns": "return_rate",
            "loyalty": "mean_log_visits",
            "follows": "transition_lift",
            "same_as_here": "is_current_category",
        },
        "distances": {
            "located": "has_coordinates",
            "from_here": "current_distance",
            "from_before": "previous_distance",
            "nearest_own": "min_visited_distance",
            "nearest_latest": "min_latest_distance",
            "block_share": "small_cell_share",
            "block_size": "small_cell_global_share",
            "district_share": "large_cell_share",
            "district_size": "large_cell_global_share",
        },
        "ratings": {"poi": "mean_residual", "liked": "like_rate"},
    },
    "query": {
        "habits": {
            "visits": "visit_count",
            "places": "poi_count",
            "explores": "exploration_rate",
            "explores_lately": "recent_exploration_rate",
            "first": "first_checkin_age",
            "last": "last_checkin_age",
            "hours_ago": "elapsed_hours",
            "visits_here": "current_poi_visit_count",
        },
        "hours": {
            "is_told": "has_slot",
            "activity": "slot_activity",
            "sine": "hour_sin",
            "cosine": "hour_cos",
            "weekend": "is_weekend",
        },
        "popularity": {"mainstream": "mean_poi_popularity"},
        "transitions": {"gap": "gap_hours", "short_gap": "gap_decay", "last_gap": "last_gap_hours"},
        "friends": {"friends": "friend_count"},
        "categories": {
            "loyalty_here": "current_mean_log_visits",
            "stays_here": "current_repeat_rate",
        },
        "distances": {"has_here": "has_position", "last_move": "last_transition_distance"},
    },
    "checkin": {
        "habits": {
            "steps_back": "recency_rank",
            "is_the_last": "is_last",
            "is_the_one_before": "is_second_last",
            "hours_ago": "elapsed_hours",
        },
        "hours": {
            "later": "hour_offset",
            "apart": "hour_distance",
            "log_apart": "log_hour_distance",
            "same_weekday": "is_same_weekday",
            "same_kind_of_day": "is_same_day_type",
            "set_out_apart": "departure_hour_distance",
        },
        "transitions": {
            "followed_here": "follows_current_poi",
            "followed_before": "is_two_after_previous_poi",
            "two_after_here": "is_two_after_current_poi",
            "is_here": "is_current_poi",
            "stayed": "is_repeat",
            "gap": "gap_hours",
            "other_gap": "gap_difference",
        },
        "categories": {"followed_this_kind": "follows_current_category"},
        "distances": {"from_here": "current_distance", "set_out_from_here": "origin_distance"},
        "ratings": {"disliked": "is_disliked"},
    },
}
"""By feature level, then by signal. A name that is not listed is unchanged."""

_EVIDENCE = {
    "similar_users": {"peers": "neighbors", "closest peers": "nearest_neighbors"},
    "similar_pois": {
        "one step": "one_hop",
        "two steps": "two_hop",
        "of the latest": "latest_one_hop",
        "most similar": "sharpened",
    },
    "transitions": {
        "outings": "cooccurrence",
        "latest outings": "latest_cooccurrence",
        "this outing": "current_cooccurrence",
        "next": "next_poi",
        "next but one": "next_from_previous_poi",
        "common": "frequent_next_poi",
    },
    "friends": {"friends": "one_hop", "circle": "two_hop", "lately": "recent_visits"},
    "hours": {"busy": "popular_at_hour"},
    "categories": {"own": "top_pois"},
    "distances": {
        "nearest popular": "nearest_popular",
        "block": "small_cell",
        "district": "large_cell",
    },
    "ratings": {"liked": "neighbor_likes"},
}

_TABLES = {
    "cache.similar_pois.similar": "cache.similar_pois.similarity",
    "cache.transitions.next": "cache.transitions.next_poi",
    "cache.transitions.common": "cache.transitions.frequent_next_poi",
    "cache.transitions.outings": "cache.transitions.cooccurrence",
    "cache.low_rank.modes": "cache.low_rank.factors",
}


def migrate_hybrid_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return `state` with current feature and table names. Other models' states are unchanged."""
    if not {"layout", "weighs_returns"} <= state.keys():
        return state
    layout = json.loads(state["layout"].numpy().tobytes())
    layout["features"] = {
        level: [_rename_feature(level, name) for name in names]
        for level, names in layout["features"].items()
    }
    encoded = torch.frombuffer(bytearray(json.dumps(layout).encode()), dtype=torch.uint8)
    return {_rename_table(key): tensor for key, tensor in state.items()} | {"layout": encoded}


def _rename_feature(level: str, full_name: str) -> str:
    """Rename "signal: feature", "share: signal evidence" or "total: signal evidence"."""
    prefix, _, name = full_name.partition(": ")
    if prefix in ("share", "total"):
        signal, _, evidence = name.partition(" ")
        return f"{prefix}: {signal} {_EVIDENCE.get(signal, {}).get(evidence, evidence)}"
    return f"{prefix}: {_FEATURES[level].get(prefix, {}).get(name, name)}"


def _rename_table(key: str) -> str:
    """Rename a dense table, or the `ptr`, `col` or `value` tensor of a sparse one."""
    table, _, part = key.rpartition(".")
    return f"{_TABLES[table]}.{part}" if table in _TABLES else _TABLES.get(key, key)
