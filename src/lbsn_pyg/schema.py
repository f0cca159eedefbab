"""Names of the HINPR graph's node and edge types."""

from typing import Literal, get_args

EdgeType = tuple[str, str, str]

USER = "user"
POI = "poi"
SLOT = "slot"

NUM_SLOTS = 168
"""Hours of the week in local time. Monday 00:00 is slot 0."""

NO_SLOT = -1
"""The slot of a query that has no time."""

FRIEND: EdgeType = (USER, "friend", USER)
VISITS: EdgeType = (USER, "visits", POI)
REV_VISITS: EdgeType = (POI, "rev_visits", USER)
ACTIVE_AT: EdgeType = (USER, "active_at", SLOT)
REV_ACTIVE_AT: EdgeType = (SLOT, "rev_active_at", USER)
BUSY_AT: EdgeType = (POI, "busy_at", SLOT)
REV_BUSY_AT: EdgeType = (SLOT, "rev_busy_at", POI)
TRANSITION: EdgeType = (POI, "transition", POI)
ADJACENT: EdgeType = (SLOT, "adjacent", SLOT)

RelationName = Literal["friend", "visits", "active_at", "busy_at", "transition", "adjacent"]
RELATIONS: tuple[RelationName, ...] = get_args(RelationName)
"""The relations that a graph can have. One between two node types adds a `rev_` edge type."""

CHECKIN_PREFIX = "checkin_"
"""The prefix of the graph-level attributes that list the check-ins. Subgraphs omit them."""

VALIDATION_FRACTION = 1 / 9
"""Fraction of the training rows that is held out for validation, as in an 8:1:1 split."""
