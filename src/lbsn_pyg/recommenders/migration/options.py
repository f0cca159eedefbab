"""Model options of earlier format versions."""

from typing import Any

from lbsn_pyg.recommenders.options import get_option_fields
from lbsn_pyg.recommenders.registry import MODELS


def migrate_options(model: str, options: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the current options of `model` that correspond to the stored `options`."""
    if model not in MODELS:
        return options
    current = {field.name for field in get_option_fields(MODELS[model])}
    if version == 1 and "liked_only" in current:  # These models learned from disliked rows too.
        options = {"liked_only": False} | options
    if "uses_context" not in current:  # `habit`, and its subclasses, now always use the context.
        options = {name: value for name, value in options.items() if name != "uses_context"}
    return options
