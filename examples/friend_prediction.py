"""Train a link predictor for friendships on the subgraphs of `RandomWalkLoader`.

An MLP scores a pair of users from weighted counts of the paths between them: through friends,
through shared POIs, and through co-locations (visits to one POI in the same time window).
benchmarks/friends.py evaluates it on real data.
"""

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch_geometric.nn import MLP
from torch_geometric.transforms import RandomLinkSplit

from lbsn_pyg.datasets import simulate_city
from lbsn_pyg.loader import RandomWalkLoader
from lbsn_pyg.schema import FRIEND, NUM_SLOTS

COLOCATION_WINDOW_HOURS = (1, 4, 24, 24 * 14)
SUPERVISION_FRACTION = 0.15  # Of the friendships, removed from the graph and used as labels.


def build_binary_matrix(row, column, num_rows, num_columns=None):
    """Return a sparse matrix with 1 at each distinct (`row`, `column`) pair."""
    shape = num_rows, num_columns or int(column.max()) + 1
    return (csr_array((np.ones(len(row)), (row, column)), shape) > 0).astype(np.float32)


def build_adjacency(edge_index, num_users):
    """Return the symmetric adjacency matrix of the friendships in `edge_index`."""
    matrix = build_binary_matrix(*np.asarray(edge_index), num_users, num_users)
    return matrix.maximum(matrix.T)


def normalize_columns(matrix):
    """Divide each column of `matrix` by its sum, if that exceeds 1."""
    return matrix @ diags_array(1 / matrix.sum(0).clip(min=1))


def build_incidence_matrices(data):
    """Return the user-by-POI matrix, then a user-by-(POI, window) matrix for each window length."""
    user, poi = data.checkin_user.numpy(), data.checkin_poi.numpy()
    # Check-ins are sorted by time, so unwrapping the hour of the week gives the elapsed hours.
    hour = np.unwrap(data.checkin_slot.numpy(), period=NUM_SLOTS).astype(int)
    columns = [poi]
    for window_hours in COLOCATION_WINDOW_HOURS:
        key = hour // window_hours * (poi.max() + 1) + poi
        columns.append(np.unique(key, return_inverse=True)[1])
    return [build_binary_matrix(user, column, data["user"].num_nodes) for column in columns]


class PairFeatures:
    """Path features of user pairs. Each is the dot product of rows of two sparse matrices."""

    def __init__(self, data, incidence_matrices):
        visits, same_hour, same_four_hours, *_ = incidence_matrices
        self.friends = friends = build_adjacency(data[FRIEND].edge_index, data["user"].num_nodes)
        one_hop = normalize_columns(friends)
        two_hops = one_hop @ friends
        colocations = normalize_columns(same_four_hours) @ same_four_hours.T
        colocations.setdiag(0)
        normalized_visits = normalize_columns(visits)
        friend_visits = friends @ normalized_visits
        self.factors = [
            # Paths of two, three and four friendships.
            (friends, friends),
            (one_hop, friends),
            (two_hops, one_hop),
            (normalize_columns(two_hops), two_hops),
            # Co-locations with the other user's friends, or with the same third user.
            (colocations, one_hop),
            (one_hop, colocations),
            (normalize_columns(colocations), colocations),
            # Visits to the POIs of the other user's friends.
            (friend_visits, visits),
            (visits, friend_visits),
            # Shared POIs and co-locations, unweighted and weighted by inverse frequency.
            (visits, visits),
            (same_hour, same_hour),
            *((normalize_columns(matrix), matrix) for matrix in incidence_matrices),
        ]
        matrices = friends, two_hops, colocations, normalized_visits, visits, same_hour
        degrees = np.stack([matrix.sum(1) for matrix in matrices], 1)
        self.user_features = torch.from_numpy(degrees).float().log1p()

    def __call__(self, source, target):
        """Return the features `[len(source), len(target), num_features]` of all pairs."""
        paths = [(left[source] @ right[target].T).toarray() for left, right in self.factors]
        paths = torch.from_numpy(np.stack(paths, 2)).float()
        endpoint_features = torch.broadcast_tensors(
            self.user_features[source, None], self.user_features[None, target]
        )
        return torch.cat([(100 * paths).log1p() / 2, *endpoint_features], 2)

    def compute_logits(self, network, source, target):
        """Return the logits of `network`, with self-loops and existing friendships masked."""
        mask = self.friends[source][:, target].toarray().astype(bool) | (source[:, None] == target)
        return network(self(source, target))[..., 0].masked_fill(torch.from_numpy(mask), -1e9)


