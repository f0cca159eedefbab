"""The `Signal` interface, and the types that its methods return."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np
import torch
from torch import Tensor

from lbsn_pyg.history.context import Context
from lbsn_pyg.history.history import History
from lbsn_pyg.ops.compiled import compile_kernel
from lbsn_pyg.ops.csr import CSRMatrix

Features = Mapping[str, Tensor | np.ndarray]
"""Feature values by name, usually a dict."""

Tables = dict[str, Tensor]


@dataclass(frozen=True)
class Evidence:
    """Sparse non-negative POI scores for a batch of queries: the product `sources @ table`.

    Attributes:
        sources: Each query's weights for a few rows of `table`. It is a `CSRMatrix` such as
            `context.interests`, or a pair `(index, weight)` of arrays or tensors `[queries, n]`
            in which a weight of 0 is padding.
        table: A `CSRMatrix` or SciPy sparse matrix `[rows, num_pois]`. It is read once, so it
            must be the same for all queries. With None, `sources` holds the POI scores.
        weight: Its weight in the mixture that selects candidates and is the ranker's prior.
        reason: An explanation that is true of every POI that `min_sources` sources lead to, or
            empty. `{last}` is replaced by the name of the user's current POI.
        min_sources: Use 2 or more if the sources are users, so that no reason reveals the visits
            of one person.

    Example:
        >>> class Successor(Signal):
        ...     name = "successor"
        ...     def evidence(self, context):
        ...         poi = context.places["poi"][:, :1] + 1
        ...         return {"next_id": Evidence((poi, np.ones(poi.shape)), None, weight=0.5)}
        >>> history = History(data)
        >>> lbsn_pyg.nn.Retriever(history, [Successor(history)]).names["pair"][-1]
        'share: successor next_id'
    """

    sources: Any
    table: Any
    weight: float
    reason: str = ""
    min_sources: int = 1


class Signal:
    """A source of candidates and features for `Retriever`. It has no trained parameters.

    A subclass overrides any of `evidence`, the three `describe` methods and `bias`. They run on
    the CPU and must return the same names for every batch. Their cost should not grow with the
    number of POIs. `Retriever` validates the indices that it passes to them.

    Args:
        history: The stored check-ins, on the CPU.
        tables: A saved result of `precompute` for this history, if there is one.

    Example:
        >>> class Crowds(Signal):
        ...     name = "crowds"
        ...     def describe(self, context, poi):
        ...         return {"visits": self.history.num_visits[poi].log1p()}
        >>> history = History(data)
        >>> lbsn_pyg.nn.Retriever(history, [Crowds(history)]).names["pair"][-1]
        'crowds: visits'
    """

    name: ClassVar[str]

    def __init__(self, history: History, tables: Tables | None = None) -> None:
        self.history = history
        self.tables = self.precompute() if tables is None else tables
        self.prepare()

    @staticmethod
    def applies(history: History) -> bool:
        """Return whether `history` has the columns that this signal needs."""
        return True

    def precompute(self) -> Tables:
        """Compute the tensors that are expensive enough to be saved in the model file."""
        return {}

    @classmethod
    def reindex_tables(cls, tables: Tables, new_index: np.ndarray, num_pois: int) -> Tables | None:
        """Adapt `tables` to a small update, or return None to have them recomputed.

        Args:
            tables: The result of `precompute` before the update.
            new_index: The index of each earlier POI after the update.
            num_pois: The number of POIs after the update.
        """
        return None

    def prepare(self) -> None:
        """Compute the lookup tables that are not saved."""

    def evidence(self, context: Context) -> dict[str, Evidence]:
        """Return sparse scores that propose candidates. They also become features."""
        return {}

    def describe(self, context: Context, poi: Tensor) -> Features:
        """Return features of the candidates `poi`, which broadcast to `[queries, candidates]`."""
        return {}

    def describe_query(self, context: Context) -> Features:
        """Return features of the queries `[queries]`, which condition the ranker."""
        return {}

    def describe_checkins(self, context: Context) -> Features:
        """Return features of `context.checkins`, from which attention weights are learned."""
        return {}

    def bias(self, context: Context, poi: Tensor) -> np.ndarray | None:
        """Return a fixed term to add to the scores, for effects that training cannot learn.

        Unlike in `describe`, `poi` may contain `NO_POI` and POIs that exist only in `recent`.
        """
        return None


class PoiGraphSignal(Signal):
    """A signal whose saved tables are sparse POI-to-POI matrices, stored in bfloat16.

    Attributes:
        graphs: The result of `compute_graphs`, restored from the tables.
    """

    def compute_graphs(self) -> dict[str, CSRMatrix]:
        """Compute the matrices `[num_pois, num_pois]` by name."""
        raise NotImplementedError

    @override
    def precompute(self) -> Tables:
        tables = {}
        for name, graph in self.compute_graphs().items():
            tables[f"{name}.ptr"], tables[f"{name}.col"] = graph.ptr.int(), graph.col.int()
            tables[f"{name}.value"] = graph.value.bfloat16()
        return tables

    @override
    @classmethod
    def reindex_tables(cls, tables: Tables, new_index: np.ndarray, num_pois: int) -> Tables | None:
        if (np.diff(new_index) < 0).any():  # Integer ids became strings, which changed the order.
            return None
        reindexed = dict(tables)
        for name in _get_graph_names(tables):
            lengths = np.zeros(num_pois + 1, np.int32)
            lengths[new_index + 1] = tables[f"{name}.ptr"].diff().numpy()
            reindexed[f"{name}.ptr"] = torch.from_numpy(lengths.cumsum(dtype=np.int32))
            col = torch.from_numpy(new_index).int().index_select(0, tables[f"{name}.col"])
            reindexed[f"{name}.col"] = col
        return reindexed

    @override
    def prepare(self) -> None:
        self.graphs = {}
        for name in _get_graph_names(self.tables):
            ptr, col, value = (self.tables[f"{name}.{part}"] for part in ("ptr", "col", "value"))
            self.graphs[name] = CSRMatrix(ptr, col, value.float(), self.history.num_pois)


@dataclass(frozen=True, eq=False)
class PackedFeatures(Mapping[str, np.ndarray]):
    """`Features` that are stored as the float32 fields of contiguous record arrays.

    A kernel fills the fields by name, and `Retriever` copies each record in one move.
    """

    records: list[np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        for array in self.records:
            if name in (array.dtype.names or ()):
                return array[name]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (name for array in self.records for name in array.dtype.names or ())

    def __len__(self) -> int:
        return sum(1 for _ in self)


def make_feature_dtype(*names: str) -> np.dtype:
    """Return the record type with a float32 field for each of `names`."""
    return np.dtype([(name, np.float32) for name in names])


def pack_columns(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Interleave `columns` into records, so that one memory access reads all features of a row."""
    stacked = np.stack(list(columns.values()), 1, dtype=np.float32)
    return stacked.view(make_feature_dtype(*columns))[:, 0]


@compile_kernel
def log32(value: float) -> np.float32:
    """Compute the logarithm in single precision, which is twice as fast."""
    return np.log(np.float32(value))


def _get_graph_names(tables: Tables) -> list[str]:
    return [key.removesuffix(".ptr") for key in tables if key.endswith(".ptr")]
