import io
import json

import pandas as pd
import pytest

from lbsn_pyg import InputError, evaluate
from lbsn_pyg.recommenders import Habit, Popular

SPECIAL_LABEL = "=[red]a_b|c & 5%\n\x1b\\{x}"


class FailingModel(Popular):
    def learn(self, lbsn):
        raise ValueError("<b>100% $wrong</b>")


@pytest.fixture(scope="module")
def report(city):
    return evaluate(
        city, {SPECIAL_LABEL: "habit", "broken": FailingModel()}, k=[1, 10], baselines="popular"
    )


@pytest.mark.parametrize("method", ["__repr__", "to_csv", "to_json", "to_markdown", "to_latex"])
def test_every_format_includes_metadata_and_errors(report, method):
    text = " ".join(getattr(report, method)().split())
    fingerprint = report.about["data"]["fingerprint"]
    for expected in (fingerprint, "the latest 10", "torch-geometric", "wrong"):
        assert expected in text
    disliked_count = report.about["data"]["disliked_checkins"]
    assert f"{disliked_count} are disliked" in text or f'"disliked": {disliked_count}' in text


def test_cell_shows_value_margin_and_significance(report):
    row = report.results.query("model != 'popular' and metric == 'Hit' and k == 10").iloc[0]
    cell = f"{row['value']:.4f} ±{row['high'] - row['value']:.4f}*".replace("0.", ".")
    assert cell in str(report)
    assert f"**{cell[:-1]}\\***" in report.to_markdown()


def test_labels_are_escaped_in_every_format(report):
    assert r"=[red]a_b|c & 5%  \{x}" in str(report)
    assert r"| =\[red\]a\_b\|c \& 5%  \\{x} |" in report.to_markdown()
    assert r"\<b\>100% \$wrong" in report.to_markdown()
    assert r"={[}red{]}a\_b\textbar{}c \& 5\%  \textbackslash{}\{x\} &" in report.to_latex()
    assert r"\textless{}b\textgreater{}100\% \$wrong" in report.to_latex()
    labels = set(pd.read_csv(io.StringIO(report.to_csv()))["model"])
    assert "'" + SPECIAL_LABEL.replace("\x1b", " ") in labels


def test_latex_is_one_labelled_table(report, tmp_path):
    report.save(tmp_path / "my {city}.tex")
    text = (tmp_path / "my {city}.tex").read_text()
    assert text.count(r"\begin{table}") == text.count(r"\begin{tabular}") == 1
    assert text.endswith("\\end{table}\n")
    assert r"\label{tab:my-city-}" in text
    assert all(title in text for title in ("All visits", "Repeat visits", "First visits"))
    assert "\\caption{Top 5\\%}\n\\label{tab:x}" in report.to_latex("tab:x", "Top 5%")


def test_csv_and_json_contain_all_results(report, tmp_path):
    for name in ("r.csv", "r.JSON"):
        report.save(tmp_path / name)
    rows = pd.read_csv(tmp_path / "r.csv").query("error.isna()")
    document = json.loads((tmp_path / "r.JSON").read_text(), parse_constant=pytest.fail)
    for saved in (rows, pd.DataFrame(document["results"])):
        for column in ("value", "low", "difference", "p_value"):
            assert saved[column].tolist() == pytest.approx(
                report.results[column].tolist(), nan_ok=True
            )
    assert document["models"][SPECIAL_LABEL] == {"min_visitors": 3, "half_life": Habit.half_life}


def test_showing_selects_the_printed_metrics(report):
    assert "NDCG@1 " not in str(report)
    assert "NDCG@1 " in str(report.showing("ndcg"))
    with pytest.raises(InputError, match="Unknown metric 'auc'"):
        report.showing("auc")


def test_report_renders_when_every_model_failed(city):
    report = evaluate(city, FailingModel(), baselines=())
    assert report.table.empty
    assert all("wrong" in text for text in (str(report), report.to_csv(), report.to_latex()))
