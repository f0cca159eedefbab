"""Time the public operations, and compare lbsn_pyg's components with peer libraries.

    python benchmarks/speed.py [PART ...] [--data NAME ...] [--device cuda]

Tables are printed and saved in build/speed. The data set `continent-S` is simulated, with S times
the size of SNAP's Gowalla. A part whose peer is not installed is skipped with a message.
"""

import argparse
from importlib import import_module

import pandas as pd
import torch
from optional_dependencies import MissingDependencyError
from reporting import write_tables
from timing import run_in_subprocess

PARTS = (
    "loaders",
    "saprec_epoch",
    "bpr_step",
    "hgcnr_step",
    "top_k",
    "time_to_recall",
    "reading",
    "operations",
    "release",
)
"""Modules with `DATASETS` and `run_benchmark(dataset, device)`, which returns a table column."""


def run_part(name, datasets, device):
    """Run the part `name` on each of `datasets` in a new process, and write its table."""
    try:
        part = import_module(name)
    except MissingDependencyError as error:
        print(f"Skipping {name}: {error}\n")
        return
    columns = {
        dataset: run_in_subprocess(part.run_benchmark, dataset, device)
        for dataset in datasets or part.DATASETS
    }
    row_labels = dict.fromkeys(label for column in columns.values() for label in column)
    title = part.__doc__.splitlines()[0].removesuffix(".")
    write_tables(title, [pd.DataFrame(columns, list(row_labels))], f"speed/{name}.md")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--data", nargs="+", help="replaces each part's default data sets")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for name in set(args.parts) - set(PARTS):
        parser.error(f"Unknown PART {name!r}. Choose from {', '.join(PARTS)}.")
    is_cpu = torch.device(args.device).type == "cpu"
    device_name = "the CPU" if is_cpu else torch.cuda.get_device_name(args.device)
    print(f"torch {torch.__version__} on {device_name}, {torch.get_num_threads()} thread(s)\n")
    for name in args.parts or PARTS:
        run_part(name, args.data, args.device)


if __name__ == "__main__":
    main()
