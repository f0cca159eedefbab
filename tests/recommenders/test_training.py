import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F

import lbsn_pyg
from lbsn_pyg import InputError
from lbsn_pyg.nn import HGCNR, LightDGI
from lbsn_pyg.recommenders import EmbeddingRecommender, Objective, Trained
from lbsn_pyg.recommenders.training.loop import train


class LinearObjective(Objective):
    """An objective with one step per epoch, which adds `lr` to the scalar `weight`."""

    def __init__(self, lr=1.0):
        super().__init__()
        self.weight, self.lr = torch.nn.Parameter(torch.zeros(())), lr

    def batches(self):
        return [None]

    def optimizers(self):
        return [torch.optim.SGD(self.parameters(), self.lr)]

    def forward(self, batch):
        return -self.weight

    def export(self):
        return {"weight": self.weight}


class LinearRecommender(Trained):
    def objective(self, data):
        return LinearObjective()


def test_early_stopping_returns_the_best_epoch():
    objective = LinearObjective()
    state, epoch = train(objective, 50, lambda state: -abs(state["weight"] - 4), patience=3)
    assert (state["weight"], epoch, objective.weight) == (4, 4, 7)


def test_moving_average_is_validated_and_exported_but_not_optimized():
    objective, validated_weights = LinearObjective(), []
    objective.averaging = 0.75

    def validate(state):
        validated_weights.append(objective.weight.item())
        return float(state["weight"])

    state, _ = train(objective, 5, validate)
    # The closed form of the moving average of 1, 2, ..., step.
    expected = [step - 3 * (1 - 0.75 ** (step - 1)) for step in range(1, 6)]
    assert validated_weights == pytest.approx(expected)
    assert state["weight"].item() == objective.weight.item() == pytest.approx(expected[-1])


@pytest.mark.parametrize("default_dtype", [torch.float32, torch.float64])
def test_fit_does_not_change_global_dtype_or_rng_state(city, default_dtype, monkeypatch):
    dtypes = {}

    class DtypeRecorder(Trained):
        def objective(self, data):
            dtypes["implicit"] = torch.nn.Linear(2, 2).weight.dtype, (torch.arange(3) / 2).dtype
            dtypes["explicit"] = torch.ones(2).double().exp().dtype
            with ThreadPoolExecutor() as pool:
                dtypes["other_thread"] = pool.submit(torch.ones, 1).result().dtype
            return LinearObjective()

    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: pytest.fail("seeds every GPU"))
    rng_state = torch.get_rng_state()
    torch.set_default_dtype(default_dtype)
    try:
        DtypeRecorder(epochs=1).fit(city, "cpu")
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert dtypes["implicit"] == (torch.float32, torch.float32)
    assert (dtypes["explicit"], dtypes["other_thread"]) == (torch.float64, default_dtype)


def test_infinite_loss_raises_input_error():
    with pytest.raises(InputError, match=r"diverged.*-inf"):
        train(LinearObjective(lr=3e38), 5)


def test_fit_selects_the_best_validation_epoch_and_retrains_on_all_rows(city):
    row_counts = []

    class PeakObjective(LinearObjective):
        """Ranks the most visited POIs first after epoch 3, and last after any other epoch."""

        def __init__(self, data):
            super().__init__()
            self.num_users = data["user"].num_nodes
            self.popularity = data.checkin_poi.bincount(minlength=data["poi"].num_nodes).float()

        def export(self):
            sign = 1 if self.weight == 3 else -1
            return {"user": torch.ones(self.num_users, 1), "poi": sign * self.popularity[:, None]}

    @dataclass(kw_only=True, eq=False)
    class PeakRecommender(Trained, EmbeddingRecommender):
        def objective(self, data):
            row_counts.append(len(data.checkin_user))
            return PeakObjective(data)

    model = PeakRecommender(patience=4, liked_only=False).fit(city, "cpu")
    assert model.state["epochs"] == 3
    assert model.state["poi"].sum() == len(city.checkins)
    assert row_counts == [len(city.checkins) * 8 // 9, len(city.checkins)]


@pytest.mark.parametrize(("name", "module_class"), [("saprec", LightDGI), ("hgcnr", HGCNR)])
def test_module_reproduces_the_exported_embeddings(city, name, module_class):
    options = {"num_subgraphs": 64} if name == "saprec" else {"channels": 8, "steps_per_epoch": 3}
    model = pickle.loads(pickle.dumps(lbsn_pyg.fit(city, name, device="cpu", epochs=1, **options)))
    assert isinstance(model.module, module_class)
    embeddings = model.module(model.graph(city))["poi"]
    torch.testing.assert_close(F.normalize(embeddings), F.normalize(model.state["poi"]))

    resumed = lbsn_pyg.fit(
        city, name, 7, device="cpu", epochs=0, start_from=model.module, **options
    )
    torch.testing.assert_close(resumed.state["poi"], model.state["poi"])


def test_start_from_resumes_training_without_modifying_the_module(city):
    model = LinearRecommender(epochs=3).fit(city, "cpu")
    initial_module = model.module
    assert model.fit(city, "cpu", start_from=initial_module).module.weight == 6
    assert model.fit(city, "cpu", start_from=initial_module.state_dict()).state["weight"] == 6
    assert model.fit(city, "cpu").module.weight == initial_module.weight == 3


def test_invalid_start_from_raises_input_error(city):
    for model, message in [
        (LinearRecommender(), "requires `epochs`"),
        (lbsn_pyg.recommenders.create("bpr", epochs=1), "same users"),
        (lbsn_pyg.recommenders.create("popular"), "start_from"),
    ]:
        with pytest.raises(InputError, match=message):
            model.fit(city, start_from=LinearObjective())


def test_loaded_model_has_no_module(city, tmp_path):
    lbsn_pyg.fit(city, "bpr", epochs=0).save(tmp_path / "model")
    with pytest.raises(InputError, match="only after `fit`"):
        _ = lbsn_pyg.load(tmp_path / "model").module
