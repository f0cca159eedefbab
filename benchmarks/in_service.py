"""Measure accuracy under production conditions: privacy filters, new POIs, updates and spam.

    python benchmarks/in_service.py [STUDY ...] [--model habit] [--data NAME ...] [--validation]

Tables are written to build/accuracy. Fitted `hybrid` models are cached and shared with accuracy.py.
"""

import argparse
import time
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from reporting import format_difference, format_metric, write_tables
from trials import evaluate_model, fit_model, load_protocol

from lbsn_pyg import LBSN
from lbsn_pyg.cli.protocol import parse_model_argument
from lbsn_pyg.evaluation.protocol import ALL, FIRST_VISIT
from lbsn_pyg.evaluation.ranking import rank_queries
from lbsn_pyg.evaluation.statistics import estimate_over_queries

NUM_UPDATES = 100
NUM_BOT_CHECKINS, NUM_BOT_POIS = 50_000, 3
BOT_USER_ID, UNKNOWN_USER_ID = -1, -2
NUM_RERATED_POIS = 10
METRICS_BY_TASK = {
    "visit": [(ALL, "Hit@10"), (FIRST_VISIT, "Hit@10")],
    "next": [(ALL, "Hit@1"), (ALL, "Hit@10")],
    "discover": [(ALL, "Recall@20")],
}


def compare_results(protocol, results):
    """Return a table row for each `evaluate_model` result, with its difference from the first."""
    (reference_label, reference), *other_results = results.items()
    rows = {label: {} for label in results}
    for query_set, metric in METRICS_BY_TASK[protocol.task]:
        key, user = f"{query_set} {metric}", protocol.query_sets[query_set].user
        column = key.removeprefix(f"{ALL} ")
        rows[reference_label][column] = format_metric(reference[key].mean())
        for label, result in other_results:
            difference = estimate_over_queries(result[key][None], user, reference[key][None])
            mean = format_metric(result[key].mean())
            rows[label][column] = f"{mean} ({format_difference(difference)})"
    return rows


def compare_models(protocol, models):
    """Evaluate the fitted `models`, and return the rows of `compare_results`."""
    results = {label: evaluate_model(model, protocol) for label, model in models.items()}
    return compare_results(protocol, results)


def replace_checkins(lbsn, checkins):
    """Return a copy of `lbsn` whose check-in table is `checkins`."""
    return LBSN(checkins, lbsn.friends, lbsn.poi_table, lbsn.tz)


def count_rows_per_poi(lbsn, rows):
    """Return the number of `rows` at each POI of `lbsn`, by POI index."""
    return np.bincount(lbsn.poi_ids.rows(rows["poi"]), minlength=lbsn.num_pois)


def measure_privacy_cost(protocol, model):
    """Compare ranking all POIs with ranking only those that `recommend` may return."""
    model, _ = fit_model(protocol.train, model)
    results = {
        "all POIs": evaluate_model(model, protocol),
        "as served": evaluate_model(model, replace(protocol, as_served=True)),
    }
    return compare_results(protocol, results)


def measure_cold_start_pois(protocol, model):
    """Evaluate before and after the POIs that occur only in the test rows are added as public."""
    train, first_visit_task = protocol.train, protocol.query_sets[FIRST_VISIT].task
    test_pois = protocol.holdout.test.pois
    new_pois = test_pois[train.poi_ids.rows(test_pois["poi"]) < 0]
    task = first_visit_task.select(first_visit_task.labels[1].numpy() >= train.num_pois)
    model, _ = fit_model(train, model)
    models = {"unknown": model, "marked public": copy(model)}
    models["marked public"].update(pois=new_pois.assign(private=False))

    def compute_hit_rate(label, k, **filters):
        top_pois = rank_queries(models[label], train, task, k, **filters)
        return format_metric((top_pois == task.labels[1, :, None]).any(dim=1).double().mean())

    rows = compare_models(protocol, models)
    for label, row in rows.items():
        row[f"Hit@20 of {len(task):,} first visits to new POIs"] = compute_hit_rate(label, 20)
    random_hit_rate = format_metric(min(1, 10 / len(new_pois)))
    column = f"Hit@10 among {len(new_pois):,} new POIs (random: {random_hit_rate})"
    rows["marked public"][column] = compute_hit_rate("marked public", 10, allow=new_pois["poi"])
    return rows


def measure_incremental_updates(protocol, model):
    """Compare a full fit with a fit on the first half of the rows that is updated with the rest."""
    train = protocol.train
    relative_position = np.arange(len(train.checkins)) / len(train.checkins)
    batch_index = np.floor((2 * relative_position - 1) * NUM_UPDATES)  # Negative in the first half.
    stale_model, _ = fit_model(train.select(batch_index < 0), model)
    updated_model, update_seconds = copy(stale_model), 0.0
    for index in range(NUM_UPDATES):
        batch, start = train.select(batch_index == index), time.process_time()
        updated_model.update(batch)
        update_seconds += time.process_time() - start
    updated_label = f"{NUM_UPDATES} updates"
    models = {
        "full fit": fit_model(train, model)[0],
        "one update": copy(stale_model).update(train.select(batch_index >= 0)),
        updated_label: updated_model,
        "no update": stale_model,
    }
    rows = compare_models(protocol, models)
    rows[updated_label]["CPU s per update"] = f"{update_seconds / NUM_UPDATES:.2f}"
    return rows


