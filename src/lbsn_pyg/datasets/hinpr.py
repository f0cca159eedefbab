"""The HINPR graph as a PyG dataset."""

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, Literal

import lbsn_pyg._compat  # noqa: F401

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData, InMemoryDataset

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.graph import build_link_labels
from lbsn_pyg.data.serialization import deserialize_lbsn, serialize_lbsn
from lbsn_pyg.datasets.catalog import CATALOG, find_catalog_name
from lbsn_pyg.datasets.downloads import download_dataset
from lbsn_pyg.errors import InputError, InputWarning
from lbsn_pyg.io import read, read_parts, read_poi_columns
from lbsn_pyg.io.atomic import lock_directory
from lbsn_pyg.io.cells.load import Source
from lbsn_pyg.io.discovery import find_tables
from lbsn_pyg.io.tensor_file import add_prefix, read_tensor_file, strip_prefix, write_tensor_file
from lbsn_pyg.schema import POI, RELATIONS, VALIDATION_FRACTION, VISITS

_FILE_KIND, _FILE_VERSION = "dataset", 2
# The source files that determine the graph. Their contents are part of the cache key.
_SOURCE_PATTERNS = (
    "schema.py",
    "ops/*.py",
    "data/*.py",
    "data/*.toml",
    "io/**/*.py",
    "datasets/hinpr.py",
)

type Transform = Callable[[HeteroData], HeteroData]


