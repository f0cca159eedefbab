"""Run the accuracy experiments of experiments.py, or compare the given models.

    python benchmarks/accuracy.py [NAME ...] [--seeds N] [--validation]
    python benchmarks/accuracy.py --data foursquare-ca --validation --model "geomf l2=30"

NAME is an experiment's name or a prefix, such as `saprec` or `hgcnr`. Tables and charts are written
to build/accuracy. Trials are cached in build/trials until the code or the data changes, so an
interrupted run resumes.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from charts import plot_experiment
from experiments import EXPERIMENTS, METRICS_BY_TASK, Experiment
from reporting import BUILD_DIRECTORY, format_difference, format_metric, write_tables
from trials import compute_mean_metric, compute_metric_values, load_protocol, run_trial

from lbsn_pyg.cli.protocol import parse_model_argument
from lbsn_pyg.evaluation.protocol import ALL
from lbsn_pyg.evaluation.statistics import estimate_over_queries
from lbsn_pyg.plot import save


def build_tables(experiment, dataset):
    """Return one table for `dataset` or, in the next task, one for each query set."""
    protocol = load_protocol(dataset)
    query_sets = protocol.query_sets if protocol.task == "next" else [ALL]
    return [build_table(experiment, dataset, query_set) for query_set in query_sets]


def build_table(experiment, dataset, query_set):
    """Return a row for each model, with a paired 95% interval for its difference in one metric."""
    prefix = "" if query_set == ALL else f"{query_set} "
    primary_metric, num_seeds = experiment.metrics[0], experiment.num_seeds
    reference_values, _ = compute_metric_values(
        dataset, experiment.models[experiment.reference], num_seeds, prefix + primary_metric
    )
    rows = {}
    for label, model in experiment.models.items():
        row = {
            metric: format_metric(compute_mean_metric(dataset, model, num_seeds, prefix + metric))
            for metric in experiment.metrics
        }
        if label != experiment.reference:
            values, user = compute_metric_values(dataset, model, num_seeds, prefix + primary_metric)
            difference = estimate_over_queries(values, user, reference_values)
            row[f"Difference in {primary_metric}"] = format_difference(difference)
        seconds = np.mean([run_trial(dataset, model, seed, "seconds") for seed in range(num_seeds)])
        row["CPU s"] = f"{seconds:.0f}"
        for column, results in experiment.published_results.get(dataset, {}).items():
            row[f"Paper: {column}"] = results.get(label)
        rows[label if isinstance(label, str) else ", ".join(map(str, label))] = row
    column_order = max(rows.values(), key=len)
    table = pd.DataFrame.from_dict(rows, "index").filter(column_order)
    return table.rename_axis(dataset if query_set == ALL else f"{dataset}, {query_set}")


def create_custom_experiment(datasets, model_arguments):
    """Return an experiment that compares the models of `--model` with `popular`."""
    models = {text: parse_model_argument(text) for text in ["popular", *model_arguments]}
    metrics = METRICS_BY_TASK[load_protocol(datasets[0]).task]
    return Experiment("Custom models", tuple(datasets), models, metrics, reference="popular")


def main():
    parser = argparse.ArgumentParser(usage=__doc__, epilog=", ".join(EXPERIMENTS))
    parser.add_argument("names", nargs="*", default=[""], metavar="NAME")
    parser.add_argument("--data", nargs="+", help="names or paths, such as gowalla-nyc:next")
    parser.add_argument("--model", action="append", help="a model to compare; replaces NAME")
    parser.add_argument("--seeds", type=int, help="the number of seeds")
    parser.add_argument("--validation", action="store_true", help="evaluate on validation rows")
    args = parser.parse_args()
    prefixes = tuple(args.names)
    experiments = {name: EXPERIMENTS[name] for name in EXPERIMENTS if name.startswith(prefixes)}
    if args.model:
        experiments = {"custom": create_custom_experiment(args.data or ["nyc"], args.model)}
    if not experiments:
        parser.error(f"No experiment matches {args.names}. Choose from {', '.join(EXPERIMENTS)}.")

    for name, experiment in experiments.items():
        datasets = tuple(args.data or experiment.datasets)
        if args.validation:
            name, datasets = f"{name}-validation", tuple(f"{d}:validation" for d in datasets)
        num_seeds = args.seeds or experiment.num_seeds
        experiment = replace(experiment, datasets=datasets, num_seeds=num_seeds)
        tables = [table for dataset in datasets for table in build_tables(experiment, dataset)]
        write_tables(experiment.title, tables, f"accuracy/{name}.md")
        save(plot_experiment(experiment), BUILD_DIRECTORY / "accuracy" / f"{name}.png")


if __name__ == "__main__":
    main()
