"""Report a missing peer library with the environment that provides it."""

from contextlib import contextmanager

INSTALL_INSTRUCTIONS = {
    "torch_sparse": "Use Python 3.12 with pytorch=2.7 and pytorch_sparse from conda-forge",
    "implicit": 'On Python 3.12 to 3.14, run: pip install ".[benchmarks]"',
    "rectools": 'In a new environment with Python 3.13, run: pip install ".[rectools]"',
    "httpx": 'Run: pip install ".[server]" httpx',
}


class MissingDependencyError(SystemExit):
    """An optional dependency is not installed. If uncaught, it exits without a traceback."""


@contextmanager
def require_dependency(package):
    """Convert a failure to find `package` within the block to `MissingDependencyError`.

    Any other import error propagates, so that a broken benchmark is not reported as skipped.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name.partition(".")[0] != package:
            raise
        message = f"{package} is not installed. {INSTALL_INSTRUCTIONS[package]}"
        raise MissingDependencyError(message) from error