class HINPR(InMemoryDataset):
    """SAPRec's heterogeneous graph of users, POIs and time slots. See docs/graph.md.

    Args:
        root: Downloads go to `root/NAME/raw`, and built graphs to `root/NAME/processed`.
        name: A public data set, such as `"nyc"` or `"jakarta"`.
        checkins, friends, pois: Your own tables, instead of `name`, as for `lbsn_pyg.read`.
        split: Which rows to hold out before the graph is built. `"own"` holds out the data
            set's published test rows, if any, and None no rows. Other values are passed to
            `LBSN.split` as `by`.
        test_size, seed: As for `LBSN.split`.
        validation: Also hold out validation rows: the published ones, or else a ninth of the
            training rows.
        poi_features: Numeric columns of the POI table, which become `data["poi"].x`.
        max_distance_km, relations: As for `LBSN.to_hetero_data`.
        transform: A function that is applied to the graph at every access.
        pre_transform: A function that is applied once, after loading. Its result is not cached.
        force_reload: Build the graph even if it is cached.
        **reading: Other arguments of `lbsn_pyg.read`, such as `tz` and `bbox`.

    Attributes:
        lbsn: The rows that the graph was built from.
        held_out, validation_rows: The test rows and the validation rows, or None.

    Example:
        >>> dataset = HINPR("root", checkins="checkins.csv", split="time", validation=True)
        >>> len(dataset.validation_rows.checkins), len(dataset.held_out.checkins)
        (150, 150)
        >>> labels = dataset.val_data["user", "visits", "poi"].edge_label_index
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        name: str | None = None,
        *,
        checkins: Source | None = None,
        friends: Source | None = None,
        pois: Source | None = None,
        split: Literal["own", "time", "last", "random", "pairs"] | None = "own",
        test_size: float = 0.1,
        seed: int = 0,
        validation: bool = False,
        poi_features: Sequence[str] = (),
        max_distance_km: float = 10.0,
        relations: Collection[str] = RELATIONS,
        transform: Transform | None = None,
        pre_transform: Transform | None = None,
        force_reload: bool = False,
        **reading: Any,
    ) -> None:
        if (name is None) == (checkins is None):
            raise InputError("HINPR takes either name or checkins. Pass exactly one of them.")
        self.name = "custom" if name is None else _resolve_name(name)
        # Without `download` and `process`, PyG neither reuses a stale file nor writes a pickle.
        super().__init__(os.fspath(root), transform, pre_transform)
        source = download_dataset(self.name, Path(self.raw_dir)) if checkins is None else checkins
        read_options = {"friends": friends, "pois": pois, **reading}
        self._raw_tables = find_tables(source, friends, pois, reading.get("format"))

        relation_names = relations if isinstance(relations, str) else sorted(relations)
        features = [poi_features] if isinstance(poi_features, str) else list(poi_features)
        options = [
            split,
            test_size,
            seed,
            validation,
            features,
            max_distance_km,
            relation_names,
            reading,
        ]
        self._cache_path = _compute_cache_path(Path(self.processed_dir), self._raw_tables, options)
        with nullcontext() if self._cache_path is None else lock_directory(self._cache_path.parent):
            content = None if force_reload else self._read_cache()
            if content is None:
                with warnings.catch_warnings():
                    if features:  # A POI table may have only feature columns.
                        warnings.filterwarnings("ignore", ".* changes nothing", InputWarning)
                    parts = _read_parts(source, read_options, split, test_size, seed, validation)
                graph = parts["train"].to_hetero_data(max_distance_km, relations, edge_times=True)
                if features:
                    graph[POI].x = _build_poi_features(source, read_options, features, parts)
                content = _serialize_dataset(graph, parts)
                if self._cache_path is not None:
                    write_tensor_file(self._cache_path, _FILE_KIND, _FILE_VERSION, *content)
        graph, parts = _deserialize_dataset(*content)
        self.lbsn, self.held_out = parts["train"], parts.get("test")
        self.validation_rows = parts.get("validation")
        self.data = graph if pre_transform is None else pre_transform(graph)

    @property
    def raw_dir(self) -> str:
        return str(Path(self.root, self.name, "raw"))

    @property
    def processed_dir(self) -> str:
        return str(Path(self.root, self.name, "processed"))

    @property
    def raw_file_names(self) -> list[str]:
        files = [table for table in self._raw_tables if isinstance(table, Path)]
        return list(dict.fromkeys(str(file.absolute()) for file in files))

    @property
    def processed_file_names(self) -> list[str]:
        return [] if self._cache_path is None else [self._cache_path.name]

    @property
    def user_ids(self) -> pd.Index:
        """The raw id of each user node."""
        return self.lbsn.user_ids.values

    @property
    def poi_ids(self) -> pd.Index:
        """The raw id of each POI node."""
        return self.lbsn.poi_ids.values

    @property
    def val_data(self) -> HeteroData:
        """The graph, with the validation rows as the `edge_label_index` of its visits."""
        return self._build_labeled_graph(self.validation_rows, "validation=True")

    @property
    def test_data(self) -> HeteroData:
        """The graph, with the test rows as the `edge_label_index` of its visits."""
        return self._build_labeled_graph(self.held_out, 'split="time"')

    def _build_labeled_graph(self, rows: LBSN | None, option: str) -> HeteroData:
        if rows is None:
            raise InputError(
                f"No rows were held out for these labels. Pass, for example, {option}."
            )
        data = self.get(0)
        data[VISITS].update(build_link_labels(self.lbsn, rows))
        return data if self.transform is None else self.transform(data)

    def _read_cache(self) -> tuple[dict[str, Tensor], Any] | None:
        with suppress(InputError):  # A missing or damaged file is built again.
            if self._cache_path is not None:
                return read_tensor_file(self._cache_path, _FILE_KIND, _FILE_VERSION)
        return None

    def __repr__(self) -> str:
        return f"HINPR({self.name!r})"


def _resolve_name(name: str) -> str:
    if (catalog_name := find_catalog_name(str(name))) is None:
        raise InputError(
            f"Unknown data set {name!r}. Choose from {', '.join(CATALOG)}, "
            "or pass your own file as checkins=."
        )
    return catalog_name


def _compute_cache_path(
    directory: Path, tables: list[Path | pd.DataFrame], options: Any
) -> Path | None:
    """Return a path named by a hash of `tables`, `options` and the code, or None for no cache."""
    files = [table for table in tables if isinstance(table, Path) and table.is_file()]
    if len(files) < len(tables):
        return None  # Hashing a DataFrame or a pipe costs as much as reading it.
    package = Path(__file__).parents[1]
    code = [path for pattern in _SOURCE_PATTERNS for path in package.glob(pattern)]
    key = hashlib.sha256(json.dumps([_FILE_VERSION, options], default=repr).encode())
    for path in [*files, *sorted(code)]:
        with path.open("rb") as file:
            key.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    return directory / f"{key.hexdigest()[:32]}.safetensors"


def _read_parts(
    source: Source,
    read_options: dict[str, Any],
    split: Any,
    test_size: float,
    seed: int,
    validation: bool,
) -> dict[str, LBSN]:
    """Return the part `"train"` and, if they are held out, `"validation"` and `"test"`."""
    if split == "own" and (published := read_parts(source, **read_options)):
        lbsn, part = published
        part = np.where((part == "validation") & (not validation), "train", part)
        parts = {str(name): lbsn.select(part == name) for name in pd.unique(part)}
    elif split in ("own", None):
        parts = {"train": read(source, **read_options)}
    else:
        train, test = read(source, **read_options).split(test_size, split, seed)
        parts = {"train": train, "test": test}
    if validation and "validation" not in parts:
        if split in ("own", None):
            split = "time" if parts["train"].is_ordered else "pairs"
        parts["train"], parts["validation"] = parts["train"].split(VALIDATION_FRACTION, split, seed)
    return parts


def _build_poi_features(
    source: Source, read_options: dict[str, Any], names: list[str], parts: dict[str, LBSN]
) -> Tensor:
    """Return the columns `names` for each POI node, with nulls replaced by the column's mean."""
    table = source if read_options["pois"] is None else read_options["pois"]
    is_directory = isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()
    if read_options["pois"] is None and len(parts) > 1 and not is_directory:
        raise InputError(
            "poi_features would be averaged over the check-ins, the held-out ones too. If these "
            "columns describe the POIs alone, pass their table as pois=."
        )
    options = {
        name: read_options[name]
        for name in ("columns", "encoding", "format")
        if name in read_options
    }
    features, lbsn = read_poi_columns(table, names, **options), parts["train"]
    x = features[names].set_axis(lbsn.poi_ids.rows(features["poi"])).drop(-1, errors="ignore")
    x = x.reindex(range(lbsn.num_pois))
    for name in x.columns[x.isna().all()]:
        raise InputError(f"None of the graph's POIs has a value in the column {name!r}.")
    return torch.from_numpy(x.fillna(x.mean()).to_numpy(np.float32).copy())


