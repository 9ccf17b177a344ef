from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import binomtest

from soup_hub.federation.agreement import Agreement, median
from soup_hub.federation.choosing import TEMPERATURES, Ranked, choose, rank_rounds
from soup_hub.federation.head import ClassSums, _correction
from soup_hub.federation.line import lines_of, moments_of
from soup_hub.federation.messages import Scores, Votes
from soup_hub.methods.ranking import rank
from soup_hub.metrics.counts import recall_interval
from soup_hub.report.joint import describe_joint
from soup_hub.scoring.criterion import Criterion
from soup_hub.store.config import ModelConfig, Preprocessing
from soup_hub.store.joint import Counts, SiteResult, parse_joint
from soup_hub.store.runs import TrainSettings
from soup_hub.tasks.classification import CLASSIFICATION as TASK

CONFIG = ModelConfig(
    architecture="test_resnet", num_classes=3, preprocessing=Preprocessing(input_size=(3, 32, 32), mean=(0,), std=(1,))
)


def as_messages(contents):
    return {site: SimpleNamespace(site=site, content=each, require=lambda *_: None) for site, each in contents.items()}


def summed(features, labels, sites):
    return ClassSums.joined([ClassSums.of(features[rows], labels[rows], 3) for rows in (sites, ~sites)])


def through(head, features):
    return features @ head["fc.weight"].numpy().T + head["fc.bias"].numpy()


def test_the_head_of_summed_sums_is_the_nearest_mean_under_one_variance():
    random, labels = np.random.default_rng(0), np.arange(90) % 2
    features = (random.normal(size=(90, 96)) * random.uniform(0.5, 3, 96) + 0.2 * labels[:, None] + 5).astype(
        np.float32
    )
    head = summed(features, labels, np.arange(90) < 20).first_head(CONFIG)

    means = np.stack([features[labels == each].mean(axis=0) for each in (0, 1)])
    variance = (features - means[labels]).var(axis=0)
    variance = 0.9 * variance + 0.1 * variance.mean()
    distances = ((features[:, None] - means) ** 2 / variance).sum(axis=2)
    logits = through(head, features)
    wanted = (distances[:, 0] - distances[:, 1]) * 3 / ((means[0] - means[1]) ** 2 / variance).sum()
    assert logits[:, 1] - logits[:, 0] == pytest.approx(wanted, abs=1e-3)
    assert (logits[:, 2] == 0).all()


def test_the_refitted_head_sees_through_a_site_whose_pictures_shift_its_outputs():
    random, sites = np.random.default_rng(0), np.arange(400) < 200
    labels = (random.random(400) < np.where(sites, 0.6, 0.4)).astype(int)
    finding, style = np.repeat(np.eye(2), 48, axis=1)
    features = random.normal(size=(400, 96)) + labels[:, None] * finding + 1.5 * sites[:, None] * style
    rows = np.stack([0 * style, 0.1 * (finding + style), random.normal(size=96)])
    old = {"fc.weight": torch.tensor(rows).float(), "fc.bias": torch.tensor([0, -9.6, 7])}  # right at the first site
    found = summed(features.astype(np.float32), labels, sites)

    def recalls(head):
        called = through(head, features)[:, :2].argmax(axis=1)
        return [(called == label)[(sites == site) & (labels == label)].mean() for site in (0, 1) for label in (0, 1)]

    new = found.refitted(old, CONFIG)
    assert min(recalls(old)) == 0
    assert min(recalls(new)) > 0.8
    means = np.stack([features[labels == each].mean(axis=0) for each in (0, 1)])
    margins = [np.diff(np.diff(through(head, means)[:, :2]), axis=0).item() for head in (old, new)]
    assert margins[1] == pytest.approx(margins[0], rel=1e-4)
    for key in old:
        assert new[key][2].equal(old[key][2])  # a class without sums keeps its row


def test_the_refitted_head_leans_to_a_small_class():
    """The head is already sure of both means, so nothing else is corrected."""
    labels = (np.arange(220) < 20).astype(int)
    features = np.random.default_rng(0).normal(size=(220, 96)) + 2 * labels[:, None] - 1
    old = {"fc.weight": torch.tensor([-1.0, 1, 0])[:, None].repeat(1, 96), "fc.bias": torch.zeros(3)}
    new = summed(features.astype(np.float32), labels, np.arange(220) % 2 == 0).refitted(old, CONFIG)
    assert new["fc.weight"].allclose(old["fc.weight"])
    assert new["fc.bias"].tolist() == pytest.approx([-0.1 * np.log(10), 0.1 * np.log(10), 0], abs=1e-3)


def test_the_correction_is_scipys_penalised_logistic_regression():
    random, labels = np.random.default_rng(0), np.arange(8) % 3
    rows, means = random.normal(size=(3, 97)) / 10, random.normal(size=(8, 96)) + 4
    weights, variance = random.dirichlet(np.ones(8)), random.uniform(0.5, 2, 96)
    points = np.column_stack([(means - weights @ means) / np.sqrt(variance), np.full(8, np.sqrt(96 / 16))])
    ones = np.column_stack([means, np.ones(8)])

    def cost(added):
        logs = log_softmax(ones @ rows.T + points @ added.reshape(97, 3), axis=1)
        return -weights @ logs[range(8), labels] + 96 / 192 * (added**2).sum() / 2

    wanted = points @ minimize(cost, np.zeros(97 * 3), method="L-BFGS-B", tol=1e-12).x.reshape(97, 3)
    assert ones @ _correction(rows, means, labels, weights, variance).T == pytest.approx(wanted, abs=2e-3)


