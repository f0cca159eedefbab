"""The lock that serialises modifications of one model."""

import os
import threading
from weakref import WeakSet


class WriteLock:
    """A reentrant lock that is not shared with a pickled copy, a deep copy or a forked process."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        _instances.add(self)

    def __reduce__(self) -> tuple[type, tuple]:
        return WriteLock, ()


_instances: WeakSet[WriteLock] = WeakSet()


def _reset_locks() -> None:
    """Replace all locks in a forked child, in which the threads that held them do not exist."""
    for instance in _instances:
        instance.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)
