"""Distributed training and inference with two gloo processes on the loopback interface."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import lbsn_pyg
from lbsn_pyg.datasets.catalog import CATALOG
from lbsn_pyg.recommenders import SAPRec

TEST_DIRECTORY = Path(__file__).parent

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="uses Linux's loopback interface name"
)


def run_torchrun(*arguments):
    launcher_arguments = [
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    process = subprocess.run(
        [sys.executable, "-m", *launcher_arguments, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stderr
    return process


def test_ranks_share_weights_and_data_but_not_batches(server, tmp_path):
    run_torchrun(TEST_DIRECTORY / "worker.py", tmp_path, CATALOG["nyc"][0].url)
    rank0, rank1 = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    for key in ("models", "sparse", "lightning", "edge_count", "state_rank"):
        assert rank0[key] == rank1[key]
    assert {"saprec", "saprec-rank", "hgcnr", "lightgcn"} <= set(rank0["models"])
    example_counts, checksums = zip(rank0["hybrid"], rank1["hybrid"], strict=True)
    assert checksums[0] == checksums[1]
    assert sum(example_counts) == rank0["single_process_hybrid"][0]
    assert min(example_counts) > 0.4 * sum(example_counts)
    assert rank0["weight"] == rank1["weight"] == 4 * (1 + 2) / 2
    assert sorted(rank0["local_users"] + rank1["local_users"]) == list(range(21))
    assert len(rank0["local_users"]) == 11
    assert rank0["matches_single_process"] is rank1["matches_single_process"] is True
    assert "ranks" in rank0["error_message"]
    assert len(server.requests) == len(rank0["build_calls"] + rank1["build_calls"]) == 1
    for key in ("batches", "lightning_batches"):
        batches = [tuple(batch) for batch in rank0[key] + rank1[key]]
        assert len(set(batches)) == len(batches) >= 8


def replay_training(lbsn, ranks, monkeypatch):
    """Train in one process on the mean loss of the batches of `ranks`. Return the POI vectors."""
    shard_model, batches_by_rank = SAPRec(num_subgraphs=32, batch_size=16), []
    for rank in (1, 0):
        torch.manual_seed(rank)
        objective = shard_model.create_objective(lbsn, "cpu")
        with monkeypatch.context() as patch:
            patch.setattr(torch.distributed, "is_initialized", lambda: True)
            patch.setattr(torch.distributed, "get_world_size", lambda: 2)
            patch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
            objective(next(iter(objective.batches())))  # The first pass of `wrap_module`.
            size = objective.data.num_nodes
            batches = [
                (batch, torch.randint(size, (batch.num_nodes,))) for batch in objective.batches()
            ]
        if rank in ranks:
            batches_by_rank.append(batches)
    optimizer = torch.optim.Adam(objective.parameters())
    for step in zip(*batches_by_rank, strict=True):
        optimizer.zero_grad()
        torch.stack([objective.model.loss(*arguments) for arguments in step]).mean().backward()
        optimizer.step()
    return objective.export()["poi"].detach()


def test_fit_command_trains_on_both_ranks_and_writes_once(city, tmp_path, monkeypatch):
    city.checkins.to_csv(tmp_path / "checkins.csv", index=False)
    options = ["--model=saprec", "--option=epochs=1", "--option=num_subgraphs=64"]
    command = ["fit", tmp_path / "checkins.csv", *options, "--out", tmp_path / "model"]
    assert run_torchrun("-m", "lbsn_pyg", *command).stderr.count("Fitted saprec") == 1
    model = lbsn_pyg.load(tmp_path / "model", "cpu")
    expected, single_rank, untrained = (
        replay_training(model.lbsn, ranks, monkeypatch) for ranks in ([0, 1], [0], [])
    )
    torch.testing.assert_close(model.state["poi"], expected, atol=1e-4, rtol=0)
    assert min((expected - other).abs().max() for other in (single_rank, untrained)) > 1e-2


def test_recommend_command_prints_all_rows_once(city, tmp_path):
    model = lbsn_pyg.fit(city, "popular", device="cpu")
    model.save(tmp_path / "model")
    (tmp_path / "q.csv").write_text("user\n1\n2\n3\n")
    command = ["recommend", tmp_path / "model", "--queries", tmp_path / "q.csv", "--new-only"]
    rows = run_torchrun("-m", "lbsn_pyg", *command).stdout.splitlines()[1:]
    expected = model.recommend([1, 2, 3], new_only=True)["poi"].tolist()
    assert [int(row.split(",")[3]) for row in rows] == expected


def test_ddp_example_trains_the_discriminator(tmp_path):
    stdout = run_torchrun(
        TEST_DIRECTORY.parents[1] / "examples" / "ddp.py", tmp_path / "weights.pt"
    ).stdout
    (accuracy,) = re.findall(r"2 ranks: discriminator accuracy ([\d.]+)", stdout)
    assert float(accuracy) > 75
    assert "embedding.weight" in torch.load(tmp_path / "weights.pt")


def test_distributed_fit_without_torchrun_equals_a_single_process_fit(city):
    fits = [lbsn_pyg.fit(city, "bpr", device="cpu", epochs=1, distributed=d) for d in (True, False)]
    torch.testing.assert_close(fits[0].state, fits[1].state)
