import inspect
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

import soup_hub
import soup_hub.volumes
from soup_hub.errors import SoupError
from soup_hub.store.plan_files import TrainingAndSplit
from soup_hub.studies.experiments import expand, subset
from soup_hub.studies.plans import read_plan
from tests.data.samples import cohort_of
from tests.digits import write_digits

PLANS = Path(__file__).parents[2] / "docs" / "plans"
LEAST = "datasets: {d: digits}\narchitectures: [test_resnet]\n"
RANDOM = LEAST + "train: {pretrained: false, image_size: 32}\n"


def read(folder, text, encoding="utf-8"):
    (folder / "plan.yaml").write_bytes(text.encode(encoding))
    return read_plan(folder / "plan.yaml")


@pytest.fixture
def folder(tmp_path):
    write_digits(tmp_path / "digits", samples=60, names=("a", "b"))
    return tmp_path


@pytest.mark.parametrize("name", ["paper-a", "paper-b", "small", "small-b"])
def test_shipped_plans_are_valid(name):
    plan = read_plan(PLANS / f"{name}.yaml")
    assert all(timm.get_pretrained_cfg(architecture.model) for architecture in plan.architectures)
    assert (plan.soups is None, plan.ensembles is None) == (name.endswith("-b"), not name.endswith("-b"))


def test_train_options_are_trains_keywords():
    assert TrainingAndSplit.model_fields.keys() <= inspect.signature(soup_hub.train).parameters.keys()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_values_are_read_by_their_keys_type(tmp_path, encoding):
    text = LEAST + (
        "train: &shared\n  lr: 1e-4\n  cycles: 010\n  dihedral: No\n"
        "  model_args: {drop_rate: 1e-1, global_pool: max, zero_init_last: False, layers: [1, 2]}\n"
        "soups:\n  train: {<<: *shared, cycles: 2}\n  top: 3\n"
    )
    plan = read(tmp_path, text.replace("\n", "\r\n"), encoding)
    assert (plan.train.lr, plan.train.cycles, plan.train.dihedral) == (0.0001, 10, False)
    assert plan.train.model_args == {"drop_rate": 0.1, "global_pool": "max", "zero_init_last": False, "layers": [1, 2]}
    assert (plan.soups.train.lr, plan.soups.train.cycles, plan.soups.top) == (0.0001, 2, "3")
    sites = read(tmp_path, LEAST + "train: {test_sites: [NO, 007, Zürich], stratify: age}", encoding).train
    assert (sites.test_sites, sites.stratify) == (("NO", "007", "Zürich"), ("age",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: [1]", r"unknown key 'seed' \(did you mean 'seeds'"),
        ("train: {image-size: 3}", r"train: unknown key 'image-size' \(did you mean 'image_size'"),
        ("ensembles: {groups: {a: {pretraned: no}}}", "groups.a: unknown key 'pretraned' .*'pretrained'"),
        ("lr: 0.1", "'lr' belongs under 'train'"),
        ("soups: {train: {folds: 3}}", "share one split"),
        ("train:\n  lr: 1\n  lr: 2", "line 5: the key 'lr' is already on line 4"),
        ("train:\n\tlr: 1", "line 4: YAML takes no tab"),
        ("train:\n  lr: 0,001", "train.lr: .*'0,001'"),
        ("train: {lr: nan}", "train.lr"),
        ("ensembles: {subsets: 100.000}", "whole number"),
        ("train:\n  test_sites:", "train.test_sites"),
        ("train:\n  lr:\xa01\n  cycles: 2", "no-break spaces"),
        ("seeds: 3", "seeds: expected a list"),
        ("seeds: [1, 1]", "1 is listed twice"),
        ("seeds: [0, 1]\nensembles:", "ensembles.models"),
        ('title: "C:\\Users"', "single quotes"),
        ("title: !!python/name:os.getcwd", "line 3: could not determine a constructor"),
        ("title: !!int many", "line 3: the value does not fit its tag !!int"),
        ("title: !!timestamp soon", "line 3: the value does not fit its tag"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(SoupError, match=message):
        read(tmp_path, LEAST + text)


def doubling(first, again, times):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {again.replace('@', f'*a{n}')}\n" for n in range(times))


PAST_THE_LIMITS = {
    "nested aliases": (doubling("[x, x]", "[@, @, @, @, @, @, @, @, @]", 9), "limit of 100,000 characters"),
    "nested merges": (doubling("{x: y}", "{<<: [@, @, @, @, @, @, @, @, @]}", 8), "limit of 100,000 characters"),
    "a long text, repeated": (doubling("x" * 50_000, "[@, @]", 1), "limit of 100,000 characters"),
    "a circular list": ("seeds: &a [*a]", r"line 3: the alias \*a stands inside"),
    "a circular merge": ("train: &a {<<: *a}", r"the alias \*a stands inside"),
    "deep brackets": ("seeds: " + "[" * 40_000 + "]" * 40_000, "limit of 20 levels"),
    "deep by aliases": (doubling("x", "[@]", 400), "limit of 20 levels"),
    "a huge file": ("# " + "x" * 100_000, "may have 100,000"),
}


@pytest.mark.parametrize("case", PAST_THE_LIMITS)
def test_a_plan_past_the_limits_is_refused(tmp_path, case):
    text, message = PAST_THE_LIMITS[case]
    with pytest.raises(SoupError, match=message):
        read(tmp_path, LEAST + text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RANDOM.replace("d: digits", "d: digits, e: data/lost"), "'e'.*no folder or file .*--data e=PATH"),
        (RANDOM.replace("[test_resnet]", "[test_resnet, test_resnte]"), "'test_resnte' is neither a timm model"),
        (RANDOM.replace("[test_resnet]", "[test_resnet, densenet_tiny_3d]"), "holds images"),
        (RANDOM.replace("32}", "32, stratify: age}"), "age"),
        (RANDOM.replace("32}", "32, lr: 1e-4, min_lr: 1e-3}"), "min-lr 0.001 is above"),
        (RANDOM + "soups: {methods: [gredy]}", "no method 'gredy'"),
        (RANDOM + "ensembles: {groups: {a: {encoder: lost.pth}}}", "lost.pth"),
        (LEAST, "weights of test_resnet are not on this machine"),
    ],
)
def test_a_plan_that_cannot_finish_never_starts(folder, text, message):
    (folder / "plan.yaml").write_text(text)
    with pytest.raises(SoupError, match=message):
        soup_hub.study(folder / "plan.yaml", folder / "out")
    assert not (folder / "out").exists()


def test_later_layers_win(folder):
    torch.save(timm.create_model("test_resnet").state_dict(), folder / "encoder.pth")
    plan = read(
        folder,
        """
        datasets: {d: {path: digits, train: {lr: 0.2, cycles: 2}}}
        architectures: [{model: test_resnet, train: {cycles: 3, encoder: encoder.pth}}]
        train: {lr: 0.1, cycles: 1, batch_size: 4}
        ensembles: {train: {lr: 0.5, batch_size: 8}}
        """,
    )
    (experiment,) = expand(plan, folder, {})
    pretrained, random = experiment.setups["pretrained"], experiment.setups["random"]
    assert (pretrained.settings.lr, pretrained.settings.cycles, pretrained.settings.batch_size) == ((0.2,), 3, 8)
    assert (pretrained.options.encoder, random.options.encoder) == (folder / "encoder.pth", None)


def test_keys_follow_settings_and_content_but_not_names_or_places(folder):
    def key(text=RANDOM, **places):
        return expand(read(folder, text), folder, places)[0].key

    first = key()
    assert key(RANDOM.replace("{d: ", "{renamed: ")) == first
    changed = [RANDOM + "soups: {top: 2}", RANDOM + "seeds: [1]"]
    changed += [RANDOM.replace("32}", f"32, {option}}}") for option in ("lr: 0.1", "cycles: 2", "split_seed: 1")]
    assert len({first, *map(key, changed)}) == 6
    moved = (folder / "digits").rename(folder / "moved")
    assert key(d=moved) == first
    next(moved.rglob("*.png")).unlink()
    assert key(d=moved) != first


def test_a_subset_keeps_each_class_share_and_ignores_order():
    contents, labels = list(range(200)), ["a"] * 150 + ["b"] * 49 + ["rare"]
    cohort = cohort_of(contents, labels)
    taken = subset(cohort, 40, 0)
    assert np.bincount(taken.labels).tolist() == [29, 10, 1]
    assert subset(cohort_of(contents[::-1], labels[::-1]), 40, 0).digest == taken.digest != subset(cohort, 40, 1).digest