@pytest.mark.parametrize(
    ("task", "centred", "fixed", "rate"),
    [
        ("classes", True, False, 6e-5),
        ("classes", True, True, 1.4e-4),
        ("classes", False, False, 1.4e-4),
        ("ordinal", True, False, 1.4e-4),
    ],
)
def test_the_rate_follows_the_site_of_the_median_image(task, centred, fixed, rate):
    settings = TrainSettings.model_construct(centred=centred, fixed_statistics=fixed)
    agreed = Agreement("", CONFIG.model_copy(update={"task": task}), settings, True, {"a": 10, "b": 10, "c": 30})
    assert agreed.at_rate({"a": 1e-5, "b": 2e-5, "c": 1.005e-4}).settings.lr == (rate,)


def test_the_line_from_sums_is_that_of_the_pooled_images():
    random = np.random.default_rng(0)
    truth = np.sort(random.uniform(1900, 2000, 60))
    outputs = np.stack([0.2 * truth + random.normal(size=60), np.full(60, 1950.1)])
    parts = {"young": slice(20), "old": slice(20, None), "too few": slice(0)}
    line, flat = lines_of(as_messages({k: moments_of(outputs[:, rows], truth[rows]) for k, rows in parts.items()}), 2)
    assert (line.slope, line.offset) == pytest.approx(tuple(np.polyfit(outputs[0], truth, 1)))
    assert (flat.slope, flat.offset) == (1, 0)


def test_ddwa_on_totals_ranks_as_on_the_pooled_logits():
    random = np.random.default_rng(1)
    labels = random.choice(3, 200, p=(0.7, 0.2, 0.1))
    logits = (random.normal(size=(6, 200, 3)) + np.eye(3)[labels]).astype(np.float32)

    def votes(rows):
        own, truth = logits[:, rows], labels[rows]
        right = TASK.correct(own, truth) @ np.eye(3, dtype=int)[truth]
        diversity = np.transpose([TASK.diversity(own, truth, 1.0 * (truth == k)) * len(truth) for k in range(3)])
        samples = np.bincount(truth, minlength=3)
        return Votes(patients=9, samples=samples.tolist(), right=right.tolist(), diversity=diversity.tolist())

    first = (labels == 2) | (np.arange(200) < 50)  # the other site lacks a class
    ranked = rank_rounds(as_messages({"a": votes(first), "b": votes(~first)}), 6, 3)
    pooled = rank(logits, Criterion(TASK, labels, "balanced-accuracy"))
    assert ranked.scores == pytest.approx(pooled.score)
    assert ranked.soups == ((4, 5, 6), tuple(sorted(pooled.order[:3] + 1)))


@pytest.mark.parametrize(("samples", "winner"), [((500, 1), 0), ((250, 251), 1)])
def test_one_image_of_a_rare_class_does_not_choose_the_model(samples, winner):
    ranked = Ranked({"a": samples}, sum(samples), np.zeros(1), ((1,),))
    scores = Scores(right=((1, 1),) * 2, losses=[(loss,) * len(TEMPERATURES) for loss in (0.7, 0.6)])
    finalists = choose(as_messages({"a": scores}), [((1,), "blended"), ((1,), "trained")], ranked)
    assert [each.chosen for each in finalists].index(True) == winner


def test_the_median_is_by_images():
    assert median("abc", [224, 96, 128], [10, 70, 20]) == "b"
    assert median("abc", [224, 96, 128], [40, 40, 20]) == "c"


def test_an_interval_of_one_class_and_single_images_is_clopper_pearsons():
    found = recall_interval(Counts(patients=40, by_patient=False, samples=(40,), right=(31,), squares=(40,)))
    assert (found.low, found.high) == pytest.approx(tuple(binomtest(31, 40).proportion_ci()))


@pytest.mark.parametrize("mixed", [False, True])
def test_intervals_from_counts_cover_when_a_patients_images_fail_together(mixed):
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        images = np.eye(3, dtype=int)[np.arange(30) % 3] | mixed
        images *= random.geometric(0.2, (30, 3))
        right = images * (random.random((30, 1)) < 0.8)
        totals = {"samples": images.sum(0), "right": right.sum(0), "squares": (images**2).sum(0)}
        found = recall_interval(Counts(patients=30, by_patient=True, **{k: v.tolist() for k, v in totals.items()}))
        covered.append(found.low <= 0.8 <= found.high)
    assert np.mean(covered) >= 0.95


def test_the_card_names_a_badly_served_site_and_not_one_with_hard_classes(done):
    def site(name, samples, right):
        test = Counts(patients=sum(samples), by_patient=True, samples=samples, right=right, squares=samples)
        return SiteResult(name=name, first=1, last=2, training_samples=9, test=test)

    sites = (
        site("large", (100, 100, 100, 0), (95, 95, 50, 0)),
        site("hard", (0, 0, 40, 0), (0, 0, 20, 0)),
        site("<b>old scanner", (20, 20, 0, 0), (12, 14, 0, 0)),
    )
    record = parse_joint((done.root / "graz" / "soup" / "joint.json").read_bytes()).model_copy(update={"sites": sites})
    (named,) = (str(each) for each in describe_joint(record).warnings if "did badly" in str(each))
    assert "at <b>old scanner: 65.0%" in named
    assert "95.0% at the other sites" in named