def measure_bot_influence(protocol, model):
    """Compare fits with and without an account that has many check-ins at rarely visited POIs."""
    train, rng = protocol.train, np.random.default_rng(0)
    visitor_counts = count_rows_per_poi(train, train.checkins.drop_duplicates(["user", "poi"]))
    poi_index = rng.choice(np.flatnonzero(visitor_counts == 3), NUM_BOT_POIS, replace=False)
    bot_pois = train.poi_ids.values[poi_index]
    bot_checkins = (
        train.checkins.filter(["time", "offset", "slot", "count"])
        .sample(NUM_BOT_CHECKINS, replace=True, random_state=0)
        .assign(user=BOT_USER_ID, poi=rng.choice(bot_pois, NUM_BOT_CHECKINS))
    )
    checkins = pd.concat([train.checkins, bot_checkins]).sort_index(kind="stable")
    models = {
        "no bot": fit_model(train, model)[0],
        "bot": fit_model(replace_checkins(train, checkins), model)[0],
    }
    rows = compare_models(protocol, models)
    for label, fitted_model in models.items():
        table = fitted_model.recommend(UNKNOWN_USER_ID, k=100)
        ranks = ", ".join(map(str, table.loc[table["poi"].isin(bot_pois), "rank"]))
        rows[label]["Ranks of the bot's POIs in an unknown user's top 100"] = ranks or "none"
    return rows


def measure_rating_influence(protocol, model):
    """Compare fits in which the most visited POIs have only the highest or the lowest rating."""
    train, test = protocol.train, protocol.holdout.test
    poi_index = count_rows_per_poi(train, train.checkins).argsort()[-NUM_RERATED_POIS:]
    rerated_pois, rating = train.poi_ids.values[poi_index], train.checkins["rating"]
    other_test_rows = test.select(~test.checkins["poi"].isin(rerated_pois).to_numpy())
    protocol = replace(protocol, holdout=replace(protocol.holdout, test=other_test_rows))

    models, is_rerated = {}, train.checkins["poi"].isin(rerated_pois)
    for label, value in {"highest": rating.max(), "lowest": min(rating.min(), 1)}.items():
        checkins = train.checkins.assign(rating=rating.mask(is_rerated, value))
        models[label], _ = fit_model(replace_checkins(train, checkins), model)
    rows = compare_models(protocol, models)
    for label, fitted_model in models.items():
        for new_only in (False, True):
            pois = fitted_model.recommend(train.user_ids.values, new_only=new_only)["poi"]
            fraction = pois.isin(rerated_pois).mean()
            rows[label][f"Fraction of list entries, {new_only=}"] = f"{fraction:.1%}"
    return rows


class Study(NamedTuple):
    """A function from a protocol and an unfitted model to table rows, with its default data."""

    title: str
    measure: Callable
    datasets: tuple[str, ...]


STUDIES = {
    "privacy": Study(
        "Cost of the privacy rule",
        measure_privacy_cost,
        ("getnext-nyc:published", "nyc", "gowalla-nyc", "foursquare-ca", "gowalla-5628"),
    ),
    "catalogue": Study(
        "Cold-start POIs", measure_cold_start_pois, ("gowalla-nyc:next", "gowalla-8685:next")
    ),
    "updates": Study(
        "Incremental updates", measure_incremental_updates, ("nyc", "gowalla-nyc:next")
    ),
    "bot": Study("Influence of one bot account", measure_bot_influence, ("nyc",)),
    "hated": Study("Influence of low ratings", measure_rating_influence, ("simulated",)),
}


def main():
    parser = argparse.ArgumentParser(usage=__doc__, epilog=", ".join(STUDIES))
    parser.add_argument("studies", nargs="*", default=list(STUDIES), metavar="STUDY")
    parser.add_argument("--model", default="hybrid", help="a name, optionally followed by options")
    parser.add_argument("--data", nargs="+", help="names or paths, such as gowalla-nyc:next")
    parser.add_argument("--validation", action="store_true", help="evaluate on validation rows")
    args = parser.parse_args()
    for name in set(args.studies) - set(STUDIES):
        parser.error(f"Unknown STUDY {name!r}. Choose from {', '.join(STUDIES)}.")
    model = parse_model_argument(args.model)

    for name in args.studies:
        study, tables = STUDIES[name], []
        for dataset in args.data or study.datasets:
            dataset += ":validation" if args.validation else ""
            rows = study.measure(load_protocol(dataset), model)
            tables.append(pd.DataFrame.from_dict(rows, "index").rename_axis(dataset))
        file_name = f"{name}-{model.name}{'-validation' if args.validation else ''}.md"
        write_tables(f"{study.title}: {model.name}", tables, f"accuracy/{file_name}")


if __name__ == "__main__":
    main()
