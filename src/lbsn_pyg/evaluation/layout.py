"""The tables and notes of a report as plain text, independent of the output format."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lbsn_pyg.evaluation.protocol import (
    ALL,
    EVERY_STEP,
    FIRST_VISIT,
    REPEAT,
    UNTIMED,
    UNTIMED_EVERY_STEP,
    format_skipped,
)
from lbsn_pyg.metrics import ACCURACY_METRICS, FRACTION_METRICS

DEFAULT_KS = {"visit": [5, 10, 20], "next": [1, 5, 10, 20], "discover": [5, 10, 20]}

_MAX_METRIC_COLUMNS = 4  # More columns with intervals would exceed a terminal's or page's width.
_SIGNIFICANCE_LEVEL = 0.05
_ACCURACY_TITLES = {
    ("visit", ALL): "All visits ({:,} check-ins), visited POIs included",
    ("visit", REPEAT): "Repeat visits ({:,} check-ins), visited POIs included",
    ("visit", FIRST_VISIT): "First visits ({:,} check-ins), visited POIs excluded",
    ("discover", ALL): "New POIs ({:,} users), visited POIs excluded",
    ("next", ALL): "Next visits ({:,} check-ins), with query time",
    ("next", REPEAT): "Repeat visits ({:,} check-ins), with query time",
    ("next", FIRST_VISIT): "First visits ({:,} check-ins), with query time, visited POIs excluded",
    ("next", UNTIMED): "Next visits ({:,} check-ins), without query time",
    ("published", ALL): "Last steps ({:,} trajectories), with query time",
    ("published", UNTIMED): "Last steps ({:,} trajectories), without query time",
    ("published", EVERY_STEP): "Every step ({:,} check-ins), with query time",
    ("published", UNTIMED_EVERY_STEP): "Every step ({:,} check-ins), without query time",
}
_DIVERSITY_TITLES = {
    ALL: "Diversity of the lists",
    FIRST_VISIT: "Diversity of the first-visit lists",
}


@dataclass(frozen=True)
class Cell:
    """The text of a table cell, and whether it is the best value in its column."""

    text: str
    is_best: bool = False


@dataclass(frozen=True)
class TextTable:
    """A table with one row for each model. With an empty `title`, it continues the previous one."""

    title: str
    header: list[str]
    rows: list[list[Cell]]


@dataclass(frozen=True)
class Layout:
    """The printed content of a `Report`, with the same attributes. Renderers must escape it."""

    results: pd.DataFrame
    errors: dict[str, str]
    about: dict[str, Any]
    shown: tuple[str, ...]

    @property
    def protocol(self) -> dict[str, Any]:
        return self.about["protocol"]

    def build_accuracy_tables(self) -> Iterator[TextTable]:
        """Yield the accuracy table of each query set, split where it has too many columns."""
        if self.results.empty:
            return
        columns = self._select_accuracy_columns()
        width = math.ceil(len(columns) / math.ceil(len(columns) / _MAX_METRIC_COLUMNS))
        kind = "published" if self.protocol["published"] else self.protocol["task"]
        for query_set, query_count in self.protocol["queries"].items():
            for start in range(0, len(columns), width):
                title = "" if start else _ACCURACY_TITLES[kind, query_set].format(query_count)
                yield self._build_table(title, query_set, columns[start : start + width])

    def build_tables(self) -> Iterator[TextTable]:
        """Yield the accuracy, diversity and timing tables."""
        if self.results.empty:
            return
        yield from self.build_accuracy_tables()
        is_diversity = ~self.results["metric"].isin(ACCURACY_METRICS) & self.results["k"].notna()
        metrics = self.results.loc[is_diversity, "metric"].unique()
        columns = [(metric, self.protocol["k"][-1]) for metric in metrics]
        for query_set, title in _DIVERSITY_TITLES.items():
            if query_set in self.protocol["queries"]:
                yield self._build_table(title, query_set, columns)
        yield self._build_table("Time", ALL, [("Fit seconds", None), ("Ranking seconds", None)])

    def format_protocol(self) -> str:
        """Return a sentence that names the protocol and the held-out rows."""
        verb = "validated" if self.protocol["validation"] else "tested"
        return f"Protocol: {self.protocol['name']}, {verb} on {self.protocol['held_out']}."

    def format_eligibility(self) -> str:
        """Return a sentence that states which POIs the lists could contain."""
        filters = ", ".join(f"{name}={value}" for name, value in self.protocol["filters"].items())
        if self.protocol["as_served"]:
            return f"Lists are as served{f', with {filters}' if filters else ''}."
        return f"Every POI is eligible{f' that passes {filters}' if filters else ''}."

    def format_versions(self) -> str:
        return ", ".join(map(" ".join, self.about["versions"].items()))

    def format_notes(self) -> list[str]:
        """Return the paragraphs that follow the tables."""
        data, seeds = self.about["data"], self.protocol["seeds"]
        baselines = self.results["baseline"].dropna().unique()
        legend = f"± is the 95% interval over users{' and seeds' if len(seeds) > 1 else ''}."
        if len(baselines):
            legend += (
                f" * is better and † worse than the best baseline ({' or '.join(baselines)}) "
                f"in a paired test, p < {_SIGNIFICANCE_LEVEL}."
            )
        part = "validation" if self.protocol["validation"] else "test"
        scored = (
            f"Scored {data['scored_checkins']:,} of {data['test_checkins']:,} {part} check-ins."
        )
        if skipped := self.protocol["skipped"]:
            scored += f" Not scored: {format_skipped(skipped)}."
        treatments = [f"{count:,} {name}" for name, count in self.about["reading"].items()]
        notes = [
            *(f"No results for {label}: {error}" for label, error in self.errors.items()),
            legend,
            f"{self.format_protocol()} {self.format_eligibility()} "
            f"Seeds: {', '.join(map(str, seeds))}.",
            scored,
            *self.protocol["caveats"],
            "Training data: {users:,} users, {pois:,} POIs, {friendships:,} friendships and "
            "{train_checkins:,} check-ins. Fingerprint {fingerprint}.".format(**data),
            *([f"While reading: {'; '.join(treatments)}."] if treatments else []),
            f"Versions: {self.format_versions()}.",
        ]
        return [to_single_line(note) for note in notes]

    def _select_accuracy_columns(self) -> list[tuple[str, Any]]:
        task, ks = self.protocol["task"], self.protocol["k"]
        if self.shown or task == "discover":
            return [(name, k) for name in self.shown or ("Precision", "Recall", "NDCG") for k in ks]
        # Next-POI papers report Hit@1, Hit@5, Hit@10 and MRR.
        hit_ks = ks[:-1] if task == "next" and ks == DEFAULT_KS[task] else ks
        return [*(("Hit", k) for k in hit_ks), ("MRR", ks[-1])]

    def _build_table(self, title: str, query_set: str, columns: list[tuple[str, Any]]) -> TextTable:
        results = self.results[self.results["queries"] == query_set]
        cell_columns = [[Cell(to_single_line(label)) for label in results["model"].unique()]]
        for metric, k in columns:
            rows = results[(results["metric"] == metric) & (results["k"].fillna(0) == (k or 0))]
            best_value = rows["value"].max()
            cell_columns.append([_format_cell(row, best_value) for row in rows.itertuples()])
        header = ["Model", *(format_column_name(metric, k) for metric, k in columns)]
        return TextTable(title, header, list(map(list, zip(*cell_columns, strict=True))))


def format_column_name(metric: str, k: Any, query_set: str = ALL) -> str:
    """Return a name such as `Hit@10`, `first-visit Hit@10` or `Fit seconds`."""
    name = metric if pd.isna(k) else f"{metric}@{k}"
    return name if query_set == ALL else f"{query_set} {name}"


def _format_cell(row: Any, best_value: float) -> Cell:
    """Format a `row` of `Report.results` with its margin and significance marker."""
    if row.metric in FRACTION_METRICS:
        return Cell(f"{row.value:.1%}")
    if row.metric not in ACCURACY_METRICS:
        return Cell(f"{row.value:,.1f}")
    text = f"{row.value:.4f}".removeprefix("0")
    if pd.notna(row.low):
        margin = max(row.high - row.value, row.value - row.low)
        text += " ±" + f"{margin:.4f}".removeprefix("0")
    if row.p_value < _SIGNIFICANCE_LEVEL:
        text += "*" if row.difference > 0 else "†"
    return Cell(text, row.value == best_value)


def to_single_line(text: str) -> str:
    """Replace each line break or other non-printable character of `text` with a space."""
    return "".join(character if character.isprintable() else " " for character in text)
