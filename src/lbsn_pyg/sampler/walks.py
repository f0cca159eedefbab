"""Uniform random walks, and the sampler that collects their nodes."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from lbsn_pyg.ops.bounds import validate_indices
from lbsn_pyg.sampler.neighbors import Neighbors


@dataclass(frozen=True)
class RandomWalkSampler:
    """Samples the nodes of `num_roots` random walks from uniformly drawn roots.

    Args:
        graph: The graph to traverse.
        num_roots: The number of walks per subgraph.
        walk_length: The number of steps per walk.
        roots: The nodes at which a walk may start. The default is all nodes.

    Shapes:
        - **input:** the number of subgraphs, and a generator
        - **output:** subgraph indices `[num_pairs]` and node indices `[num_pairs]`

    Example:
        >>> graph = Neighbors(torch.tensor([[0, 1], [1, 2]]), 3)
        >>> RandomWalkSampler(graph, 1, 2, torch.tensor([0]))(1, torch.Generator())
        (tensor([0, 0, 0]), tensor([0, 1, 2]))
    """

    graph: Neighbors
    num_roots: int
    walk_length: int
    roots: Tensor | None = None

    def __post_init__(self) -> None:
        self.graph.validate_roots(self.roots)

    def __call__(self, num_subgraphs: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Sample (subgraph, node) pairs, which may contain duplicates."""
        roots = self.graph.sample_nodes(num_subgraphs * self.num_roots, generator, self.roots)
        walks = random_walk(self.graph, roots, self.walk_length, generator)
        return flatten_walks(walks, num_subgraphs)


def random_walk(graph: Neighbors, start: Tensor, length: int, generator: torch.Generator) -> Tensor:
    """Sample a uniform random walk from each `start` node, as `[len(start), length + 1]`.

    It uses torch-cluster's kernel if that supports the device, and returns the same walks without.

    Args:
        graph: The graph to traverse.
        start: The first node of each walk.
        length: The number of steps per walk.
        generator: The random number generator, on the graph's device.

    Example:
        >>> graph = Neighbors(torch.tensor([[0, 1], [1, 2]]), 3)
        >>> random_walk(graph, torch.tensor([0]), 3, torch.Generator())
        tensor([[0, 1, 2, 2]])
    """
    validate_indices("start", start, graph.num_nodes)  # torch-cluster does not check bounds.
    # The kernel draws random numbers in the default dtype, and fails unless that is float32.
    is_float32 = torch.get_default_dtype() == torch.float32
    uses_kernel = len(start) > 0 and is_float32 and has_torch_cluster_kernel(graph.device)
    steps = [start.long()]
    with _swap_global_rng_state(generator) if uses_kernel else nullcontext():
        for _ in range(length):  # Advancing all walks together overlaps their cache misses.
            node = steps[-1].contiguous()
            if uses_kernel:
                steps.append(_sample_step_with_kernel(graph.rowptr, graph.col, node))
            else:
                steps.append(_sample_step(graph, node, generator))
    return torch.stack(steps, dim=1)


def flatten_walks(walks: Tensor, num_subgraphs: int) -> tuple[Tensor, Tensor]:
    """Return the (subgraph, node) pairs of `walks`, whose rows are split evenly among subgraphs."""
    subgraph = torch.arange(num_subgraphs, device=walks.device)
    return subgraph.repeat_interleave(walks.numel() // num_subgraphs), walks.flatten()


@cache
def has_torch_cluster_kernel(device: torch.device) -> bool:
    """Return whether torch-cluster's random walk kernel runs on `device`.

    The package may be missing, be an empty stub, or be built for another torch or CUDA version.
    """
    if device.type not in ("cpu", "cuda"):
        return False
    try:
        import torch_cluster  # noqa: F401  The import registers the kernel.

        rowptr = torch.arange(2, device=device)
        with _swap_global_rng_state(torch.Generator(device)):
            _sample_step_with_kernel(rowptr, rowptr[:1], rowptr[:1])
    except (ImportError, OSError, RuntimeError, AttributeError):
        return False
    return True


def _sample_step(graph: Neighbors, node: Tensor, generator: torch.Generator) -> Tensor:
    uniform = torch.rand(len(node), generator=generator, device=graph.device, dtype=torch.float32)
    offset = (uniform * graph.degree.index_select(0, node)).long()
    return graph.col.index_select(0, graph.rowptr.index_select(0, node) + offset)


def _sample_step_with_kernel(rowptr: Tensor, col: Tensor, node: Tensor) -> Tensor:
    return torch.ops.torch_cluster.random_walk(rowptr, col, node, 1, 1.0, 1.0)[0][:, 1]


@contextmanager
def _swap_global_rng_state(generator: torch.Generator) -> Iterator[None]:
    """Temporarily give the state of `generator` to the global generator, which the kernel uses."""
    global_generator = torch.default_generator
    if generator.device.type == "cuda":
        index = generator.device.index
        index = torch.cuda.current_device() if index is None else index
        global_generator = torch.cuda.default_generators[index]
    saved_state = global_generator.get_state()
    global_generator.set_state(generator.get_state())
    try:
        yield
        generator.set_state(global_generator.get_state())
    finally:
        global_generator.set_state(saved_state)
