"""Worker processes yield the same batches as the main process."""

import multiprocessing
import subprocess
import sys

import pytest

WARNING_OPTIONS = [
    "-Wdefault",
    "-Wignore:This process:DeprecationWarning",  # Any `fork` while BLAS threads exist.
    "-Wignore:`torch_geometric.distributed`:DeprecationWarning",  # Any import of PyG 2.7.
]

# The script runs in a new interpreter, so that the warnings of the workers are captured too.
SCRIPT = """
import multiprocessing
import sys

import torch

from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.loader import NodeHopLoader, RandomWalkLoader, UserWalkLoader


def load_two_epochs(loader):
    batches = [batch for _ in range(2) for batch in loader]
    return [[graph.to_dict() for graph in (batch, batch[0])] for batch in batches]


if __name__ == "__main__":
    torch.set_num_threads(1)
    multiprocessing.set_start_method(sys.argv[1])
    multiprocessing.set_forkserver_preload(["torch", "lbsn_pyg.loader"])  # Workers start faster.
    data = simulate_city(60, 150, 1500).to_hetero_data()
    for loader_class, num_subgraphs, batch_size, is_persistent in [
        (RandomWalkLoader, 43, 8, True),
        (NodeHopLoader, 5, 3, False),
        (UserWalkLoader, 5, 3, True),
    ]:
        options = {"num_subgraphs": num_subgraphs, "batch_size": batch_size, "seed": 0}
        expected = load_two_epochs(loader_class(data, **options))
        loader = loader_class(data, num_workers=2, persistent_workers=is_persistent, **options)
        torch.testing.assert_close(load_two_epochs(loader), expected, rtol=0, atol=0)
        print(loader_class.__name__, len(expected))
"""


@pytest.mark.parametrize("start_method", ["forkserver", "fork"])
def test_workers_yield_same_batches_without_warnings(start_method, tmp_path):
    if start_method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"the platform does not support {start_method}")
    script = tmp_path / "train.py"
    script.write_text(SCRIPT)
    command = [sys.executable, *WARNING_OPTIONS, script, start_method]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert not result.stderr
    assert result.stdout == "RandomWalkLoader 12\nNodeHopLoader 4\nUserWalkLoader 4\n"
