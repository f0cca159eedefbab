"""Measure wall-clock time and peak memory."""

import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch


def time_call(function, /, *args, **kwargs):
    """Call `function`, and return its result and the elapsed seconds."""
    start = _read_synchronized_clock()
    result = function(*args, **kwargs)
    return result, _read_synchronized_clock() - start


def measure_min_seconds(functions, num_rounds=5):
    """Return the minimum time of each value of the dict `functions` over `num_rounds` calls.

    The calls are interleaved, so that a change in system load affects all functions equally.
    """
    rounds = [
        {label: time_call(function)[1] for label, function in functions.items()}
        for _ in range(num_rounds)
    ]
    return {label: min(seconds[label] for seconds in rounds) for label in functions}


def measure_median_seconds(function, arguments):
    """Call `function` on each of `arguments`, and return the median time of a call."""
    return statistics.median(time_call(function, argument)[1] for argument in arguments)


def run_in_subprocess(function, *arguments):
    """Return `function(*arguments)` from a new process. `function` must be picklable."""
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def get_peak_memory_bytes():
    """Return the peak resident set size of this process."""
    max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return max_rss if sys.platform == "darwin" else max_rss * 1024


def _read_synchronized_clock():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
