"""Cost of `hybrid` at a git revision → in the working tree, with the speedup.

    python benchmarks/release.py [--revision REVISION] [--data NAME ...] [--device cuda]

The default revision is the last release. Each version runs release_worker.py in its own processes.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from data_sources import locate_files
from reporting import BUILD_DIRECTORY, format_comparison, format_duration, format_size, write_tables
from timing import run_in_subprocess

DATASETS = ("getnext-nyc", "jakarta", "continent-1")
LAST_RELEASE = "cabbccf"  # Version 0.2.0.

_REPOSITORY = Path(__file__).resolve().parents[1]


def run_git(*arguments):
    """Return the standard output of a git command, or exit if it fails."""
    process = subprocess.run(["git", *arguments], cwd=_REPOSITORY, stdout=subprocess.PIPE)
    if process.returncode:
        sys.exit(f"`git {' '.join(arguments)}` failed with exit status {process.returncode}.")
    return process.stdout


def extract_sources(revision):
    """Return the `src` directory of `revision`. It is cached, together with its Numba kernels."""
    commit = run_git("rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
    source_directory = BUILD_DIRECTORY / "revisions" / commit
    if not source_directory.exists():
        source_directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=source_directory.parent) as temporary_directory:
            with tarfile.open(fileobj=io.BytesIO(run_git("archive", commit, "src"))) as archive:
                archive.extractall(temporary_directory, filter="data")
            Path(temporary_directory, "src").rename(source_directory)
    return source_directory


def measure_version(source_directory, paths, device):
    """Return the measurements of the package in `source_directory`, by unit and then by label."""
    python_path = os.pathsep.join(filter(None, [str(source_directory), os.getenv("PYTHONPATH")]))
    worker_path = Path(__file__).with_name("release_worker.py")
    measurements = {"seconds": {}, "bytes": {}}
    with TemporaryDirectory() as directory:
        for stage in ("fit", "update"):
            output = subprocess.check_output(
                [sys.executable, worker_path, stage, directory, device, *filter(None, paths)],
                env=os.environ | {"PYTHONPATH": python_path},
            )
            for unit, values in json.loads(output).items():
                measurements[unit] |= values
    return measurements


def run_benchmark(dataset, device, revision=LAST_RELEASE):
    """Return each measurement that both `revision` and the working tree support."""
    source_directories = extract_sources(revision), _REPOSITORY / "src"
    paths = run_in_subprocess(locate_files, dataset)
    old, new = (measure_version(directory, paths, device) for directory in source_directories)
    times = {
        label: f"{format_duration(seconds)} → {format_comparison(seconds, new['seconds'][label])}"
        for label, seconds in old["seconds"].items()
    }
    sizes = {
        label: f"{format_size(num_bytes)} → {format_size(new['bytes'][label])}"
        for label, num_bytes in old["bytes"].items()
    }
    return times | sizes


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--revision", default=LAST_RELEASE, help="a commit, tag or branch")
    parser.add_argument("--data", nargs="+", default=DATASETS)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    columns = {name: run_benchmark(name, args.device, args.revision) for name in args.data}
    title = f"hybrid: {args.revision} → working tree"
    write_tables(title, [pd.DataFrame(columns)], "speed/release.md")


if __name__ == "__main__":
    main()
