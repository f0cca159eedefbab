"""The immutable state of a fitted model."""

from dataclasses import dataclass

from lbsn_pyg.recommenders.scorer import Scorer
from lbsn_pyg.recommenders.serving.catalog import Catalog
from lbsn_pyg.recommenders.serving.clock import Clock
from lbsn_pyg.recommenders.serving.fallback import Fallback


@dataclass(frozen=True)
class FittedState:
    """One version of a fitted model. A request reads nothing else.

    Attributes:
        scorer: A private instance of the model's class, which holds the options, the data and
            the learned tensors. It is not modified after the state is published.
        catalog: The index of the POIs and their visitors.
        clock: The index of the check-ins' times and time zones.
        fallback: The scorer for users of whom `scorer` has no check-in.
    """

    scorer: Scorer
    catalog: Catalog
    clock: Clock
    fallback: Fallback
