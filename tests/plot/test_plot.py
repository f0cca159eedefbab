import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from lbsn_pyg import InputError, read
from lbsn_pyg.plot import plot_overview, plot_recommendations, save

NAMES = [r"$\frac{$ & $x$", "東京\x1b[31m\n<b>", None, "Far"]


@pytest.fixture(scope="module")
def lbsn():
    checkins = pd.DataFrame(
        {"user": ["$a^$", "$a^$", "$a^$", "b", "b", "b"], "poi": [1, 1, 2, 2, 3, 4]}
    )
    pois = pd.DataFrame(
        {
            "poi": [1, 2, 3, 4],
            "lat": [47, 47.01, None, 47.2],
            "lon": [2, 2.01, None, 2.2],
            "name": NAMES,
        }
    )
    return read(checkins, pois=pois)


def make_recommendations(user, *pois):
    return pd.DataFrame({"user": user, "rank": np.arange(len(pois)) + 1, "poi": pois})


def get_panels(figure):
    return {title: axes for axes in figure.axes if (title := axes.get_title("left"))}


def test_overview_panels_match_the_data(city):
    panels = get_panels(plot_overview(city))
    assert list(panels) == [
        "Hours of the week",
        "Public POIs",
        "Activity",
        "POIs shared with friends",
        "Slots shared with friends",
    ]
    time = city.checkins["time"].dt
    saturday_15h_count = ((time.day_of_week == 5) & (time.hour == 15)).sum()
    assert panels["Hours of the week"].images[0].get_array()[5, 15] == saturday_15h_count
    points = panels["Public POIs"].collections[0].get_offsets().tolist()
    visitors = city.checkins.groupby("poi", observed=True)["user"].nunique().to_numpy()
    assert sorted(points) == sorted(city.pois[visitors >= 3][["lon", "lat"]].to_numpy().tolist())
    activity = city.checkins["user"].value_counts()
    x, y = panels["Activity"].lines[0].get_data()
    assert y.tolist() == [(activity >= threshold).sum() for threshold in x]
    bars = panels["POIs shared with friends"].patches
    assert sum(bar.get_height() for bar in bars) == (activity > 0).sum()


@pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")
def test_overview_omits_panels_without_data(tmp_path):
    figure = plot_overview(read(pd.DataFrame({"user": [1], "poi": [1]})), "$x^$")
    assert list(get_panels(figure)) == ["Activity"]
    save(figure, tmp_path / "one.PNG")
    assert (tmp_path / "one.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")
def test_map_shows_history_and_ranks_and_escapes_names(lbsn, tmp_path):
    figure = plot_recommendations(lbsn, make_recommendations("$a^$", 4, 1, 3, 2))
    map_axes, list_axes = figure.axes
    assert {text.get_text(): text.xy for text in map_axes.texts} == {
        "1": (2.2, 47.2),
        "2": (2, 47),
        "4": (2.01, 47.01),
    }
    history = map_axes.collections[1]
    assert history.get_offsets().tolist() == [[2, 47], [2.01, 47.01]]
    assert history.get_sizes()[0] > history.get_sizes()[1]
    assert {"POI 3", "new, no coordinates"} <= {text.get_text() for text in list_axes.texts}
    save(figure, tmp_path / "map.svg")  # Raises if a name is parsed as mathtext.
    assert "\x1b" not in (tmp_path / "map.svg").read_text()
    assert map_axes.get_xlim()[0] < 2 < 2.2 < map_axes.get_xlim()[1]


def test_map_of_unknown_user_has_no_history(lbsn):
    map_axes = plot_recommendations(lbsn, make_recommendations("new", 3, 1)).axes[0]
    assert (len(map_axes.collections[1].get_offsets()), len(map_axes.texts)) == (0, 1)


def test_invalid_arguments_raise_input_error(lbsn, tmp_path):
    with pytest.raises(InputError, match="needs coordinates"):
        plot_recommendations(read(lbsn.checkins), make_recommendations("b", 1))
    with pytest.raises(InputError, match="no recommendation"):
        plot_recommendations(lbsn, make_recommendations("b"))
    with pytest.raises(InputError, match="one list"):
        plot_recommendations(lbsn, make_recommendations(["a", "b"], 1, 2))
    with pytest.raises(InputError, match=r"Use the suffix .png"):
        save(Figure(), tmp_path / "map.csv")
    assert not list(tmp_path.iterdir())


def test_map_omits_other_users_private_pois(lbsn):
    def get_points(**options):
        map_axes = plot_recommendations(lbsn, make_recommendations("$a^$", 1), **options).axes[0]
        return map_axes.collections[0].get_offsets().tolist()

    assert get_points() == [[2, 47], [2.01, 47.01]]
    assert [2.2, 47.2] in get_points(min_visitors=1)


def test_badges_do_not_overlap():
    rows = pd.DataFrame({"user": 1, "poi": range(16), "lat": [47.0] * 15 + [47.1], "lon": 2.0})
    figure = plot_recommendations(read(rows), make_recommendations(1, *range(16)))
    figure.draw_without_rendering()
    boxes = [text.get_bbox_patch().get_window_extent() for text in figure.axes[0].texts]
    centers = np.array([box.get_points().mean(0) for box in boxes])
    distances = np.linalg.norm(centers[:, None] - centers, axis=2)[np.triu_indices(16, 1)]
    assert distances.min() >= 0.95 * max(box.width for box in boxes)


def test_recent_poi_is_labelled_as_visited(lbsn):
    figure = plot_recommendations(lbsn, make_recommendations("guest", 1, 2), recent_pois=[2, 99])
    notes = [text.get_text() for text in figure.axes[1].texts][2::3]
    assert notes[0] == "new"
    assert notes[1].startswith("visited 1")
