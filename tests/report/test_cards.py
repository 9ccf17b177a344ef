import shlex

import pytest
from huggingface_hub import ModelCard
from PIL import Image

from soup_hub.report.cards import run_card, soup_card, write_soup_card
from soup_hub.store.results import ClassMetrics
from soup_hub.store.soups import Candidate
from tests.report import samples
from tests.report.samples import HOSTILE, PARSER, blocks, candidate, change, model_config, prose, soup_record, table


@pytest.fixture(scope="module")
def soup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("soup")
    record = write_soup_card(folder, soup_record(), model_config(), *samples.predictions(3))
    return folder, record, (folder / "README.md").read_text()


def card_of(**fields):
    return soup_card(soup_record(**fields), model_config())


def test_soup_metadata(soup):
    data = ModelCard(soup[2]).data
    assert (data.library_name, data.pipeline_tag, data.license) == ("timm", "image-classification", "apache-2.0")
    assert (data.base_model, data["base_model_relation"], data.datasets) == (["me/a", "you/b"], "merge", ["lab/tiles"])
    assert "soup-hub-soup" in data.tags
    assert "soup-hub-run" not in data.tags
    values = {result.metric_type: result.metric_value for result in data.eval_results}
    assert [values[name] for name in ("accuracy", "precision", "recall", "f1")] == [0.9, 0.82, 0.83, 0.84]
    assert {(result.dataset_type, result.dataset_split) for result in data.eval_results} == {("lab/tiles", "test")}


def test_soup_tables(soup):
    card = soup[2]
    assert table(card, "Metric")[0] == [
        "Accuracy",
        "90.0% (85.0% to 94.0%)",
        "88.5% (83.5% to 92.5%)",
        "92.0% (87.0% to 96.0%)",
    ]
    assert table(card, "Paired difference in accuracy")[1] == ["Soup minus ensemble", "-2.0", "-3.5 to -0.5", "loss"]
    assert table(card, "Rank")[1:] == [
        ["2", "you/b@cycle-002", "88.0%", "2" * 10, "0.500"],
        ["3", "them/c@cycle-003", "87.0%", "3" * 10, ""],
    ]
    assert f"you/b/tree/{'2' * 40}" in card
    assert table(card, "Rejected") == [["them/vit", "architecture is test_vit, not test_resnet"]]
    assert not [title for title in ("Front", "Milliseconds", "| Recall | 83") if title in card]


@pytest.mark.parametrize("make", [soup_record, samples.cross_validated_record])
def test_the_first_screen_says_what_how_well_on_whom_and_how_to_load(make):
    card = soup_card(change(make(), figures=["confusion.png", "roc.png"]), model_config())
    first = ModelCard(card).text.partition("<details>")[0]
    facts = ("benign, in situ, invasive", "90.0% (95% interval", "14 groups", "no demonstrated gain", "create_model")
    places = [first.index(fact) for fact in facts]
    assert places == sorted(places)
    assert (first.count("!["), samples.tables(first)) == (1, [])
    assert len(first.partition("```")[0].split()) < 320
    assert card.count("<details>") == card.count("</details>") > 3


def test_a_card_names_no_site():
    assert [row[0] for row in table(soup_card(samples.cross_validated_record(), model_config()), "Site")] == ["0", "1"]


def test_the_card_shows_exactly_the_recorded_figures(soup):
    folder, record, card = soup
    shown = [child.attrs["src"] for token in PARSER.parse(card) for child in token.children or () if child.tag == "img"]
    assert shown == list(record.figures)
    assert {file.name for file in folder.iterdir()} == {"README.md", *shown}
    assert all(Image.open(folder / name).text == {} for name in shown)
    assert str(folder) not in card


def test_a_soup_names_its_base_model():
    base, local = "timm/test_resnet.r160_in1k", [candidate(1, coefficient=0.5), candidate(2, coefficient=0.5)]
    card = card_of(base_models=[base], candidates=local)
    assert base in prose(card).splitlines()[1]
    assert (ModelCard(card).data.base_model, ModelCard(card).data["base_model_relation"]) == ([base], "finetune")
    assert "Base model" not in card_of()


