"""Progress bars."""

from collections.abc import Iterable

from tqdm.auto import tqdm


def create_progress_bar(items: Iterable, label: str, unit: str, progress: bool | None) -> tqdm:
    """Wrap `items` in a progress bar that is cleared on completion.

    If `progress` is None, the bar is shown only when stderr is a terminal.
    """
    disable = None if progress is None else not progress
    return tqdm(items, label, unit=unit, disable=disable, leave=False)
