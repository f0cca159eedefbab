"""The metadata needed to reproduce an evaluation: `Report.about`."""

import hashlib
import json
import platform
from collections.abc import Iterator, Sized
from importlib.metadata import version
from typing import Any

import numpy as np

from lbsn_pyg import __version__
from lbsn_pyg.data import LBSN
from lbsn_pyg.data.checkins import compute_instants, get_node_indices
from lbsn_pyg.evaluation.protocol import ALL, Protocol
from lbsn_pyg.tasks import DISLIKED

_MAX_FILTER_VALUES_SHOWN = 5
_LIBRARIES = ("torch", "torch-geometric", "numpy", "pandas")


def collect_provenance(protocol: Protocol, ks: list[int], seeds: list[int]) -> dict[str, Any]:
    """Return the data's counts and fingerprint, the protocol and the versions, as JSON values."""
    holdout = protocol.holdout
    train, test = holdout.train, holdout.test
    skipped = protocol.query_sets[ALL].task.skipped
    return {
        "data": {
            "users": train.num_users,
            "pois": train.num_pois,
            "friendships": len(train.friends),
            "train_checkins": len(train.checkins),
            "test_checkins": len(test.checkins),
            "scored_checkins": len(test.checkins) - sum(skipped.values()),
            "disliked_checkins": skipped.get(DISLIKED, 0),
            "fingerprint": compute_data_fingerprint(*filter(None, (train, holdout.between, test))),
        },
        "reading": {treatment: int(count) for treatment, count in holdout.treatments.items()},
        "protocol": {
            "task": protocol.task,
            "name": _get_protocol_name(protocol),
            "held_out": holdout.description,
            "validation": protocol.validation,
            "published": protocol.published,
            "as_served": protocol.as_served,
            "filters": {name: _format_filter(value) for name, value in protocol.filters.items()},
            "caveats": list(_generate_caveats(protocol)),
            "queries": {name: len(queries.rows) for name, queries in protocol.query_sets.items()},
            "skipped": skipped,
            "k": ks,
            "seeds": seeds,
        },
        "versions": {
            "lbsn-pyg": __version__,
            "python": platform.python_version(),
            **{library: version(library) for library in _LIBRARIES},
        },
    }


def compute_data_fingerprint(*parts: LBSN) -> str:
    """Hash the model-visible content of `parts`, independently of file format and dtypes."""
    digest = hashlib.sha256()
    for lbsn in parts:
        checkins, pois = lbsn.checkins, lbsn.pois
        text_columns = [lbsn.user_ids.values, lbsn.poi_ids.values, pois.get("category", ())]
        digest.update(json.dumps([list(map(str, column)) for column in text_columns]).encode())
        numeric_columns = {  # The keys are hashed too, so renaming one changes every fingerprint.
            "user": get_node_indices(checkins["user"]),
            "poi": get_node_indices(checkins["poi"]),
            "time": compute_instants(checkins).round(3) if "time" in checkins else None,
            "one": get_node_indices(lbsn.friends["user"]),
            "other": get_node_indices(lbsn.friends["friend"]),
            **{name: checkins.get(name) for name in ("slot", "rating", "count")},
            **dict(pois.filter(["lat", "lon", "private", "closed"]).astype(float).items()),
        }
        for name, column in numeric_columns.items():
            if column is not None:
                values = np.nan_to_num(np.array(column, "<f8"), nan=-1e300)
                digest.update(name.encode() + values.tobytes())
    return digest.hexdigest()[:16]


def _get_protocol_name(protocol: Protocol) -> str:
    if protocol.published:
        return "next, as published (STHGCN's queries)"
    return "next, every check-in" if protocol.task == "next" else protocol.task


def _generate_caveats(protocol: Protocol) -> Iterator[str]:
    """Yield a sentence for each property of `protocol` that limits how results can be read."""
    train, test = protocol.train.checkins, protocol.holdout.test.checkins
    if "trajectory" in train and not protocol.published:
        yield (
            "These figures cannot be compared with those of next-POI papers. "
            "For their protocol, pass published=True or --published."
        )
    if protocol.task != "next" or "time" not in train or "time" not in test:
        return
    if late_count := (compute_instants(train) >= compute_instants(test).min()).sum():
        yield (
            f"{late_count:,} training check-ins are no earlier than the first held-out one, "
            "so a model may know what other users did after a query."
        )
    if np.any(protocol.query_sets[ALL].task.has_full_history):
        yield (
            "Training also included later check-ins of the queries' own users. "
            "The history passed with a query has only its user's earlier check-ins."
        )


def _format_filter(value: Any) -> str:
    """Format a filter's `value` on one line. A long collection is replaced by its length."""
    is_collection = isinstance(value, Sized) and not isinstance(value, str)
    if is_collection and len(value) > _MAX_FILTER_VALUES_SHOWN:
        return f"{len(value):,} values"
    return " ".join(str(value).split())
