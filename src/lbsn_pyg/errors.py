"""Exception and warning types."""

import inspect
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile


class InputError(ValueError):
    """Invalid data or an invalid argument. The message names the cause and the fix."""


class NotFittedError(InputError, AttributeError):
    """A method or attribute that needs a fitted model was used before `fit`."""


class OutdatedStateError(InputError):
    """A model cannot use the state in its file. `load` then refits it on the file's data."""


class InputWarning(UserWarning):
    """A call succeeded, but part of its input was ignored or its result was truncated."""


def warn(message: str) -> None:
    """Issue an `InputWarning` that points at the first stack frame outside this package."""
    package = __name__.partition(".")[0]
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    internal_frames = takewhile(
        lambda frame: frame.f_globals.get("__name__", "").startswith(package), frames
    )
    warnings.warn(message, InputWarning, stacklevel=len(list(internal_frames)) + 1)


@contextmanager
def propagate_interrupts() -> Iterator[None]:
    """Re-raise a `KeyboardInterrupt` that Numba wrapped in `SystemError` as itself."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise
