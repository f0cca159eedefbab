"""Locate and split the data sets of the benchmarks."""

import os
from pathlib import Path

from reporting import BUILD_DIRECTORY
from simulated_gowalla import write_simulated_gowalla

from lbsn_pyg.datasets import locate, simulate_city
from lbsn_pyg.io import read, read_split

TEST_FRACTION = 0.1

_SIMULATED_GOWALLA_PREFIX = "continent-"
_RELATIVE_PATHS = {
    "nyc": "lbsn2vec/dataset_connected_NYC.mat",
    "jakarta": "lbsn2vec/dataset_connected_Jakarta.mat",
}


def locate_dataset(name):
    """Return the path of the data set `name` under $LBSN_PYG_DATA, or else download it."""
    directory = os.environ.get("LBSN_PYG_DATA")
    local_path = Path(directory or ".", _RELATIVE_PATHS.get(name, name))
    return local_path if directory and local_path.exists() else locate(name)


def locate_files(name):
    """Return the check-in path and the friendship path, which is None if there is no such file.

    The name `continent-S` denotes simulated data with S times the size of SNAP's Gowalla.
    """
    if name.startswith(_SIMULATED_GOWALLA_PREFIX):
        scale = float(name.removeprefix(_SIMULATED_GOWALLA_PREFIX))
        return write_simulated_gowalla(scale, BUILD_DIRECTORY / name)
    return locate_dataset(name), None


def load_split(name):
    """Return the training and test `LBSN`: the data set's predefined split, or else a 9:1 split."""
    if name == "simulated":
        return simulate_city().split(TEST_FRACTION)
    checkins_path, friends_path = locate_files(name)
    if friends_path is None and (predefined_split := read_split(checkins_path)):
        return predefined_split
    lbsn = read(checkins_path, friends_path)
    return lbsn.split(TEST_FRACTION, "time" if lbsn.is_ordered else "pairs")
