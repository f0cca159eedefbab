"""Splitting a batch of queries into chunks, and processing them on several threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from lbsn_pyg.history import History, Queries
from lbsn_pyg.history.context import WINDOW

_ROWS_PER_CHUNK = 60_000
"""Candidates plus check-ins. It amortizes Python's overhead, yet the features fit a CPU cache."""

_MAX_THREADS = 4
"""Each thread may also use torch's intra-op threads, so more would oversubscribe the CPU."""


def split_into_chunks(history: History, queries: Queries, num_candidates: int) -> Sequence[Tensor]:
    """Return the query indices in chunks of similar history length, which minimizes padding."""
    ptr, user = history.timeline_ptr, queries.user.numpy()
    start, end = queries.recent_range.numpy().T
    length = ptr[user + 1] - ptr[user] + end - start
    order = length.argsort(kind="stable")
    chunk = (length[order].clip(max=WINDOW) + num_candidates).cumsum() // _ROWS_PER_CHUNK
    return torch.from_numpy(order).tensor_split((np.diff(chunk).nonzero()[0] + 1).tolist())


def map_in_threads[T](function: Callable[[Tensor], T], chunks: Sequence[Tensor]) -> Iterator[T]:
    """Apply `function` to `chunks`, in order. An error or interrupt cancels the pending ones."""
    thread_count = min(torch.get_num_threads(), len(chunks), _MAX_THREADS)
    if thread_count <= 1:
        yield from map(function, chunks)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, chunks)
