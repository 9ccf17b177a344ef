"""Each fold makes its own choices, and the final model follows them."""

import json
import shutil
from unittest.mock import Mock

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

import soup_hub
from soup_hub import SoupError
from soup_hub.cross_validation.final_model import agreed_settings
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.store.runs import Cut
from soup_hub.training import trials
from soup_hub.training.run_folder import RunFolder
from tests.cross_validation.cohorts import brief, predictions
from tests.training.runs import digests, load, tiny_transformer


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_transformer(tmp_path_factory.mktemp("encoder"))


def test_folds_of_other_depths_give_a_final_model_of_the_median(encoder, cohort, tmp_path, monkeypatch):
    places = iter([-1, 0, 0])
    monkeypatch.setattr(trials, "choose_cut", lambda *_: next(places))
    result = brief(cohort, tmp_path, encoder)
    assert [len(load(tmp_path / each / "soup").blocks) for each in ("fold-0", "fold-1", "fold-2", ".")] == [6, 4, 4, 4]
    assert soup_hub.verify(result.folder, dataset=cohort).ok
    with pytest.raises(SoupError, match="chose different depths"):
        brief(cohort, tmp_path, encoder, final="average")


def test_an_average_keeps_the_full_depth(encoder, cohort, tmp_path):
    assert len(load(brief(cohort, tmp_path, encoder, final="average").soup.folder).blocks) == 6


def test_the_final_run_has_the_median_length(run_a):
    record = RunFolder(run_a).earlier()

    def fold(cycles, depth):
        settings = record.settings.model_copy(update={"cycles_may_end": True, "cut": depth and Cut(depth=depth)})
        last = record.snapshots[-1].model_copy(update={"cycle": cycles})
        return record.model_copy(update={"settings": settings, "snapshots": (last,)})

    agreed = agreed_settings([fold(2, None), fold(8, 8), fold(3, 10), fold(5, 8), fold(4, None)])
    assert (agreed.cycles, agreed.cycles_may_end, agreed.cut.depth) == (4, False, 10)


def test_each_fold_chooses_its_model_without_its_held_out_patients(encoder, cohort, tmp_path):
    blind = tiny_transformer(tmp_path / "blind", patch_size=32, embed_dim=1, num_heads=1)
    result = brief(cohort, tmp_path / "folds", [blind, encoder], depth="full")
    by_fold = [json.loads(run.read_text())["model_trials"] for run in tmp_path.glob("folds/fold-*/run.json")]
    assert [each.chosen for each in result.soup.record.model_trials] == [False, True]
    assert result.soup.record.model_trials[1].probe == pytest.approx(sum(each[1]["probe"] for each in by_fold) / 3)
    assert (
        brief(cohort, tmp_path / "folds", [blind, encoder], depth="full").soup.record.digest
        == result.soup.record.digest
    )
    with pytest.raises(SoupError, match="other_models"):
        brief(cohort, tmp_path / "folds", blind, depth="full")


def test_a_limit_is_shared_out_and_a_longer_one_extends_every_run(run_a, cohort, tmp_path, clock, monkeypatch):
    whole = brief(cohort, tmp_path / "whole", run_a, cycles=3)
    with register_optimizer_step_post_hook(lambda *_: clock.wait(60)):
        brief(cohort, tmp_path / "folds", run_a, cycles=3, time_limit="1s")
        assert {name for run in tmp_path.glob("folds/*/run.json") for name in digests(run.parent)} <= {"probe", "start"}
        assert soup_hub.verify(tmp_path / "folds", dataset=cohort).ok
        card = (tmp_path / "folds/soup/README.md").read_text()
        assert "The time limit ended the final run early" in card
        assert "won in most folds" not in card
        shutil.rmtree(tmp_path / "folds")
        began = clock.now
        brief(cohort, tmp_path / "folds", run_a, cycles=3, time_limit="45m")
    assert clock.now - began <= 45 * 60
    assert all("cycle-001" in digests(run.parent) for run in tmp_path.glob("folds/*/run.json"))
    assert "cycle-003" not in digests(tmp_path / "folds/fold-0")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # which leaves a soup of fewer snapshots
        patch.setattr(Evaluator, "run", Mock(side_effect=KeyboardInterrupt))
        brief(cohort, tmp_path / "folds", run_a, cycles=3)
    extended = brief(cohort, tmp_path / "folds", run_a, cycles=3, time_limit="1h")
    assert extended.soup.record.digest == whole.soup.record.digest
    assert predictions(extended).equals(predictions(whole))


def test_an_average_of_probes_keeps_the_statistics_that_they_were_fitted_under(run_a, cohort, tmp_path):
    result = brief(cohort, tmp_path, run_a, final="average", batchnorm="auto", time_limit="0.01s")
    assert (result.soup.record.batchnorm, {fold.ingredients for fold in result.folds}) == ("average", {0})
