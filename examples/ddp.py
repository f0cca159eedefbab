"""Train `LightDGI` with `DistributedDataParallel`, on GPUs (NCCL) or CPUs (Gloo).

    torchrun --nproc-per-node 2 examples/ddp.py weights.pt

For real data, use `HINPR("data", "nyc")[0]` as the graph: one rank downloads and builds it.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.loader import RandomWalkLoader
from lbsn_pyg.nn import LightDGI


class LossModule(torch.nn.Module):
    """Wrapper whose `forward` returns the loss, since DDP only tracks calls to `forward`."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch):
        return self.model.loss(batch)


device = torch.device("cpu")
if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group(dist.get_default_backend_for_device(device))

torch.manual_seed(0)
data = simulate_city().to_hetero_data().to(device)
# The ranks share a seed, but the loader samples different subgraphs on each.
loader = RandomWalkLoader(data, num_roots=16, walk_length=8, num_subgraphs=320, batch_size=16)
model = LightDGI(data.num_nodes_dict).to(device)
ddp_module = DistributedDataParallel(LossModule(model))
optimizer = torch.optim.Adam(model.parameters(), lr=0.001)

for _ in range(3):
    for batch in loader:
        optimizer.zero_grad()
        ddp_module(batch).backward()
        optimizer.step()

if dist.get_rank() == 0:
    positive_logits, negative_logits = model.logits(next(iter(loader)))
    accuracy = torch.cat([positive_logits > 0, negative_logits < 0]).float().mean()
    print(f"{dist.get_world_size()} ranks: discriminator accuracy {accuracy:.1%}")
    torch.save(model.state_dict(), sys.argv[1])
dist.destroy_process_group()
