"""Define the models, data sets and metrics of each experiment that accuracy.py runs."""

from dataclasses import dataclass, field

from lbsn_pyg import LBSN
from lbsn_pyg.nn.models.hgcnr_views import VIEWS
from lbsn_pyg.recommenders import HGCNRRecommender, Recommender, create
from lbsn_pyg.schema import RELATIONS


@dataclass(frozen=True)
class Experiment:
    """An evaluation of each of `models` on each of `datasets`.

    Attributes:
        title: The heading of the tables and the chart.
        datasets: Specifications for `trials.load_protocol`.
        models: Unfitted models by label. In a sweep, a label is (curve label, option value).
        metrics: The table's columns. The first is plotted and compared with `reference`.
        reference: The label of the model that the others are compared with.
        num_seeds: The number of fits of each model.
        swept_option: The x-axis label, if the models differ in the value of one option.
        published_results: The paper's results, by data set, column and model label.
    """

    title: str
    datasets: tuple[str, ...]
    models: dict[object, Recommender]
    metrics: tuple[str, ...]
    reference: object
    num_seeds: int = 1
    swept_option: str | None = None
    published_results: dict[str, dict[str, dict[str, str]]] = field(default_factory=dict)


def create_default_models(*names):
    """Return the models `names` with default options, by name."""
    return {name: create(name) for name in names}


def create_variants(name, options_by_label, **shared_options):
    """Return a model `name` for each entry of `options_by_label`."""
    return {
        label: create(name, **shared_options, **options)
        for label, options in options_by_label.items()
    }


def exclude_names(names, *excluded):
    """Return `names` without `excluded`, in order."""
    return tuple(name for name in names if name not in excluded)


def parse_column(labels, text):
    """Return the comma-separated cells of `text` by label."""
    return dict(zip(labels, text.split(", "), strict=True))


HIT_METRICS = ("Hit@10", "Hit@20", "MRR@20", "first-visit Hit@10")
RECALL_METRICS = ("Recall@20", "Precision@20", "NDCG@20")
METRICS_BY_TASK = {
    "visit": HIT_METRICS,
    "next": ("Hit@1", "Hit@5", "Hit@10", "MRR@20"),
    "discover": RECALL_METRICS,
}
VISIT_DATASETS, DISCOVER_DATASETS = ("nyc", "jakarta"), ("foursquare-ca", "gowalla-5628")

# SAPRec's equation 10 has two interpretations, so its claims are tested under both.
EQUATION_10_OPTIONS = {"saprec": {}, "as printed": {"sigmoid_summary": False}}
SAMPLERS = ("random-walk", "node-hop", "user-walk")
MODALITIES = {
    "gamma: all": RELATIONS,
    "alpha: no POI-slot": exclude_names(RELATIONS, "busy_at"),
    "beta: no POI-slot or user-slot": exclude_names(RELATIONS, "busy_at", "active_at"),
    "theta: friends and visits": ("friend", "visits"),
}


def create_saprec_variants(options_by_label, make_label="{}, {}".format):
    """Return a `saprec` model for each interpretation and each entry of `options_by_label`."""
    return {
        make_label(interpretation, name): create("saprec", **summary_options, **options)
        for interpretation, summary_options in EQUATION_10_OPTIONS.items()
        for name, options in options_by_label.items()
    }


SAMPLER_VARIANTS = create_saprec_variants({name: {"sampler": name} for name in SAMPLERS})
TABLE_3_LABELS = ("netmf", "dhne", "lbsn2vec++", "imp-gcn", *list(SAMPLER_VARIANTS)[3:])

