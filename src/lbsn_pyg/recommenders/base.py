"""The public methods of every recommender."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lbsn_pyg.data import LBSN
from lbsn_pyg.data.extend import extend_lbsn, has_same_graph, merge_lbsn
from lbsn_pyg.errors import InputError, NotFittedError, propagate_interrupts
from lbsn_pyg.history import History, Queries, Recent
from lbsn_pyg.history.validation import validate_queries
from lbsn_pyg.io import Batch, read_more
from lbsn_pyg.recommenders.devices import Device, choose_device
from lbsn_pyg.recommenders.lock import WriteLock
from lbsn_pyg.recommenders.model_file import ModelFile
from lbsn_pyg.recommenders.options import validate_options
from lbsn_pyg.recommenders.precision import use_float32
from lbsn_pyg.recommenders.registry import MODELS
from lbsn_pyg.recommenders.scorer import Scorer, State
from lbsn_pyg.recommenders.serving import recent as recent_rows
from lbsn_pyg.recommenders.serving.arguments import build_query_table, check_positive_integer
from lbsn_pyg.recommenders.serving.catalog import Catalog, NewPOIs
from lbsn_pyg.recommenders.serving.clock import Clock
from lbsn_pyg.recommenders.serving.fallback import Fallback
from lbsn_pyg.recommenders.serving.filters import Filters, apply_filters
from lbsn_pyg.recommenders.serving.pipeline import generate_tables, rank_request
from lbsn_pyg.recommenders.serving.request import Request, build_request
from lbsn_pyg.recommenders.serving.rerank import rerank_pairs
from lbsn_pyg.recommenders.serving.results import build_embedding_table
from lbsn_pyg.recommenders.serving.similar import find_similar
from lbsn_pyg.recommenders.serving.state import FittedState
from lbsn_pyg.recommenders.training.distributed import DistributedContext
from lbsn_pyg.recommenders.training.seeding import use_seed
from lbsn_pyg.schema import POI

__all__ = ["MODELS", "Device", "Recommender", "State"]

_MAX_RANK_ELEMENTS = 2**31
_NOT_FITTED_MESSAGE = "This model has not been fitted. Call `fit` first."


@dataclass(kw_only=True, eq=False)
class Recommender(Scorer):
    """The base class of all models. Its dataclass fields are the model's options.

    A subclass sets `name` and implements methods of `Scorer`. This class adds fitting, updating,
    saving and querying.

    A fitted model holds one reference to an immutable `FittedState`, and a request reads it once.
    `fit`, `update` and `forget` run the `Scorer` methods on a private copy of the model, and then
    replace that reference. So any number of threads may query while others modify the model, and
    an error or an interrupt leaves it unchanged. Attributes of the current copy, such as `lbsn`,
    `history` and `state`, are readable on the model.

    Example:
        >>> model = lbsn_pyg.recommenders.Popular(min_visitors=5).fit(lbsn)
        >>> model.recommend(7, k=3).shape
        (3, 10)
    """

    _fitted: ClassVar[FittedState | None] = None

    def __new__(cls, *args: Any, **options: Any) -> Self:
        self = super().__new__(cls)
        vars(self)["_write_lock"] = WriteLock()  # Here, because subclasses replace `__init__`.
        return self

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            MODELS[cls.name] = cls

    def __post_init__(self) -> None:
        vars(self).update(validate_options(self))
        self.check_options()

    def fit(
        self,
        lbsn: LBSN,
        device: Device = None,
        progress: bool | None = None,
        distributed: bool = False,
        start_from: Any = None,
    ) -> Self:
        """Learn from all check-ins of `lbsn`.

        Args:
            lbsn: The result of `lbsn_pyg.read`.
            device: The torch device. The default is a CUDA GPU if there is one.
            progress: Whether to show a progress bar. By default it is shown on a terminal.
            distributed: Train together with the other processes of torchrun. All must make the
                same call, and all end with the same model.
            start_from: The `module` of a fitted model, from which training continues. A `Trained`
                model also accepts its state dict.
        """
        if start_from is not None and not self.can_start_from_module:
            raise InputError(f"The model {self.name} does not support `start_from`.")
        if not isinstance(lbsn, LBSN):
            raise InputError(
                f"`lbsn` must be an LBSN, not {type(lbsn).__name__}. Call lbsn_pyg.read first."
            )
        for column in self.needs:
            if column not in lbsn.checkins and column not in lbsn.pois:
                raise InputError(f"{self.name} needs a '{column}' column, and the data has none.")
        with self._begin_write():
            scorer = self._create_scorer(lbsn, choose_device(device, distributed))
            Recommender.__post_init__(scorer)  # Options may have been assigned since `__init__`.
            vars(scorer).pop("state", None)
            context = _join_processes(scorer.device, distributed)
            scorer.world, scorer.start_from = context, start_from
            scorer.progress = progress if context.rank == 0 else False
            checksum = int((scorer.history.user ^ scorer.history.poi).sum())
            if len(set(context.gather((repr(scorer), repr(lbsn), checksum)))) > 1:
                raise InputError("The ranks differ. Give all the same check-ins, options and seed.")
            with use_seed(scorer.seed, scorer.device):
                state = context.broadcast_state(scorer.learn(lbsn), torch.device("cpu"))
                _load_state(scorer, state)
            del scorer.start_from
            self._publish_scorer(scorer)
        return self

    def update(
        self, checkins: Any = None, friends: Any = None, pois: Any = None, **reading: Any
    ) -> Self:
        """Add check-ins, friendships or POIs without training.

        A model without `can_update` accepts only the POI columns `name`, `private` and `closed`.

        Args:
            checkins, friends, pois, reading: As for `lbsn_pyg.read`, or one `LBSN`. Any table may
                be omitted or empty.

        Example:
            >>> best = model.recommend(7, k=1)["poi"].item()
            >>> model = model.update(pois=[{"poi": best, "closed": True}])
            >>> best in model.recommend(7)["poi"].tolist()
            False
        """
        is_parsed = isinstance(checkins, LBSN | Batch)
        if is_parsed and (reading or friends is not None or pois is not None):
            raise InputError(
                "An LBSN cannot be combined with `friends`, `pois` or reading options. "
                "Pass those to lbsn_pyg.read."
            )
        with self._begin_write():
            previous = cast(Self, self._get_fitted().scorer)
            batch = (
                checkins
                if is_parsed
                else read_more(previous.lbsn, checkins, friends, pois, **reading)
            )
            if batch.checkins is not None:
                self._check_can_update()
            if isinstance(batch, LBSN):
                lbsn = merge_lbsn(previous.lbsn, batch, min_visitors=previous.min_visitors)
            else:
                lbsn = extend_lbsn(
                    previous.lbsn,
                    batch.checkins,
                    batch.friends,
                    batch.pois,
                    rating_scale=batch.rating_scale,
                    min_visitors=previous.min_visitors,
                )
            if has_same_graph(previous.lbsn, lbsn):
                scorer = _copy_scorer(previous, lbsn=lbsn)
            else:
                self._check_can_update()
                scorer = self._create_scorer(lbsn, previous.device)
                _load_state(scorer, scorer.relearn(previous))
            self._publish_scorer(scorer)
        return self

    def forget(self, users: Any = (), pois: Any = ()) -> Self:
        """Remove users and POIs from the data and from everything derived from it.

        A model that would need training for this raises `InputError`. See `LBSN.forget`.

        Args:
            users, pois: One id or several.

        Example:
            >>> model.forget(users=[7]).recommend(7, k=1)["fallback"].item()
            True
        """
        with self._begin_write():
            previous = self._get_fitted().scorer
            if not self.can_update:
                raise InputError(
                    f"{self.name} cannot forget without training. Fit it again on "
                    "`model.lbsn.forget(users, pois)`, or pass --refit."
                )
            scorer = self._create_scorer(previous.lbsn.forget(users, pois), previous.device)
            _load_state(scorer, scorer.relearn(None))
            self._publish_scorer(scorer)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `lbsn_pyg.load` opens. It contains the users' visit histories."""
        scorer, name = self._get_fitted().scorer, vars(type(self)).get("name")
        if name is None:
            raise InputError(f"Give the class {type(self).__name__} a `name` before saving it.")
        ModelFile(name, validate_options(scorer), scorer.lbsn, scorer.state).write(path)

    def restore(self, lbsn: LBSN, state: State | None, device: Device) -> Self:
        """Use `lbsn` as the data and, unless it is None, `state` as the result of `learn`."""
        with self._begin_write():
            scorer = self._create_scorer(lbsn, choose_device(device))
            if state is not None:
                _load_state(scorer, state)
            self._publish_scorer(scorer)
        return self

    def recommend(
        self,
        users: Any,
        at: Any = None,
        k: int = 10,
        new_only: bool = False,
        *,
        recent: Any = None,
        near: tuple[float, float] | None = None,
        radius_km: float | None = None,
        category: Any = None,
        exclude_category: Any = None,
        max_per_category: int | None = None,
        allow: Any = None,
        deny: Any = None,
        explain: bool = False,
        distributed: bool = False,
    ) -> pd.DataFrame:
        """Return the top `k` POIs for each query, among public POIs and those its user visited.

        Args:
            users: One user id, several, or a table (DataFrame, `Path` or list of dicts) with
                `user` and, optionally, `time` or `slot`, `lat`, `lon` and `radius_km`.
            at: One time, or one for each user: a local time, an instant, `"now"`, or a slot from
                0 to 167.
            k: The length of a list. A list is shorter only if fewer POIs pass the filters.
            new_only: Exclude the POIs that the user has visited.
            recent: Check-ins that the model has not stored, as a table or a list of dicts. A
                query sees its user's rows that precede its time.
            near, radius_km: Keep the POIs within the radius (5 km) of a latitude and longitude.
            category, exclude_category: Keep, or exclude, the POIs of one or more categories.
            max_per_category: The maximum number of POIs of one category in a list.
            allow, deny: Keep only, or exclude, these POIs. Ids, or a table with `poi`.
            explain: Add the column `reason`.
            distributed: Divide the queries among the processes of torchrun. All must make the
                same call, and all get the whole table.

        Returns:
            `query` (from 0), `user`, `rank` (from 1), `poi`, `score`, `fallback` (true if the
            model has no check-in of the user), those of the POI's `name`, `category`, `lat` and
            `lon` that the data has, and the other columns of a table of queries.

        Example:
            >>> trip = [{"poi": 17, "time": "2024-07-05 18:40"}]
            >>> model.recommend(42, at="2024-07-05 19:00", recent=trip, k=3)["rank"].tolist()
            [1, 2, 3]
        """
        filters = Filters(
            near, radius_km, category, exclude_category, allow, deny, max_per_category
        )
        options = {"recent": recent, "explain": explain, "distributed": distributed}
        parts = list(self.recommend_in_parts(users, at, k, new_only, **options, **vars(filters)))
        return parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)

    def recommend_in_parts(
        self,
        users: Any,
        at: Any = None,
        k: int = 10,
        new_only: bool = False,
        *,
        recent: Any = None,
        explain: bool = False,
        distributed: bool = False,
        **filters: Any,
    ) -> Iterator[pd.DataFrame]:
        """Return an iterator over the table of `recommend`, in parts of up to 500,000 rows.

        The arguments are checked immediately. All parts come from the current model version.
        """
        state, k = self._get_fitted(), check_positive_integer(k, "k")
        table = build_query_table(users, at, state.catalog.lbsn, state.clock)
        request = build_request(state, table, recent, Filters(**filters), k=k, new_only=new_only)
        keys = {"query": np.arange(len(table)), "user": table.user}
        context = _join_processes(state.scorer.device, distributed)
        return generate_tables(request, keys, table.extra, explain, context)

    def rerank(
        self,
        pairs: Any,
        recent: Any = None,
        *,
        k: int | None = None,
        new_only: bool = False,
        explain: bool = False,
        **filters: Any,
    ) -> pd.DataFrame:
        """Score and sort the caller's candidates for each query.

        Closed POIs, and private POIs that the user has not visited, are dropped.

        Args:
            pairs: A table with `user` and `poi`, and optionally `query`, `time` or `slot`, and the
                user's `lat` and `lon`. Without `query`, pairs that agree in those form one query.
            k: The maximum length of a list.
            recent, new_only, explain, filters: As for `recommend`, but with no default radius.

        Returns:
            The columns of `recommend`, and `known`. A POI that the model does not know comes
            last, with `known` false and no score.

        Example:
            >>> model.rerank([{"user": 42, "poi": poi} for poi in (-1, 17)])["known"].tolist()
            [True, False]
        """
        k = None if k is None else check_positive_integer(k, "k")
        state = self._get_fitted()
        return rerank_pairs(state, pairs, recent, k, new_only, Filters(**filters), explain)

    def similar(self, pois: Any, k: int = 10, **filters: Any) -> pd.DataFrame:
        """Return the public POIs with the highest cosine similarity to each of `pois`.

        Args:
            pois: One id or several. A private POI, or one with few visitors, gets no list.
            k: The length of a list.
            filters: Those of `recommend`, from `near` to `deny`.

        Returns:
            `similar_to`, `rank`, `poi`, `score` and the POI's attributes.

        Example:
            >>> most_visited = lbsn.checkins["poi"].mode()[0]
            >>> model.similar(most_visited, k=2, category="Cafe")["category"].tolist()
            ['Cafe', 'Cafe']
        """
        state, k = self._get_fitted(), check_positive_integer(k, "k")
        with torch.no_grad(), use_float32():
            return find_similar(state, pois, k, Filters(**filters))

    def embeddings(self, kind: str = POI) -> pd.DataFrame:
        """Return the embedding of each `"poi"`, `"user"` or `"slot"`, indexed by id.

        The privacy rule does not apply, so protect the result like the model file.
        """
        scorer = self._get_fitted().scorer
        with torch.no_grad(), use_float32():
            return build_embedding_table(scorer.lbsn, scorer.vectors(), kind)

    # The following methods use node indices and tensors, for evaluation and training.

    def user_rows(self, users: Any) -> Tensor:
        """Return the node index of each user id; `num_users` for an unknown id."""
        lbsn = self.lbsn
        return torch.from_numpy(lbsn.user_ids.rows(users) % (lbsn.num_users + 1)).to(self.device)

    def encode_recent(
        self, checkins: pd.DataFrame, as_served: bool = False
    ) -> tuple[Recent, NewPOIs]:
        """Convert rows with the columns of `LBSN.checkins` to `Recent`, and return their new POIs.

        Args:
            checkins: The rows, whose order is kept.
            as_served: Treat a private POI as new for a user who has no stored visit to it.
        """
        state, table = self._get_fitted(), recent_rows.convert_checkins(checkins)
        users = recent_rows.index_ids(table.user, state.catalog.lbsn.user_ids, {})
        rows = recent_rows.index_recent(table, users, state, as_served)
        rows = recent_rows.complete_recent_times(rows, state, needs_instants=False)
        return recent_rows.convert_to_tensors(rows, state, as_served)

    def restrict(
        self,
        queries: Queries,
        as_served: bool = True,
        new_pois: NewPOIs | None = None,
        **filters: Any,
    ) -> Queries:
        """Return `queries` with the filters of `recommend`, except `max_per_category`.

        Args:
            queries: The batch.
            as_served: Also apply the privacy rule, and exclude closed POIs.
            new_pois: The second result of `encode_recent`, if the queries have recent rows.
            filters: As for `recommend`.
        """
        state, parsed = self._get_fitted(), Filters(**filters)
        circles = parsed.resolve_circles(len(queries), state.catalog)
        if parsed.near is not None:
            device = queries.user.device
            centers, radii = (torch.from_numpy(array).float().to(device) for array in circles)
            queries = replace(queries, pos=centers, radius_km=radii)
        min_visitors = state.scorer.min_visitors if as_served else None
        return apply_filters(queries, parsed, state.catalog, new_pois, min_visitors)

    def rank(self, queries: Queries, max_per_category: int | None = None) -> tuple[Tensor, Tensor]:
        """Return the top `queries.k` POIs that pass the batch's own filters, and their scores.

        Shapes:
            Both results are `[queries, k]`. A short list is padded with `NO_POI`.

        Example:
            >>> pois, scores = model.rank(Queries.of(model.user_rows([42]), k=5))
            >>> pois.shape
            torch.Size([1, 5])
        """
        state = self._get_fitted()
        validate_queries(queries, state.catalog.lbsn.num_users, state.catalog.num_pois)
        if len(queries) * queries.k > _MAX_RANK_ELEMENTS:
            raise InputError(
                f"Queries.k is {queries.k:,}, so the results would have over "
                f"{_MAX_RANK_ELEMENTS:,} elements. Lower it, or split the batch."
            )
        if max_per_category is not None:
            check_positive_integer(max_per_category, "max_per_category")
        request = Request(state, queries.to(state.scorer.device), None, max_per_category)
        pois, scores = (torch.from_numpy(x).to(queries.user.device) for x in rank_request(request))
        return pois, scores

    if not TYPE_CHECKING:  # With these methods, a type checker would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            """Read an attribute of the current scorer."""
            if (fitted := self._fitted) is not None and name in vars(fitted.scorer):
                return vars(fitted.scorer)[name]
            if name in ("lbsn", "history", "state"):
                raise NotFittedError(_NOT_FITTED_MESSAGE)
            return object.__getattribute__(self, name)

        def __setattr__(self, name: str, value: Any) -> None:
            """Set an attribute, such as `min_visitors`, also for all later requests."""
            object.__setattr__(self, name, value)
            if self._fitted is not None:
                with self._begin_write():
                    self._publish_scorer(_copy_scorer(self._fitted.scorer, **{name: value}))

    def _get_fitted(self) -> FittedState:
        if (fitted := self._fitted) is None:
            raise NotFittedError(_NOT_FITTED_MESSAGE)
        return fitted

    @contextmanager
    def _begin_write(self) -> Iterator[None]:
        """Exclude other writers, and suspend the caller's inference mode and precision."""
        lock = vars(self)["_write_lock"].lock
        with lock, propagate_interrupts(), torch.inference_mode(False), use_float32():
            yield

    def _create_scorer(self, lbsn: LBSN, device: torch.device) -> Self:
        """Return a private copy of the model with the data `lbsn`, and without cached values."""
        source = self if self._fitted is None else cast(Self, self._fitted.scorer)
        scorer = _copy_scorer(source, lbsn=lbsn, device=device)
        _clear_cached_properties(scorer)
        if self._fitted is None or source.lbsn is not lbsn or source.device != device:
            scorer.history = History(lbsn.to_hetero_data(relations=("friend",)).to(device))
        return scorer

    def _publish_scorer(self, scorer: Scorer) -> None:
        """Make `scorer` the version that answers all later requests."""
        current = self._fitted
        if (
            current
            and current.scorer.lbsn is scorer.lbsn
            and current.scorer.history is scorer.history
        ):
            fitted = replace(current, scorer=scorer)
        else:
            catalog = Catalog(scorer.lbsn)
            clock = Clock(scorer.lbsn, catalog.coordinates)
            fitted = FittedState(scorer, catalog, clock, Fallback(scorer.history, catalog))
        vars(self)["_fitted"] = fitted
        _clear_cached_properties(self)
        for name, value in vars(scorer).items():  # `__getattr__` is not called for these names.
            if name in vars(self) or hasattr(type(self), name):
                vars(self)[name] = value

    def _check_can_update(self) -> None:
        if not self.can_update:
            raise InputError(f"{self.name} cannot be updated. Fit it again on all the check-ins.")


def _copy_scorer[T: Scorer](source: T, **attributes: Any) -> T:
    """Return a shallow copy of `source` with other `attributes`."""
    scorer = object.__new__(type(source))
    vars(scorer).update(vars(source), **attributes)
    return scorer


def _clear_cached_properties(model: Scorer) -> None:
    for name in list(vars(model)):
        if isinstance(getattr(type(model), name, None), cached_property):
            vars(model).pop(name, None)


def _load_state(scorer: Scorer, state: State) -> None:
    """Move `state` to the scorer's device, except the tensors named `cache.*`, and prepare it."""
    scorer.state = {
        name: tensor.to("cpu" if name.startswith("cache.") else scorer.device)
        for name, tensor in state.items()
    }
    scorer.prepare()


def _join_processes(device: torch.device, distributed: bool) -> DistributedContext:
    return DistributedContext.join(device) if distributed else DistributedContext()
