import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, roc_auc_score

from soup_hub.report.class_figures import (
    Predicted,
    confusion_figure,
    precision_recall_figure,
    reliability_figure,
    roc_figure,
)
from soup_hub.report.figures import diversity_figure, short_labels, size_figure
from soup_hub.store.soups import Trial
from tests.report.samples import candidate, change, predictions, soup_record

pytestmark = [pytest.mark.figures, pytest.mark.filterwarnings("error")]  # Matplotlib only warns when a layout collapses


@pytest.fixture
def drawn(tmp_path, monkeypatch):
    """Really draw a figure, and return its main axes."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *args, **kwargs: saved.append(self) or save(self, *args, **kwargs)
    )

    def draw(function, *args):
        function(tmp_path / "figure.png", *args)
        return saved[-1].axes[0]

    return draw


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_confusion_rows_are_true_classes(drawn):
    axes = drawn(confusion_figure, [[3, 1, 0], [0, 0, 0], [0, 0, 2]], ["a", r"$\frac$", "c"], "")
    assert {text.get_position(): text.get_text() for text in axes.texts} == {(0, 0): "3", (1, 0): "1", (2, 2): "2"}
    assert axes.images[0].get_array().tolist() == [[0.75, 0.25, 0], [None] * 3, [0, 0, 1]]
    assert texts(axes.get_yticklabels()) == ["a", r"$\frac$ (missing)", "c"]


def test_cut_and_undrawable_labels_stay_distinct():
    assert short_labels(["benign", "bénin"]) == ["benign", "bénin"]
    assert short_labels(["良性", "悪性"]) == ["0: ??", "1: ??"]
    assert len(set(short_labels(["x" * 40 + middle + "x" * 40 for middle in "ab"]))) == 2


def test_roc_of_two_classes_shows_both_unless_one_is_positive(drawn):
    positive = np.array([0.1, 0.4, 0.35, 0.8])
    scored = np.c_[1 - positive, positive], np.array([0, 0, 1, 1]), ["no", "_yes"]
    axes = drawn(roc_figure, Predicted(*scored), "")
    assert texts(axes.get_legend().texts) == ["no (0.750)", "_yes (0.750)"]
    axes = drawn(roc_figure, Predicted(*scored, "no"), "")
    assert texts(axes.get_legend().texts) == ["no (0.750)"]


def test_the_area_under_the_drawn_precision_is_its_average(drawn):
    probabilities, labels = predictions(2)
    axes = drawn(precision_recall_figure, Predicted(probabilities, labels, ["a", "b"], "a"), "")
    (recall, precision), expected = axes.lines[0].get_data(), average_precision_score(labels == 0, probabilities[:, 0])
    assert -np.diff(recall) @ precision[1:] == pytest.approx(expected)
    assert texts(axes.get_legend().texts) == [f"a ({expected:.3f})"]


def test_reliability_is_scikit_learns_and_also_drawn_for_equal_classes(drawn):
    probabilities, labels = predictions(2)
    rows = np.r_[0:200:2, 1:40:2]  # five of the first class to one of the second
    axes = drawn(reliability_figure, Predicted(probabilities[rows], labels[rows], ["a", "b"], "b"), "", True)
    for line, kept in zip(axes.lines, (rows, np.r_[0:200:2, np.tile(rows[100:], 5)]), strict=False):
        share, stated = calibration_curve(labels[kept], probabilities[kept, 1], n_bins=10)
        assert np.array(line.get_data()) == pytest.approx(np.array([stated, share]))


def test_roc_of_many_classes_names_the_weakest_and_the_missing(drawn):
    probabilities, labels = predictions(100, 1000)
    probabilities, labels = probabilities[labels > 0], labels[labels > 0]
    area, weakest = min((roc_auc_score(labels == index, probabilities[:, index]), index) for index in range(1, 100))
    scored = Predicted(probabilities, labels, [f"c{index}" for index in range(100)])
    legend = texts(drawn(roc_figure, scored, "").get_legend().texts)
    assert [legend[0], *legend[5:]] == [f"c{weakest} ({area:.3f})", "94 other classes", "c0 (missing)"]


def test_one_class_has_no_roc_curve(drawn):
    axes = drawn(roc_figure, Predicted(np.array([[0.9, 0.1], [0.6, 0.4]]), np.array([0, 0]), ["a", "b"]), "")
    assert texts(axes.texts) == ["No curve: the split holds one class"]


def test_chosen_candidates_are_marked_and_close_ones_share_a_label(drawn):
    points = [(1, 0.1, 0.4), (1, 0.101, 0.3), (0.8, 0.3, None), (0.7, 0.2, 0.3)]
    found = [change(candidate(rank, None, share), score=y, diversity=x) for rank, (y, x, share) in enumerate(points, 1)]
    axes = drawn(diversity_figure, soup_record(candidates=found, best_single=found[1].name))
    assert {points.get_label(): points.get_offsets().tolist() for points in axes.collections} == {
        "Not chosen": [[0.3, 0.8]],
        "In the soup": [[0.1, 1], [0.101, 1], [0.2, 0.7]],
        "Best single": [[0.101, 1]],
    }
    assert texts(axes.texts) == ["1, 2", "4"]
    assert max(axes.get_yticks()) == pytest.approx(1)


@pytest.mark.parametrize(("shipped", "star"), [("refresh", [[2, 0.85]]), ("average", None)])
def test_the_shipped_soup_is_starred_only_where_its_trial_is_known(drawn, shipped, star):
    trials = [(2, "average", 0.9), (2, "refresh", 0.85), (2, "average", 0.7), (1, "average", 0.8)]
    tried = [Trial(size=size, batchnorm=kind, accuracy=score, loss=0.3, score=score) for size, kind, score in trials]
    record = soup_record(trials=tried, ensemble_by_size=[0.8, 0.95], batchnorm=shipped)
    lines = {line.get_label(): line.get_xydata().tolist() for line in drawn(size_figure, record).lines}
    assert lines["Ensemble of the top candidates"] == [[1, 0.8], [2, 0.95]]
    assert lines["Soup, BatchNorm averaged"] == [[1, 0.8], [2, 0.7], [2, 0.9]]
    assert lines.get("Shipped soup") == star