SAPREC_EXPERIMENTS = {
    "saprec-table-3": Experiment(
        "SAPRec's Table 3: samplers and baselines",
        VISIT_DATASETS,
        create_default_models("popular", "habit", "netmf")
        | {"netmf, tuned": create("netmf", window=1, num_eigenpairs=512)}
        | create_default_models("dhne", "lbsn2vec++", "imp-gcn")
        | SAMPLER_VARIANTS
        | {"saprec, untrained": create("saprec", epochs=0)}
        | create_default_models("saprec-rank", "hybrid"),
        ("Hit@10", "known-user Hit@10", *HIT_METRICS[1:]),
        reference="habit",
        published_results={
            "nyc": {
                '"TKY" at 10 / 20': parse_column(
                    TABLE_3_LABELS,
                    ".009 / .011, .011 / .013, .019 / .020, .025 / .030, "
                    ".030 / .033, .025 / .028, .025 / .028",
                ),
                '"NY" at 10 / 20': parse_column(
                    TABLE_3_LABELS,
                    ".014 / .018, .012 / .015, .014 / .016, .017 / .021, "
                    ".017 / .025, .014 / .023, .014 / .018",
                ),
            },
            "jakarta": {
                '"JK" at 10 / 20': parse_column(
                    TABLE_3_LABELS,
                    ".012 / .015, .015 / .019, .016 / .031, .025 / .031, "
                    ".022 / .028, .025 / .031, .024 / .032",
                ),
            },
        },
    ),
    "saprec-table-4": Experiment(
        "SAPRec's Table 4: a feature transformation",
        VISIT_DATASETS,
        create_saprec_variants(
            {
                "without": {"sampler": "user-walk"},
                "with": {"sampler": "user-walk", "feature_transform": True},
            }
        ),
        ("Hit@10", "Hit@5", "Hit@20", "Hit@50"),
        reference="saprec, without",
        num_seeds=3,
        published_results={
            "nyc": {
                '"TKY" at 10 / 5 / 20 / 50': {
                    "as printed, without": ".025 / .021 / .028 / .031",
                    "as printed, with": ".017 / .016 / .019 / .023",
                }
            }
        },
    ),
    "saprec-figure-5": Experiment(
        "SAPRec's figure 5: samplers",
        VISIT_DATASETS,
        SAMPLER_VARIANTS,
        HIT_METRICS[:2],
        "saprec, random-walk",
        num_seeds=3,
    ),
    "saprec-figure-6": Experiment(
        "SAPRec's figure 6: modalities",
        ("nyc",),
        create_saprec_variants(
            {name: {"relations": relations} for name, relations in MODALITIES.items()}
        ),
        HIT_METRICS[:2],
        reference="saprec, gamma: all",
        num_seeds=3,
    ),
    "saprec-figure-7": Experiment(
        "SAPRec's figure 7: dimension",
        ("nyc",),
        create_saprec_variants(
            {dim: {"dim": dim} for dim in (32, 64, 128, 256, 512)}, make_label=lambda *parts: parts
        ),
        HIT_METRICS[:2],
        reference=("saprec", 128),
        num_seeds=3,
        swept_option="dimension",
    ),
}

FULL_MODEL = {"hgcnr": {}}
NO_SOCIAL_VIEW = {"no social view": {"views": exclude_names(VIEWS, "social")}}
NO_CONSECUTIVE_VISITS = {"no consecutive visits": {"window_hours": 0.0}}
UNLAYERED = {"Nou": {"unlayered": "user"}, "Nop": {"unlayered": "poi"}}
ALL_VISITS_POSITIVE = {"every visit a positive": {"liked_only": False}}
SMALL_MODEL_OPTIONS = {"channels": 32, "pool_size": 256, "epochs": 10}


@dataclass(kw_only=True, eq=False)
class ShuffledRatingsHGCNR(HGCNRRecommender):
    """Control model that trains on randomly permuted ratings."""

    def learn(self, lbsn):
        rating = lbsn.checkins["rating"].sample(frac=1, random_state=self.seed).to_numpy()
        return super().learn(LBSN(lbsn.checkins.assign(rating=rating), lbsn.friends))


def create_simulated_ablation(signal, options_by_label):
    """Return an ablation of `hgcnr` on the simulated data set `planted-{signal}`."""
    title = f"HGCNR's views on the simulated data set planted-{signal}"
    # Without a rating signal, every visit is a positive, in training as in the test rows.
    shared_options = (
        SMALL_MODEL_OPTIONS if signal == "ratings" else SMALL_MODEL_OPTIONS | {"liked_only": False}
    )
    models = create_variants("hgcnr", FULL_MODEL | options_by_label, **shared_options)
    return Experiment(title, (f"planted-{signal}",), models, RECALL_METRICS, "hgcnr", num_seeds=3)


