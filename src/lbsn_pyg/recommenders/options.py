"""Types for model options, and validation of values against them."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import Field, dataclass, fields
from difflib import get_close_matches
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from lbsn_pyg.errors import InputError


@dataclass(frozen=True, repr=False)
class Range:
    """A constraint on a numeric option, for use in `Annotated`.

    Example:
        >>> Fraction = Annotated[float, Range("at most 1", lambda value: value <= 1)]
    """

    description: str
    predicate: Callable[[float], bool]

    def __repr__(self) -> str:
        return self.description


Count = Annotated[int, Range("above 0", lambda value: value > 0)]
Positive = Annotated[float, Range("above 0", lambda value: value > 0)]
Weight = Annotated[float, Range("0 or more", lambda value: value >= 0)]
Share = Annotated[float, Range("from 0 to 1", lambda value: 0 <= value <= 1)]
BelowOne = Annotated[float, Range("from 0 to below 1", lambda value: 0 <= value < 1)]


def get_option_fields(model: Any) -> list[Field[Any]]:
    """Return the dataclass fields of a model, or of its class, that `__init__` accepts."""
    return [field for field in fields(model) if field.init]


def check_option_names(model: Any, options: dict[str, Any]) -> None:
    """Raise `InputError` if `options` has a key that is not an option of the class `model`."""
    known = [field.name for field in get_option_fields(model)]
    for name in options.keys() - known:
        hint = "".join(f" Did you mean {match!r}?" for match in get_close_matches(name, known, 1))
        raise InputError(f"{model.name} has no option {name!r}.{hint} It has: {', '.join(known)}.")


def validate_options(model: Any) -> dict[str, Any]:
    """Check each option of `model` against its type, and return all as JSON values."""
    hints = get_type_hints(type(model), include_extras=True)
    options = {}
    for field in get_option_fields(model):
        value = getattr(model, field.name)
        try:
            options[field.name] = _convert_value(hints[field.name], value)
        except _TypeMismatch as error:
            raise InputError(f"The option {field.name} {error}, not {value!r}.") from None
    return options


class _TypeMismatch(Exception):
    """The message states the requirement, as in "must be above 0"."""


def _convert_value(annotation: Any, value: Any) -> Any:
    """Convert `value` to the type `annotation`, or raise `_TypeMismatch`."""
    if get_origin(annotation) in (Union, UnionType):
        if type(value) in get_args(annotation) and not isinstance(value, int | float):
            return value
        *leading, last = (member for member in get_args(annotation) if member is not NoneType)
        for member in leading:
            with suppress(_TypeMismatch):
                return _convert_value(member, value)
        return _convert_value(last, value)
    if get_origin(annotation) is Annotated:
        base_type, *constraints = get_args(annotation)
        value = _convert_value(base_type, value)
        for constraint in constraints:
            if isinstance(constraint, Range) and not constraint.predicate(value):
                raise _TypeMismatch(f"must be {constraint}")
    if get_origin(annotation) is Literal and value not in get_args(annotation):
        raise _TypeMismatch(f"takes one of {', '.join(map(str, get_args(annotation)))}")
    if annotation is bool and not isinstance(value, bool):
        raise _TypeMismatch("takes true or false")
    if annotation is int:
        if not isinstance(value, Integral) or not 0 <= int(value) < 2**63:
            raise _TypeMismatch("takes a whole number, 0 or more")
        return int(value)
    if annotation is float:
        if not isinstance(value, Real) or math.isnan(value):
            raise _TypeMismatch("takes a number")
        return float(value)
    if get_origin(annotation) is tuple:
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        first, *others = get_args(annotation)
        return tuple(_convert_value(first if others == [...] else Any, item) for item in items)
    return value
