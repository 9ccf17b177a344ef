"""What the user set for a soup outlasts the next one."""

import json
import shutil

import pytest
from huggingface_hub import ModelCard

import soup_hub
from soup_hub import SoupError
from tests.digits import write_digits
from tests.publishing.test_licensing import SHORT, add_base, local, stated
from tests.stored.releases import FOLDS, FORMAT_2
from tests.support import files
from tests.training.runs import brief_train

pytestmark = pytest.mark.usefixtures("no_figures")
SET = {"license": "cc-by-4.0", "positive": "ill", "sensitivity": 0.9}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A run on two classes, and its data."""
    folder = tmp_path_factory.mktemp("pair")
    data = write_digits(folder / "data", samples=120, names=("well", "ill"), patients=40)
    return brief_train(data, folder / "run", cycles=2).folder, data


def settings(soup):
    record = soup.record
    return record.license, record.evaluation.clinical.positive, record.threshold and record.threshold.sensitivity


def test_settings_stay_until_a_flag_changes_them_and_the_threshold_is_picked_anew(pair, tmp_path, caplog):
    caplog.set_level("INFO", "soup_hub")
    folder, page = tmp_path / "soup", tmp_path / "soup" / "mistakes.html"
    soup_hub.brew(*pair, folder, top=1, mistakes=page, **SET)
    with files.editing(folder / "soup.json") as record:
        record["threshold"]["value"] = 0.999  # which a new soup must not take over
    drawn = page.read_text()
    second = soup_hub.brew(*pair, folder, method="uniform")
    assert "--license cc-by-4.0 --positive ill --sensitivity 0.9" in caplog.text
    typed = soup_hub.brew(*pair, tmp_path / "typed", method="uniform", **SET)
    assert second.record.threshold == typed.record.threshold
    assert stated(local(folder)) == ("cc-by-4.0",) * 3
    assert "an earlier soup" in page.read_text()
    assert page.read_text().endswith(drawn.partition("<h1>")[2])

    assert settings(soup_hub.brew(*pair, folder, sensitivity=0.8, forget="license")) == (None, "ill", 0.8)
    assert page.read_text().count("an earlier soup") == 1
    assert settings(soup_hub.brew(*pair, folder, forget="positive", mistakes=page)) == (None, None, None)
    assert "an earlier soup" not in page.read_text()
    with pytest.raises(SoupError, match=r"--license .* --forget"):
        soup_hub.brew(*pair, folder, license="mit", forget="license")
    with files.editing(folder / "config.json") as config:
        config["label_descriptions"] = {"ill": "Needs a biopsy"}
    with pytest.raises(SoupError, match=r"config\.json was edited"):
        soup_hub.brew(*pair, folder)


def test_a_soup_in_a_repo_keeps_its_settings_whichever_folder_replaces_it(pair, tmp_path, hub):
    soup_hub.brew(*pair, tmp_path / "first", push_to_hub="me/soup", **SET)
    bare = soup_hub.brew(*pair, tmp_path / "bare")
    for flags, lacking in (({}, "--license cc-by-4.0"), ({"license": "mit"}, "--positive ill")):
        with pytest.raises(SoupError, match=f"me/soup has {lacking}"):
            soup_hub.push(bare, "me/soup", **flags)
    assert settings(soup_hub.brew(*pair, bare, push_to_hub="me/soup")) == ("mit", "ill", 0.9)
    soup_hub.brew(*pair, bare, forget="sensitivity")
    soup_hub.push(soup_hub.brew(*pair, bare), "me/soup")
    assert json.loads(hub.files("me/soup")["soup.json"])["threshold"] is None


def test_a_kept_licence_never_vouches_for_a_new_base(data, run, tmp_path, hub):
    add_base(hub, run, {"license": "mit"}, gated=True)
    public = {"push_to_hub": "me/soup", "public": True}
    soup = soup_hub.brew(run, data, tmp_path / "soup", license="mit")
    gated = brief_train(data, tmp_path / "run", model="you/base", **SHORT)
    for _ in range(2):  # nor once it has been kept twice
        with pytest.raises(SoupError, match=r"you/base.*--license"):
            soup_hub.brew(gated, data, soup, **public)
        assert soup_hub.brew(gated, data, soup).record.license == "mit"
        with pytest.raises(SoupError, match=r"you/base.*--license"):
            soup_hub.push(soup, "me/soup", public=True)
    assert "me/soup" not in hub
    soup_hub.push(soup, "me/soup", public=True, license="mit")
    soup_hub.brew(gated, data, soup, **public)
    assert stated(hub.files("me/soup")) == ("mit",) * 3


def test_nor_does_that_of_a_run_which_left_no_snapshot(data, run, tmp_path, hub):
    add_base(hub, run, {"license": "mit"}, gated=True)
    (tmp_path / "run").mkdir()
    with files.editing(shutil.copyfile(run / "run.json", tmp_path / "run" / "run.json")) as record:
        record |= {"snapshots": [], "license": "mit", "license_given": True}
    with pytest.raises(SoupError, match="you/base, which is gated"):
        brief_train(data, tmp_path / "run", model="you/base", push_to_hub="me/run", public=True, **SHORT)


def test_what_0_2_0_stored_is_kept_by_brew_and_by_cross_validate(tmp_path, monkeypatch):
    FORMAT_2.unpack(tmp_path)
    monkeypatch.chdir(tmp_path)
    aim = json.loads((tmp_path / "soup" / "soup.json").read_text())["threshold"]["sensitivity"]
    assert settings(soup_hub.brew("run", "data", "soup"))[1:] == ("eight", aim)
    page, given = tmp_path / "folds" / "soup" / "page.html", SET | {"positive": "eight"}
    soup_hub.cross_validate("base", "data", "folds", **FOLDS | given, mistakes=page)
    drawn, bare = page.read_bytes(), {name: value for name, value in FOLDS.items() if name not in given}
    assert settings(soup_hub.cross_validate("base", "data", "folds", **bare).soup) == tuple(given.values())
    assert page.read_bytes() == drawn


def test_a_pattern_that_the_repo_withholds_is_asked_for(data, tmp_path, hub):
    pattern = {"group_pattern": r"scan-(\d{3})"}
    brief_train(data, tmp_path / "run", push_to_hub="me/run", **pattern, **SHORT)
    with pytest.raises(SoupError, match="--group-pattern"):
        soup_hub.brew("me/run", data, tmp_path / "soup")
    assert soup_hub.evaluate("me/run", data, **pattern).status == "clean"


def test_an_updated_soup_is_not_its_own_base(data, run, tmp_path, hub):
    add_base(hub, run, {"license": "mit"})
    first = brief_train(data, tmp_path / "first", model="you/base", **SHORT)
    soup_hub.brew(first, data, tmp_path / "soup", push_to_hub="me/soup")
    second = brief_train(data, tmp_path / "second", model="me/soup", **SHORT)
    for source in (second, "me/soup"):
        soup_hub.brew(source, data, tmp_path / "soup", push_to_hub="soup")
        card = ModelCard(hub.files("me/soup")["README.md"].decode())
        assert card.data.base_model == ["you/base"]
        assert "you/base" in card.text
