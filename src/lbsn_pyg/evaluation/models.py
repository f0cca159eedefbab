"""Resolving and labelling the models of a comparison."""

from collections.abc import Iterable, Mapping
from dataclasses import Field
from typing import Any

from lbsn_pyg.errors import InputError
from lbsn_pyg.recommenders import Recommender, create
from lbsn_pyg.recommenders.options import get_option_fields


def label_models(models: Any) -> dict[str, Any]:
    """Return a dict from label to model, given one model, a list or a dict."""
    if isinstance(models, Mapping):
        return {str(label): resolve_model(model) for label, model in models.items()}
    is_single = isinstance(models, str) or not isinstance(models, Iterable)
    labelled: dict[str, Any] = {}
    for model in map(resolve_model, [models] if is_single else models):
        label = _format_label(model)
        if label in labelled:
            raise InputError(
                f"Two models have the label {label!r}. Remove one or, in Python, pass a dict from "
                "label to model."
            )
        labelled[label] = model
    return labelled


def resolve_model(model: Any) -> Any:
    """Return a model instance, given a model's name, class or instance."""
    if isinstance(model, str):
        return create(model)
    if not all(callable(getattr(model, method, None)) for method in ("fit", "recommend")):
        raise InputError(
            f"A model must be a name or have `fit` and `recommend` methods, but got {model!r}."
        )
    return model() if isinstance(model, type) else model


def get_model_options(model: Any) -> dict[str, Any]:
    """Return the options of a `Recommender` except `seed`, or {} for any other model."""
    return {field.name: getattr(model, field.name) for field in _get_label_fields(model)}


def _format_label(model: Any) -> str:
    """Return the name of `model`, followed by its non-default options."""
    name = vars(type(model)).get("name", type(model).__name__)
    defaults = {field.name: field.default for field in _get_label_fields(model)}
    overrides = [
        f"{key}={value}"
        for key, value in get_model_options(model).items()
        if isinstance(value, str | int | float | tuple | None) and value != defaults[key]
    ]
    return f"{name}({', '.join(overrides)})" if overrides else name


def _get_label_fields(model: Any) -> list[Field[Any]]:
    fields = get_option_fields(model) if isinstance(model, Recommender) else ()
    return [field for field in fields if field.name != "seed"]