HGCNR_EXPERIMENTS = {
    "hgcnr-figure-8": Experiment(
        "HGCNR's figure 8: baselines",
        DISCOVER_DATASETS,
        create_default_models(
            "popular", "habit", "bpr", "usg", "geomf", "geoie", "lightgcn", "chebycf"
        )
        | {"usg, tuned": create("usg", geographic=0.3)}
        | {"chebycf, tuned": create("chebycf", num_modes=64)}
        | create_default_models("hgcnr", "hybrid"),
        RECALL_METRICS,
        reference="hgcnr",
    ),
    "hgcnr-figure-4": Experiment(
        "HGCNR's figure 4: depth",
        ("foursquare-ca",),
        create_variants("hgcnr", {("hgcnr", n): {"num_layers": n} for n in range(1, 6)}),
        RECALL_METRICS,
        reference=("hgcnr", 3),
        num_seeds=3,
        swept_option="layers",
    ),
    "hgcnr-figure-5": Experiment(
        "HGCNR's figure 5: removed views",
        DISCOVER_DATASETS,
        create_variants("hgcnr", FULL_MODEL | NO_SOCIAL_VIEW),
        RECALL_METRICS,
        reference="hgcnr",
        num_seeds=3,
    ),
    "hgcnr-consecutive": Experiment(
        "HGCNR's consecutive check-ins",
        ("gowalla-nyc:discover",),
        create_default_models("popular", "habit", "hybrid")
        | create_variants("hgcnr", FULL_MODEL | NO_SOCIAL_VIEW | NO_CONSECUTIVE_VISITS | UNLAYERED),
        RECALL_METRICS,
        reference="hgcnr",
        num_seeds=3,
    ),
    "hgcnr-ratings": create_simulated_ablation(
        "ratings",
        {
            "no user rating view": {"views": exclude_names(VIEWS, "user_rating")},
            "no POI rating view": {"views": exclude_names(VIEWS, "poi_rating")},
            "no social or user rating view": {
                "views": exclude_names(VIEWS, "social", "user_rating")
            },
            "no ratings at all": {
                "views": exclude_names(VIEWS, "user_rating", "poi_rating"),
                "rating_weight": 0.0,
                "liked_only": False,
            },
            **UNLAYERED,
        },
    ),
    "hgcnr-shuffled-ratings": Experiment(
        "HGCNR with true and with shuffled ratings",
        ("planted-ratings",),
        create_variants("hgcnr", FULL_MODEL | ALL_VISITS_POSITIVE, **SMALL_MODEL_OPTIONS)
        | {"shuffled ratings": ShuffledRatingsHGCNR(**SMALL_MODEL_OPTIONS)}
        | {
            "every visit a positive, shuffled ratings": ShuffledRatingsHGCNR(
                liked_only=False, **SMALL_MODEL_OPTIONS
            )
        },
        RECALL_METRICS,
        reference="hgcnr",
        num_seeds=3,
    ),
    "hgcnr-friends": create_simulated_ablation("friends", NO_SOCIAL_VIEW),
    "hgcnr-sequels": create_simulated_ablation("sequels", NO_CONSECUTIVE_VISITS),
    "hgcnr-figure-6": Experiment(
        "HGCNR's figure 6: unlayered sides",
        DISCOVER_DATASETS,
        create_variants("hgcnr", FULL_MODEL | UNLAYERED),
        RECALL_METRICS,
        reference="hgcnr",
        num_seeds=3,
    ),
    "hgcnr-figure-7": Experiment(
        "HGCNR's figure 7: dimension",
        ("foursquare-ca",),
        create_variants("hgcnr", {("hgcnr", n): {"channels": n} for n in (32, 64, 128, 256, 512)}),
        RECALL_METRICS,
        reference=("hgcnr", 128),
        swept_option="dimension",
    ),
}