def _serialize_dataset(graph: HeteroData, parts: dict[str, LBSN]) -> tuple[dict[str, Tensor], Any]:
    """Return `graph` and the tables of `parts` as tensors and JSON metadata."""
    tensors: dict[str, Tensor] = {}
    stores, tables = [], {}
    for index, (key, store) in enumerate(graph.to_dict().items()):
        store_tensors = {name: value for name, value in store.items() if isinstance(value, Tensor)}
        tensors |= add_prefix(f"store{index}", store_tensors)
        stores.append(
            [key, {name: None if name in store_tensors else store[name] for name in store}]
        )
    for name, part in parts.items():
        columns, tables[name] = serialize_lbsn(part)
        tensors |= add_prefix(name, columns)
    return tensors, {"stores": stores, "parts": tables}


def _deserialize_dataset(
    tensors: dict[str, Tensor], info: Any
) -> tuple[HeteroData, dict[str, LBSN]]:
    """Return the graph and the parts that `_serialize_dataset` encoded."""
    stores = {
        key if isinstance(key, str) else tuple(key): values | strip_prefix(f"store{index}", tensors)
        for index, (key, values) in enumerate(info["stores"])
    }
    parts = {
        name: deserialize_lbsn(strip_prefix(name, tensors), part)
        for name, part in info["parts"].items()
    }
    return HeteroData.from_dict(stores), parts
