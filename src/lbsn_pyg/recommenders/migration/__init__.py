"""Everything that model files of an earlier format version need. No other module knows them."""

from typing import Any

from torch import Tensor

from lbsn_pyg.data import LBSN
from lbsn_pyg.recommenders.migration.hybrid import migrate_hybrid_state
from lbsn_pyg.recommenders.migration.options import migrate_options
from lbsn_pyg.recommenders.migration.tables import migrate_tables


def migrate_model(
    info: dict[str, Any], data: dict[str, Tensor], state: dict[str, Tensor]
) -> tuple[dict[str, Any], LBSN, dict[str, Tensor]]:
    """Convert the parts of a version-1 or version-2 file to current options, data and state.

    Args:
        info: The file's JSON.
        data, state: Its tensors named `data.*` and `state.*`, without those prefixes.
    """
    version = info.get("version", 1)
    options = migrate_options(info["model"], info["options"], version)
    return options, migrate_tables(data, info["data"], version), migrate_hybrid_state(state)
