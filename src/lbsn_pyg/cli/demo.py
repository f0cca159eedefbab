"""`lbsn-pyg demo`."""

from typing import TYPE_CHECKING, Any

from lbsn_pyg.cli.options import Seed
from lbsn_pyg.cli.terminal import print_table

if TYPE_CHECKING:
    import pandas as pd

_METRIC_COLUMNS = ["Hit@1", "Hit@10", "MRR@20", "first-visit Hit@10"]


def demo(seed: Seed = 0) -> None:
    """Fit the default model on a simulated city, and print its recommendations and accuracy."""
    from lbsn_pyg.datasets import simulate_city
    from lbsn_pyg.evaluation import evaluate
    from lbsn_pyg.recommenders import fit

    city = simulate_city(300, 1000, 15_000, sequential=0.25, seed=seed)
    print(f"A simulated city, with no real users or POIs: {city}", flush=True)
    model = fit(city, seed=seed)
    user = city.checkins["user"].mode()[0]

    def print_recommendations(title: str, at: str, **options: Any) -> "pd.DataFrame":
        print(f"\nFor user {user} {title}:")
        table = model.recommend(user, at, k=5, explain=True, **options)
        print_table(table[["rank", "name", "score", "reason"]])
        return table

    top = print_recommendations("on Monday at 08:00", "2024-07-08 08:00").iloc[0]
    recent = [{"user": user, "poi": top["poi"], "time": "2024-07-08 08:00"}]
    print_recommendations(f"at 09:00, after {top['name']}", "2024-07-08 09:00", recent=recent)
    print_recommendations("on Friday at 21:00, new POIs only", "2024-07-12 21:00", new_only=True)

    print("\nNext-POI accuracy on the latest 10% of the check-ins, fitted on the rest:", flush=True)
    print_table(evaluate(city, task="next", seeds=[seed]).table[_METRIC_COLUMNS].reset_index())
    print("\nTo use your own table: lbsn-pyg fit checkins.csv --out model.lbsn")