def test_each_caveat_is_said_once():
    data = samples.data_record(group_column=None)
    doubts = {"group_column": None, "groups": None, "status": "leaked", "used_for_selection": True}
    soup = card_of(evaluation=samples.evaluation(split="validation", **doubts), data=data, history_complete=False)
    run = run_card(samples.run_record(data=data, history_complete=False), model_config())
    for card in (soup, run):
        caveats = ("split by image", "several images", "optimistic", "research use", "has no record")
        assert [prose(card).count(caveat) for caveat in caveats] == [1] * len(caveats)


@pytest.mark.parametrize(("repos", "base"), [((None, None), None), (("me/a", "me/a"), ["me/a"])])
def test_a_merge_needs_two_repos(repos, base):
    card = card_of(candidates=[candidate(rank, repo, 0.5) for rank, repo in enumerate(repos, 1)])
    data = ModelCard(card).data
    assert (data.base_model, data.get("base_model_relation")) == (base, None)
    assert ("Some ingredients were local" in card) == (base is None)


def test_doubts_reach_the_metadata():
    doubtful = samples.evaluation(split="validation", status="unverified", used_for_selection=True, group_column=None)
    local = samples.data_record(hub_id=None, group_column=None)
    card = card_of(evaluation=doubtful, data=local, license=None, known_licenses=("apache-2.0", "cc-by-4.0"))
    data = ModelCard(card).data
    assert (data["evaluation"]["status"], data["evaluation"]["split_by"]) == ("unverified", "image")
    assert data.eval_results[0].metric_name == "Accuracy (unverified, optimistic)"
    assert data.eval_results[0].dataset_split == "validation"
    assert (data.datasets, data.license) == (None, None)
    assert "No licence was given" in card
    assert "apache-2.0, cc-by-4.0" in card


@pytest.mark.parametrize(
    ("others", "top", "best", "reason"),
    [
        (1, None, 1, "won on validation"),
        (0, None, 1, "no other was usable"),
        (1, "1", 1, "because of --top"),
        (1, "1", 2, "although the best single ingredient on validation is local-1/cycle-002"),
    ],
)
def test_a_soup_of_one_says_why(others, top, best, reason):
    card = card_of(
        candidates=[candidate(1, coefficient=1), candidate(2)][: 1 + others],
        settings=change(soup_record().settings, top=top),
        best_single=f"local-1/cycle-00{best}",
    )
    assert reason in prose(card).partition("Use it")[0]


def test_a_missing_class_is_not_a_zero():
    absent = ClassMetrics(label="rare", samples=0, precision=None, recall=None, f1=None, roc_auc=None)
    card = card_of(evaluation=samples.evaluation(model=samples.metrics(0.9, classes=[absent])))
    assert table(card, "No.") == [["0", "rare", "0", "missing", "missing", "missing", "missing"]]


def test_a_recipe_by_tensor_shows_its_range_and_start():
    learned = change(candidate(1, "me/a", 0.5), tensor_coefficients={"fc.weight": 0.9, "fc.bias": 0.6})
    start = Candidate(name="local-1/start", digest="c" * 64, coefficient=0.1)
    card = card_of(candidates=[learned, candidate(2, "you/b", 0.4)], start=start)
    assert table(card, "Rank")[0][-1] == "0.500 to 0.900, by tensor"
    assert table(card, "Rank")[-1] == ["Start", "local-1/start", "n/a", "SHA-256 cccccccccc", "0.100"]
    assert "Some ingredients were local" in card


def test_hostile_text_stays_text_everywhere():
    everything = " ".join(HOSTILE) + "\n---\n```\n<b>"
    record = soup_record(
        candidates=[candidate(1, coefficient=1), *(Candidate(name=text, rejection=text) for text in HOSTILE)],
        evaluation=samples.evaluation(HOSTILE, group_column=everything, missing_classes=HOSTILE),
        data=samples.data_record(group_column=everything, config_name=everything),
        known_licenses=HOSTILE,
        best_single=everything,
    )
    card = soup_card(record, model_config(HOSTILE))
    assert [row[1] for row in table(card, "No.")] == list(HOSTILE)
    assert table(card, "Rejected") == [[text, text] for text in HOSTILE]
    assert ModelCard(card).data["evaluation"]["split_by"] == everything
    run = run_card(samples.run_record(data=record.data, known_licenses=HOSTILE), model_config(HOSTILE))
    assert shlex.split(blocks(run, "sh")[0]).count(everything) == 2
    for text in (card, run):
        html = PARSER.render(ModelCard(text).text)
        assert not [tag for tag in ("<script", "<b>", "<a ", "<em>", "<s>", 'src="z"') if tag in html]