def fit_link_predictor(data, epochs=10):
    """Train on `data`, and return a function from user indices to their scores for all users."""
    incidence_matrices = build_incidence_matrices(data)
    network = MLP([-1, 64, 32, 1], norm=None, act="silu")
    optimizer = torch.optim.AdamW(network.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    split_links = RandomLinkSplit(
        num_val=0,
        num_test=0,
        is_undirected=True,
        add_negative_train_samples=False,
        disjoint_train_ratio=SUPERVISION_FRACTION,
        edge_types=FRIEND,
    )
    for _ in range(epochs):
        graph = split_links(data)[0]  # Its `edge_label_index` holds the removed friendships.
        features = PairFeatures(graph, incidence_matrices)
        loader = RandomWalkLoader(
            graph, num_roots=400, walk_length=3, num_subgraphs=16, batch_size=1, input_nodes="user"
        )
        for batch in loader:
            pairs, users = batch[FRIEND].edge_label_index, batch["user"].n_id.numpy()
            source, target = torch.cat([pairs, pairs.flip(0)], 1).numpy()
            logits = features.compute_logits(network, users[source], users)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, torch.from_numpy(target)).backward()
            optimizer.step()
        scheduler.step()
    features, all_users = PairFeatures(data, incidence_matrices), np.arange(data["user"].num_nodes)
    return torch.no_grad()(lambda users: features.compute_logits(network, users, all_users))


def create_adamic_adar_scorer(friends):
    """Return a function from user indices to Adamic-Adar scores, with ties broken by degree."""
    degree = friends.sum(0)
    weighted = friends @ diags_array(1 / np.log(degree.clip(min=2)))
    return lambda users: (weighted[users] @ friends).toarray() + 1e-7 * degree.astype(float)


def compute_recall_at_10(score_users, friends, test_friends):
    """Return the mean Recall@10 of `test_friends`, ranking all users who are not in `friends`."""
    recalls, users = [], np.flatnonzero(test_friends.sum(1))
    for chunk in np.array_split(users, len(users) // 64 + 1):
        scores = np.asarray(score_users(chunk)).astype(float)
        scores[friends[chunk].nonzero()] = scores[np.arange(len(chunk)), chunk] = -np.inf
        labels = test_friends[chunk].toarray()
        top_index = np.lexsort([labels, -scores])[:, :10]  # Positives rank last among ties.
        recalls.append(np.take_along_axis(labels, top_index, 1).sum(1) / labels.sum(1))
    return np.concatenate(recalls).mean()


def split_friendships(data, test_fraction):
    """Return `data` without `test_fraction` of its friendships, and their adjacency matrix."""
    split_links = RandomLinkSplit(
        0, test_fraction, is_undirected=True, neg_sampling_ratio=0, edge_types=FRIEND
    )
    graph = split_links(data)[2]
    del graph[FRIEND].edge_label
    return graph, build_adjacency(graph[FRIEND].pop("edge_label_index"), data["user"].num_nodes)


if __name__ == "__main__":
    torch.manual_seed(0)
    city = simulate_city(400, 1000, 16_000, social=0.3)
    data, test_friends = split_friendships(city.to_hetero_data(relations=("friend", "visits")), 0.2)
    friends = build_adjacency(data[FRIEND].edge_index, city.num_users)
    scorers = {
        "Adamic-Adar": create_adamic_adar_scorer(friends),
        "MLP": fit_link_predictor(data, epochs=3),
    }
    for name, score_users in scorers.items():
        print(f"{name}: Recall@10 {compute_recall_at_10(score_users, friends, test_friends):.3f}")
