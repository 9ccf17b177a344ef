"""Forward passes that are avoided, and when they must not be."""

import shutil

import pytest
from PIL import Image, ImageOps

import soup_hub
from soup_hub import brewing
from soup_hub.data.open_data import open_data
from soup_hub.options.brewing import BrewOptions
from soup_hub.scoring.evaluator import Evaluator
from tests.store.plots import without_plots  # noqa: F401
from tests.support import files


def score(source, dataset):
    """The step of a brew that scores the ingredients."""
    options = BrewOptions(source, unseen=True)
    gathered = brewing.gather(options)
    data = open_data(dataset, options, gathered.origins, "validation", without_record="cut")
    samples = data.part("validation", selecting=True).cohort
    return brewing.score(gathered, Evaluator(gathered.ingredients[0].config, samples, data.cohort)).logits()


def test_our_own_runs_are_scored_without_a_pass(clinic, run_a, passes):
    assert score(run_a, clinic).shape[0] == 3
    assert passes == []


def test_other_models_are_scored_once(clinic, run_a, tmp_path, passes):
    model = files.foreign(run_a / "cycle-001", tmp_path / "model")
    assert (score(model, clinic) == score(model, clinic)).all()
    assert len(passes) == 1
    score(files.foreign(run_a / "cycle-001", tmp_path / "darker", mean=[0.9] * 3), clinic)
    assert len(passes) == 2


@pytest.mark.parametrize("change", ["image", "label"])
def test_changed_data_misses_stored_and_cached_logits(change, clinic, run_a, tmp_path, passes):
    rows = files.split_rows(clinic, run_a)
    targets = [row for row in rows if row["split"] == "validation" and row["label"] != "cyst"][:2]
    for count, target in enumerate(targets, 1):  # the first change misses the stored logits, the second the cache
        if change == "label":
            target["label"] = "cyst"
        data = files.write_split_data(tmp_path / f"data{count}", rows, tmp_path / f"data{count - 1}", clinic)
        if change == "image":
            ImageOps.invert(Image.open(data / target["file_name"])).save(data / target["file_name"])
        score(run_a, data)
        assert len(passes) == 3 * count


def test_wrong_stored_logits_are_scored_again(clinic, run_a, tmp_path, caplog):
    run, rows = shutil.copytree(run_a, tmp_path / "run"), files.rows_of(clinic, run_a, "validation")
    with files.editing(run / "logits.safetensors") as logits:
        logits |= {name: stored.flip(1).contiguous() for name, stored in logits.items()}
    with files.editing(run / "run.json") as record:  # an index that agrees with them
        ordered = sorted(rows, key=lambda row: files.digest(clinic / row["file_name"]))
        for snapshot in record["snapshots"][1:]:
            scores = logits[snapshot["name"]].double().softmax(1).numpy()
            claimed = files.accuracy_and_loss(scores, ordered, files.label_names(run / "start"))
            snapshot["accuracy"], snapshot["loss"] = claimed
    score(run, clinic)
    assert "Scoring its run again" not in caplog.text
    soup = soup_hub.brew(run, clinic, tmp_path / "soup", top=1)
    assert "Scoring its run again" in caplog.text
    for item in soup.candidates:
        expected = files.timm_figures(run / item.name.rpartition("/")[2], clinic, rows)
        assert (item.accuracy, item.loss) == pytest.approx(expected, abs=1e-4)


def test_a_zeroed_end_of_the_stored_logits_is_noticed_before_ranking(clinic, run_a, tmp_path, passes):
    file = shutil.copytree(run_a, tmp_path / "run") / "logits.safetensors"
    file.write_bytes(file.read_bytes()[:-24] + bytes(24))  # one sample of one snapshot
    assert score(file.parent, clinic) == pytest.approx(score(run_a, clinic), abs=1e-4)
    assert len(passes) == 3


def test_a_damaged_cache_changes_no_figure(brewed, clinic, run_a, run_b, tmp_path, passes):
    def evaluate():
        return soup_hub.evaluate(brewed, clinic, ingredient=[run_a, run_b])

    first = evaluate()
    assert (evaluate(), len(passes)) == (first, 6 + 1)
    for entry in (tmp_path / "cache" / "logits").iterdir():
        entry.write_bytes(entry.read_bytes()[:-600] + bytes(600))
    assert (evaluate(), len(passes)) == (first, 6 + 1 + 6)


def test_only_the_blended_and_the_best_are_downloaded(hub, clinic, run_a, tmp_path):
    soup_hub.push(run_a, "me/a")
    record = soup_hub.brew("me/a", clinic, tmp_path / "soup", top=1).record
    needed = {item.commit for item in record.candidates if item.position is not None or item.name == record.best_single}
    whole = [request for request in hub.requests("GET .*/resolve/.*/model.safetensors") if request.status == 200]
    assert {request.path.split("/")[-2] for request in whole} == needed
    assert len(whole) < 3
