"""Creating, fitting and loading models by name."""

import os
from typing import Any

from lbsn_pyg.data import LBSN
from lbsn_pyg.errors import InputError, OutdatedStateError, warn
from lbsn_pyg.recommenders.base import MODELS, Device, Recommender
from lbsn_pyg.recommenders.model_file import ModelFile
from lbsn_pyg.recommenders.options import check_option_names


def create(model: str, /, **options: Any) -> Recommender:
    """Return an unfitted model of the class that is registered as `model`.

    Args:
        model: A key of `MODELS`.
        options: The dataclass fields of that class.

    Example:
        >>> create("habit", half_life=0.1).half_life
        0.1
    """
    if model not in MODELS:
        raise InputError(f"There is no model {model!r}. Choose from: {', '.join(sorted(MODELS))}.")
    check_option_names(MODELS[model], options)
    return MODELS[model](**options)


def fit(
    lbsn: LBSN,
    model: str = "hybrid",
    seed: int = 0,
    *,
    device: Device = None,
    progress: bool | None = None,
    distributed: bool = False,
    start_from: Any = None,
    **options: Any,
) -> Recommender:
    """Create the model that is registered as `model`, and fit it on `lbsn`.

    Args:
        lbsn, device, progress, distributed, start_from: As for `Recommender.fit`.
        model: A key of `MODELS`.
        seed: The seed of all random numbers.
        options: The fields of the model's class. All have `min_visitors` (3): the number of
            distinct visitors from which a POI is shown to users who have not visited it.

    Example:
        >>> model = lbsn_pyg.fit(lbsn_pyg.read("checkins.csv"), "habit", min_visitors=5)
    """
    return create(model, seed=seed, **options).fit(lbsn, device, progress, distributed, start_from)


def load(path: str | os.PathLike[str], device: Device = None) -> Recommender:
    """Load a saved model. If the code cannot use its state, warn and refit it on its data.

    Args:
        path: A file written by `save`, in the current or an earlier format version.
        device: The torch device. The default is a CUDA GPU if there is one.

    Example:
        >>> model.save("model.lbsn")
        >>> lbsn_pyg.load("model.lbsn").name
        'hybrid'
    """
    file = ModelFile.read(path)
    if file.model not in MODELS:
        raise InputError(
            f"{path} holds the model {file.model!r}. Import the module that defines it, "
            "or upgrade lbsn-pyg."
        )
    model = create(file.model, **file.options)
    try:
        return model.restore(file.lbsn, file.state, device)
    except OutdatedStateError as error:
        warn(
            f"{error} Fitting {file.model} again from the check-ins, options and seed in {path}. "
            "`lbsn-pyg upgrade` or `save` stores the result, so that this happens once."
        )
    return model.fit(file.lbsn, device)
