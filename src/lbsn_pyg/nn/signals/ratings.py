"""Features and evidence from ratings."""

from typing import override

import numpy as np
from torch import Tensor

from lbsn_pyg.history.context import Context
from lbsn_pyg.history.history import History
from lbsn_pyg.nn.signals.base import (
    Evidence,
    Features,
    PackedFeatures,
    Signal,
    make_feature_dtype,
    pack_columns,
)

_MAX_LIKES_PER_USER, _MAX_USERS_PER_POI, _NUM_NEIGHBORS = 64, 128, 32
_PRIOR_RATING_COUNT = 2
_LIKE_RATE_POWER = 1.5
"""A POI's odds are multiplied by its share of positive ratings to this power."""

_OWN_DISLIKE_PENALTY = 8.0  # In log-odds.
_DISLIKE_FEATURE = make_feature_dtype("own_dislike")


class Ratings(Signal):
    """A POI's ratings, the user's own rating, and the POIs liked by users with the same likes.

    Example:
        User 0 disliked POI 0, so it gets a much lower bias than POI 1.

        >>> from lbsn_pyg.nn.signals import Queries
        >>> rows = pd.DataFrame({"user": [0, 1, 1], "poi": [0, 0, 1], "rating": [1, 5, 5]})
        >>> history = History(lbsn_pyg.LBSN(rows).to_hetero_data())
        >>> context = Context(history, Queries.of(torch.tensor([0])))
        >>> Ratings(history).bias(context, torch.tensor([[0, 1]])).round().tolist()
        [[-9.0, -0.0]]
    """

    name = "ratings"

    @override
    @staticmethod
    def applies(history: History) -> bool:
        return history.rating is not None

    @override
    def prepare(self) -> None:
        history, visits = self.history, self.history.visits
        assert history.rating is not None
        assert history.disliked is not None
        rating_count = history.sum_by_pair((history.rating > 0).float()).numpy()
        is_rated = rating_count > 0
        # Average within each (user, POI) pair, so that a user's repeated ratings count once.
        rating, disliked = (
            history.sum_by_pair(values).numpy() / rating_count.clip(min=1)
            for values in (history.rating, history.disliked.float())
        )
        mean_rating, mean_dislike = (x.sum() / max(is_rated.sum(), 1) for x in (rating, disliked))
        residual = (rating - mean_rating) * is_rated
        rater_count = history.sum_over_visitors(is_rated) + _PRIOR_RATING_COUNT
        dislike_count = history.sum_over_visitors(disliked) + _PRIOR_RATING_COUNT * mean_dislike
        # The last entry applies to the POIs that exist only in `recent`.
        like_rate = 1 - np.append(dislike_count / rater_count, mean_dislike)
        self._log_like_rate = np.log(like_rate.clip(min=1e-3), dtype=np.float32)
        mean_residual = history.sum_over_visitors(residual) / rater_count
        self._poi_features = pack_columns(
            {"mean_residual": mean_residual, "like_rate": self._log_like_rate[:-1]}
        )

        # A like is the amount by which a rating exceeds the user's own smoothed mean.
        residual_sum, rated_count = (visits.with_values(x).sum_rows() for x in (residual, is_rated))
        user_bias = (residual_sum / (rated_count + _PRIOR_RATING_COUNT)).numpy()
        excess = (residual - user_bias.repeat(history.user_degree)).clip(min=0)
        likes = visits.with_values(excess * is_rated * (disliked < 0.5))
        likes = likes.keep_top_k(_MAX_LIKES_PER_USER)
        self._likes = likes.scale(rows=(likes.sum_rows().numpy() + 0.1) ** -0.5)
        self._liked_by = self._likes.t().normalize_rows(1e-9).keep_top_k(_MAX_USERS_PER_POI)

    @override
    def evidence(self, context: Context) -> dict[str, Evidence]:
        liked = context.weight_visited_pois(1 - context.places["disliked"])
        neighbors = liked.keep_top_k(_MAX_LIKES_PER_USER).multiply_top_k(
            self._liked_by, _NUM_NEIGHBORS, exclude=context.user_indicator
        )
        reason = "rated well by people who like your places"
        return {"neighbor_likes": Evidence(neighbors, self._likes, 0.25, reason, min_sources=3)}

    @override
    def describe(self, context: Context, poi: Tensor) -> Features:
        own_dislike = _get_own_dislike(context, poi).view(_DISLIKE_FEATURE)
        return PackedFeatures([self._poi_features.take(poi.numpy()), own_dislike])

    @override
    def describe_checkins(self, context: Context) -> Features:
        return {"is_disliked": context.checkins["disliked"]}

    @override
    def bias(self, context: Context, poi: Tensor) -> np.ndarray:
        log_odds = _LIKE_RATE_POWER * self._log_like_rate.take(poi.numpy(), mode="clip")
        return log_odds - _OWN_DISLIKE_PENALTY * _get_own_dislike(context, poi)


def _get_own_dislike(context: Context, poi: Tensor) -> np.ndarray:
    """Return the `disliked` share of each `poi`. The index -1 reads a padding record's 0."""
    query = np.arange(len(context))[:, None]
    return context.places["disliked"][query, context.find_visited(poi.numpy())]