PAPER_SETTINGS = {
    "random matrices, plain L2": {"identity_init": False, "matrix_l2": None},
    "plain L2": {"matrix_l2": None},
    "learning rate 0.001": {"lr": 0.001},
    "one negative": {"pool_size": None},
    "ReLU": {"activation": "relu"},
    "batch left in the graph": {"hide_batch": False},
    "dropout 0.2": {"dropout": 0.2},
    "no averaging": {"averaging": 0.0},
    "128 channels": {"channels": 128},
}
PAPER_SETTINGS["all of these"] = {
    name: value for options in PAPER_SETTINGS.values() for name, value in options.items()
}
GRAPH_SIGNALS = ("similar_users", "similar_pois", "low_rank")


def create_hybrid_ablation(dataset, metrics, *signals):
    """Return an experiment on validation rows that disables each of `signals` in turn."""
    ablations = {
        f"no {name}": {"without": GRAPH_SIGNALS if name == "graph" else name} for name in signals
    }
    models = create_variants(
        "hybrid", {"hybrid": {}} | ablations | {"untrained": {"max_epochs": 0}}
    )
    datasets = (f"{dataset}:validation",)
    return Experiment("Ablation of hybrid's signals", datasets, models, metrics, reference="hybrid")


OTHER_EXPERIMENTS = {
    "next": Experiment(
        "The next task",
        ("getnext-nyc:published", "gowalla-nyc:next", "gowalla-8685:next"),
        create_default_models("popular", "habit", "hybrid"),
        METRICS_BY_TASK["next"],
        reference="habit",
        num_seeds=3,
    ),
    "default-visit": Experiment(
        "The default model on the visit task",
        (*VISIT_DATASETS, "gowalla-nyc"),
        create_default_models("popular", "habit", "hybrid"),
        HIT_METRICS,
        reference="habit",
    ),
    "default-discover": Experiment(
        "The default model on the discover task",
        (*DISCOVER_DATASETS, "lightgcn-gowalla"),
        create_default_models("popular", "hybrid"),
        RECALL_METRICS,
        reference="popular",
    ),
    "gowalla-nyc": Experiment(
        "The visit task on gowalla-nyc",
        ("gowalla-nyc",),
        create_default_models("popular", "habit", "saprec", "saprec-rank", "hybrid"),
        HIT_METRICS,
        reference="habit",
    ),
    "lightgcn-gowalla": Experiment(
        "The discover task on lightgcn-gowalla",
        ("lightgcn-gowalla",),
        create_default_models("popular", "habit", "chebycf", "hybrid"),
        RECALL_METRICS,
        reference="chebycf",
    ),
    "infomax": Experiment(
        "saprec-rank with and without lightDGI's loss",
        VISIT_DATASETS,
        create_variants(
            "saprec-rank",
            {
                "no infomax": {"infomax_weight": 0},
                "user-walk": {},
                "node-hop": {"sampler": "node-hop", "batch_size": 16},
                "random-walk": {"sampler": "random-walk", "batch_size": 8},
                "user-walk, weight 10": {"infomax_weight": 10},
            },
            epochs=12,
        ),
        ("Hit@10", "sparse-user Hit@10"),
        reference="no infomax",
    ),
    "departures": Experiment(
        "hgcnr with each departure from the paper reverted",
        ("foursquare-ca:validation",),
        create_variants("hgcnr", FULL_MODEL | PAPER_SETTINGS, epochs=15),
        RECALL_METRICS[:1],
        reference="hgcnr",
    ),
    "sampled-hgcnr": Experiment(
        "hgcnr on sampled subgraphs",
        DISCOVER_DATASETS,
        create_variants("hgcnr", FULL_MODEL | {"sampled": {"sampled": True}}),
        RECALL_METRICS,
        reference="hgcnr",
    ),
    "hybrid-next": create_hybrid_ablation(
        "gowalla-nyc:next",
        ("Hit@1", "Hit@10"),
        *("hours", "habits", "graph", "distances", "popularity", "friends", "transitions"),
    ),
    "hybrid-discover": create_hybrid_ablation(
        "foursquare-ca",
        RECALL_METRICS[:1],
        *("habits", "graph", "distances", "popularity", "friends", "categories"),
    ),
}

EXPERIMENTS = SAPREC_EXPERIMENTS | HGCNR_EXPERIMENTS | OTHER_EXPERIMENTS
