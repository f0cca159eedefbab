"""The result of an evaluation, and its export formats."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console, RenderableType

from lbsn_pyg.errors import InputError
from lbsn_pyg.evaluation.layout import Layout, format_column_name
from lbsn_pyg.evaluation.protocol import format_skipped
from lbsn_pyg.evaluation.render import render_latex, render_markdown, render_terminal
from lbsn_pyg.io.atomic import write_atomically
from lbsn_pyg.io.output import write_csv
from lbsn_pyg.metrics import ACCURACY_METRICS

RESULT_COLUMNS = [
    *("model", "queries", "metric", "k"),
    *("value", "low", "high", "seed_std"),
    *("baseline", "difference", "p_value"),
]
_EXPORT_METHODS = {".csv": "to_csv", ".json": "to_json", ".md": "to_markdown", ".tex": "to_latex"}


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """The result of `evaluate`. Print it, read its `table`, or `save` it to a file.

    Attributes:
        results: One row for each model, query set, metric and K: the `value`, its 95%
            interval from `low` to `high`, its `seed_std`, and the `difference` to the best
            `baseline` with the paired test's `p_value`.
        errors: The error message of each model that failed, by label.
        about: Metadata under the keys `data`, `reading`, `protocol`, `versions` and `models`.
        shown: The accuracy metrics of the printed tables. If empty, the task's defaults.
        tracebacks: The traceback of each model that raised an unexpected exception, by label.

    Example:
        >>> report = lbsn_pyg.evaluate("checkins.csv", "habit")
        >>> hit_rate = report.table.loc["habit", "Hit@10"]
        >>> report.save("results.tex")
    """

    results: pd.DataFrame
    errors: dict[str, str]
    about: dict[str, Any]
    shown: tuple[str, ...] = ()
    tracebacks: dict[str, str] = field(default_factory=dict)
    _build_per_query: Callable[[], pd.DataFrame] = pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """The values with one row for each model and columns such as `"first-visit Hit@10"`."""
        keys = self.results[["metric", "k", "queries"]].itertuples(index=False)
        named = self.results.assign(name=[format_column_name(*key) for key in keys])
        wide = named.pivot(index="model", columns="name", values="value")
        wide = wide.reindex(index=named["model"].unique(), columns=named["name"].unique())
        return wide.rename_axis(index="model", columns=None)

    @cached_property
    def per_query(self) -> pd.DataFrame:
        """A table with one row for each `model`, `seed`, query set (`queries`) and `query`.

        Its other columns are `user`; `time`, `slot` and `poi` if the query is a check-in; the
        `rank` of the first relevant POI, missing if none is listed; and metrics such as `NDCG@10`.
        """
        return self._build_per_query()

    def showing(self, *metrics: str) -> "Report":
        """Return a copy whose printed tables show the accuracy `metrics` at every K."""
        return replace(self, shown=normalize_metric_names(*metrics))

    def to_csv(self) -> str:
        """Return `results` and `errors` as CSV, with the metadata repeated on each row."""
        models = pd.DataFrame({"model": list(self.about["models"])})
        rows = models.merge(self.results.astype({"model": models["model"].dtype}), how="left")
        protocol = self.about["protocol"]
        rows = rows.assign(
            error=rows["model"].map(self.errors).astype(object),
            num_queries=rows["queries"].map(protocol["queries"]).astype("Int64"),
            task=protocol["task"],
            protocol=protocol["name"],
            held_out=protocol["held_out"],
            eligible=self._layout.format_eligibility(),
            caveats=" ".join(protocol["caveats"]),
            seeds=" ".join(map(str, protocol["seeds"])),
            **self.about["data"],
            versions=self._layout.format_versions(),
            skipped=format_skipped(protocol["skipped"]),
        )
        text = StringIO()
        write_csv([rows], text)
        return text.getvalue()

    def to_json(self) -> str:
        """Return everything except `per_query` as JSON. An undefined value is `null`."""
        results = self.results.astype(object).where(self.results.notna(), None)
        document = {**self.about, "results": results.to_dict("records"), "errors": self.errors}
        document["tracebacks"] = self.tracebacks
        return json.dumps(document, indent=1, default=repr) + "\n"

    def to_markdown(self) -> str:
        """Return the printed tables and notes as Markdown."""
        return render_markdown(self._layout)

    def to_latex(self, label: str = "tab:results", caption: str | None = None) -> str:
        """Return the accuracy results as one LaTeX `table`, which requires the booktabs package.

        Args:
            label: The table's `\\label`.
            caption: The caption as plain text. By default it states the protocol.
        """
        return render_latex(self._layout, label, caption)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .csv, .json, .md or .tex file. The table in `nyc.tex` is labelled `tab:nyc`."""
        method = get_export_method(path)
        label = [f"tab:{Path(path).stem}"] if method == "to_latex" else []
        text = getattr(self, method)(*label)
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8", newline="")

    @property
    def _layout(self) -> Layout:
        return Layout(self.results, self.errors, self.about, self.shown)

    def __rich_console__(self, *_: Any) -> Iterator[RenderableType]:
        return render_terminal(self._layout)

    def __repr__(self) -> str:
        text = StringIO()
        Console(file=text, width=100, force_jupyter=False, color_system=None).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def get_export_method(path: str | os.PathLike[str]) -> str:
    """Return the name of the `Report` method that produces the format of `path`."""
    if Path(path).suffix.lower() not in _EXPORT_METHODS:
        raise InputError(
            f"Cannot write a report to {path}. "
            f"Its suffix must be one of {', '.join(_EXPORT_METHODS)}."
        )
    return _EXPORT_METHODS[Path(path).suffix.lower()]


def normalize_metric_names(*metrics: str) -> tuple[str, ...]:
    """Return the canonical names of the accuracy `metrics`, matched case-insensitively."""
    canonical_names = {name.lower(): name for name in ACCURACY_METRICS}
    for metric in metrics:
        if metric.lower() not in canonical_names:
            raise InputError(
                f"Unknown metric {metric!r}. Choose from {', '.join(ACCURACY_METRICS)}."
            )
    return tuple(dict.fromkeys(canonical_names[metric.lower()] for metric in metrics))