def test_run_card():
    card = run_card(samples.run_record(), model_config())
    data = ModelCard(card).data
    assert (data.base_model, data["base_model_relation"]) == ("timm/test_resnet.r160_in1k", "finetune")
    assert {"timm", "soup-hub-run", "soup-hub-arch-test_resnet"} <= set(data.tags)
    assert table(card, "Snapshot")[1] == ["cycle-001", "5", "0.400", "0.450", "87.5%"]
    assert "87.5% on 180" in card.partition("<details>")[0]
    brew, train = blocks(card, "sh")
    assert brew.startswith("soup-hub brew . --dataset lab/tiles --group-column patient ")
    assert "--model ./start " in train
    assert "--seed 4 " in train
    assert "hf-hub:me/a@cycle-001" in run_card(samples.run_record(), model_config(), repo="me/a")
    assert "1,600 train, 180 validation, 200 test." in card
    assert "split by image" not in card


@pytest.mark.parametrize("epochs", [0, 2])
def test_a_warm_up_is_stated_only_if_there_was_one(epochs):
    run = samples.run_record()
    run = change(run, settings=change(run.settings, warmup_epochs=epochs, warmup_may_end=True))
    assert ("at most" in dict(table(run_card(run, model_config()), "Setting"))["Length"]) == bool(epochs)


def test_a_local_run_invents_no_metadata():
    data = samples.data_record(hub_id=None, group_column=None, groups_declined=True, split={"seed": 7})
    card = run_card(samples.run_record(base_model=None, license=None, data=data, snapshots=()), model_config())
    assert set(ModelCard(card).data.to_dict()) == {"library_name", "pipeline_tag", "tags"}
    assert "soup-hub brew . --dataset DATA --group-column none --split-seed 7 " in card
    assert "split by image" in card


def test_test_sites_are_counted_and_not_named():
    data = samples.data_record(split={"test_sites": ["west"]})
    assert "1 whole site." in run_card(samples.run_record(data=data), model_config())


@pytest.mark.parametrize("batchnorm", ["average", "refresh"])
def test_a_refresh_does_not_pass_for_a_gain_from_averaging(batchnorm):
    assert (
        "a gain may be due to it"
        in card_of(batchnorm=batchnorm, earlier_intervals=True, only_soup_refreshed=batchnorm == "refresh")
    ) == (batchnorm == "refresh")
    assert "a gain may be due to it" not in card_of(batchnorm=batchnorm)


def test_a_contrastive_run_is_no_ingredient():
    run = samples.run_record()
    settings = change(run.settings, objective="contrastive", age_column="age")
    snapshots = [change(snapshot, accuracy=None) for snapshot in run.snapshots]
    card = run_card(change(run, settings=settings, snapshots=snapshots), model_config())
    assert ModelCard(card).data.pipeline_tag == "image-feature-extraction"
    assert "soup-hub brew" not in card
    assert "--encoder ./cycle-001" in blocks(card, "sh")[0]
    assert table(card, "Snapshot")[1] == ["cycle-001", "5", "0.400", "0.450"]


def test_a_new_card_for_figures_of_0_2_0_says_what_they_lack():
    assert "PPV and NPV can be too narrow" in card_of(narrow_differences=True)
    assert "too narrow" not in card_of()


def test_a_probe_that_won_is_not_called_an_average():
    card = card_of(probe=candidate(1, coefficient=1))
    assert "Compared with the best single fine-tuned model" in card
    assert "soup averages" not in card


@pytest.mark.parametrize("score", [0.8, 0.95])
def test_a_run_says_if_its_probe_is_ahead_of_every_snapshot(score):
    start, cycle = samples.run_record().snapshots
    record = samples.run_record(snapshots=(change(start, name="probe", score=score), start, cycle))
    assert ("The linear probe does better, with 95.0%" in run_card(record, model_config())) == (score > cycle.score)
    assert "does better, with 80" not in run_card(record, model_config())
