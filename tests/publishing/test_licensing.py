import hashlib
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import timm
from huggingface_hub import ModelCard
from safetensors.torch import save

import soup_hub
from soup_hub import SoupError
from soup_hub.data.origins import Origin
from soup_hub.publishing.terms import check_may_be_public, choose_terms
from soup_hub.sources.loading import open_model
from soup_hub.store.licenses import forbids_derivatives, license_id
from soup_hub.store.runs import BaseTerms
from tests.data.samples import cohort_of
from tests.report import samples
from tests.standin.cards import check_card
from tests.support import files
from tests.training.runs import brief_train

pytestmark = pytest.mark.usefixtures("no_figures")
TIMM = "test_resnet.r160_in1k"  # under apache-2.0
SHORT = {"warmup_epochs": 0, "cycles": 1}


def stated(contents):
    """The licence by the card's metadata, the record and the config."""
    card, record = ModelCard(contents["README.md"].decode()).data, contents.get("soup.json") or contents["run.json"]
    config = json.loads(contents["config.json"])["pretrained_cfg"]
    return card.license_name or card.license, json.loads(record)["license"], config.get("license")


def local(folder):
    latest = max(folder.glob("cycle-*"), default=folder)
    return {file.name: file.read_bytes() for place in (folder, latest) for file in place.iterdir() if file.is_file()}


def add_timm_weights(hub, **options):
    hub.add_repo(f"timm/{TIMM}", {"model.safetensors": save(timm.create_model("test_resnet").state_dict())}, **options)


def add_base(hub, run, metadata, **options):
    card = f"---\n{json.dumps(metadata)}\n---\n".encode()
    hub.add_repo("you/base", files.contents(run / "cycle-001") | {"README.md": card}, **options)
    hub.add_token("me", orgs={"you": "read"})  # who was granted access


def test_local_data_gets_no_licence_from_its_base_whose_terms_the_card_states(data, tmp_path, hub):
    add_timm_weights(hub)
    run = brief_train(data, tmp_path / "run", model=TIMM, push_to_hub="me/run", public=True, **SHORT)
    soup = soup_hub.brew("hf-hub:me/run", data, tmp_path / "soup", push_to_hub="me/soup", public=True)
    for contents in (local(run.folder), local(soup.folder), hub.files("me/run"), hub.files("me/soup")):
        assert stated(contents) == (None, None, None)
        assert re.search(f"timm/{TIMM}.*apache-2.0", contents["README.md"].decode())


@pytest.mark.parametrize(
    ("bases", "of_data", "expected"),
    [
        (["mit"], "MIT", "mit"),
        ([], "cc-by-4.0", "cc-by-4.0"),
        (["mit"], None, None),
        (["mit"], "cc-by-nc-4.0", None),
        (["mit", None], "mit", None),
        (["other"], "other", None),
    ],
)
def test_a_licence_is_inherited_only_if_all_are_known_and_the_same(bases, of_data, expected):
    cohort = replace(cohort_of([1, 2]), license=of_data)
    assert choose_terms(None, [BaseTerms(license=license) for license in bases], cohort).license == expected


@pytest.mark.parametrize(("of_run", "expected"), [(None, None), ("apache-2.0", "apache-2.0"), ("mit", None)])
def test_the_unknown_data_of_an_ancestor_counts(run, of_run, expected):
    record = samples.run_record(license=of_run, data=samples.data_record(hub_id=None))
    parent = replace(open_model(run), origin=Origin("run", record=record))
    assert choose_terms(None, [parent], replace(cohort_of([1, 2]), license="apache-2.0")).license == expected


def test_a_list_of_licences_hides_none_that_forbids_derivatives(run, tmp_path, hub):
    metadata = {"license": ["mit", "cc-by-nd-4.0"]}
    add_base(hub, run, metadata)
    downloaded = files.foreign(run / "cycle-001", tmp_path / "downloaded")
    (downloaded / "README.md").write_text(f"---\n{json.dumps(metadata)}\n---\n")
    for source in ("you/base", downloaded):
        terms = choose_terms(None, [open_model(source)], cohort_of([1, 2]))
        with pytest.raises(SoupError, match=r"cc-by-nd-4\.0.*derivatives.*--license"):
            check_may_be_public(terms)


def test_which_licences_forbid_derivatives():
    names = ["CC BY-NC-ND 4.0", "cc-by-nd-4.0", "Attribution-NoDerivatives", "cc-by-nc-4.0", "research-and-teaching"]
    assert [forbids_derivatives(license_id(name)) for name in names] == [True, True, True, False, False]


def test_a_licence_that_forbids_derivatives_passes_down_a_line_of_runs(data, run, tmp_path, hub):
    add_base(hub, run, {"license": "cc-by-nc-nd-4.0"})
    first = brief_train(data, tmp_path / "first", model="you/base", license="mit", **SHORT)
    with pytest.raises(SoupError, match=r"you/base.*cc-by-nc-nd-4\.0.*--license"):
        brief_train(data, tmp_path / "second", model=first, push_to_hub="me/open", public=True)


def test_restricted_weights_go_public_only_under_a_given_licence(data, run, tmp_path, hub, no_work):
    add_base(hub, run, {"license": "mit"}, gated=True)
    first = brief_train(data, tmp_path / "first", model="you/base", push_to_hub="me/first", license="mit", **SHORT)
    second = brief_train(data, tmp_path / "second", model="me/first", **SHORT)
    soup = soup_hub.brew(second, data, tmp_path / "soup", unseen=True)
    assert re.search("you/base.*mit.*gated", (soup.folder / "README.md").read_text())
    public = {"push_to_hub": "me/open", "public": True}
    no_work()
    for attempt in (
        lambda: brief_train(data, tmp_path / "third", model="you/base", **public),
        lambda: brief_train(data, tmp_path / "third", encoder="you/base", **public),
        lambda: brief_train(data, tmp_path / "third", model=soup, **public),
        lambda: soup_hub.brew(second, data, tmp_path / "third", unseen=True, **public),
        lambda: soup_hub.brew("you/base", data, tmp_path / "third", unseen=True, **public),
        lambda: soup_hub.push(second, "me/open", public=True),
        lambda: soup_hub.push(soup, "me/open", public=True),
    ):
        with pytest.raises(SoupError, match=r"you/base.*gated.*--license.$"):
            attempt()
    assert ("me/open" in hub, (tmp_path / "third").exists()) == (False, False)

    soup_hub.push(soup, "me/closed")
    soup_hub.push(first, "me/first-open", public=True)
    soup_hub.push(soup, "me/open", public=True, license="CC BY-NC 4.0")
    soup_hub.push(soup, "me/open", public=True)
    assert stated(hub.files("me/open")) == stated(local(soup.folder)) == ("cc-by-nc-4.0",) * 3
    assert soup_hub.verify("hf-hub:me/open", second)
    assert soup_hub.verify(soup, second)


def test_a_gated_base_under_a_timm_name_is_found(data, tmp_path, hub, no_work):
    add_timm_weights(hub, gated=True)
    no_work()
    with pytest.raises(SoupError, match=f"timm/{TIMM}, which is gated"):
        brief_train(data, tmp_path, model=TIMM, push_to_hub="me/run", public=True)


@pytest.mark.parametrize(
    ("card", "config"), [("license: cc-by-nd-4.0", "mit"), ("extra_gated_prompt: Ask", None), ("license: mit", "by-nd")]
)
def test_a_downloaded_base_keeps_its_terms(card, config, data, run, tmp_path, hub, no_work):
    base = files.foreign(run / "cycle-001", tmp_path / "base", license=config)
    (base / "README.md").write_text(f"---\n{card}\n---\n")
    no_work()
    for start in [{"model": base}] + [{"encoder": base / files.WEIGHTS}] * (card != "license: mit"):
        with pytest.raises(SoupError, match=r"--public.*--license"):
            brief_train(data, tmp_path / "run", push_to_hub="me/run", public=True, **start)


def test_a_given_licence_reaches_every_file_and_stays(data, run, tmp_path, hub):
    add_base(hub, run, {"license": "other", "license_name": "dinov3-license", "license_link": "LICENSE.md"})
    options = {"model": "you/base", "push_to_hub": "me/run", **SHORT}
    folder = brief_train(data, tmp_path / "run", license="mit", **options).folder
    brief_train(data, folder, license="dinov3-license", **options)
    assert stated(hub.files("me/run")) == stated(local(folder)) == ("dinov3-license",) * 3
    card = ModelCard(hub.files("me/run")["README.md"].decode())
    assert (card.data.license, card.data.license_link) == (
        "other",
        "https://huggingface.co/you/base/blob/main/LICENSE.md",
    )
    assert card.data.license_link in card.text

    soup_hub.push(folder, "me/run", license="gpl-3.0")
    brief_train(data, folder, **options | {"cycles": 2})
    assert stated(hub.files("me/run")) == stated(local(folder)) == ("gpl-3.0",) * 3
    assert {json.loads(file.read_text())["pretrained_cfg"]["license"] for file in folder.glob("*/config.json")} == {
        "gpl-3.0"
    }
    assert "license_name" not in hub.files("me/run")["README.md"].decode()


def test_the_hub_takes_the_card_under_each_of_timms_licences():
    from soup_hub.report.cards import run_card

    names = {timm.get_pretrained_cfg(name).license for name in timm.list_pretrained()} | {"other", "Ours (v2)", "许可"}
    assert "dinov3-license" in names
    for name in names:
        check_card(run_card(samples.run_record(license=license_id(name)), samples.model_config()))


def test_a_card_that_the_hub_refuses_is_found_before_the_work(data, run, old, tmp_path, hub, no_work):
    copy, soup = shutil.copytree(run, tmp_path / "run"), old
    for card in (copy / "README.md", soup / "README.md"):
        card.write_text(card.read_text().replace("---\n", "---\nlicense: mine\n", 1))
    no_work()
    with pytest.raises(SoupError, match=r"The Hub refused the card.*license"):
        brief_train(data, copy, push_to_hub="me/a")
    with pytest.raises(SoupError, match=r"The Hub refused the card.*license"):
        soup_hub.brew(run, data, soup, push_to_hub="me/a")


@pytest.mark.parametrize("name", ["run", "soup"])
def test_a_licence_that_format_1_inherited_for_local_data_is_not_pushed(name, tmp_path, hub, caplog):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "format-1.zip", tmp_path)
    folder = tmp_path / name
    for file in folder.rglob("config.json"):
        with files.editing(file) as config:
            config["pretrained_cfg"]["license"] = "apache-2.0"
    with files.editing(folder / f"{name}.json") as record:
        record |= {"license": "apache-2.0", "known_licenses": ["apache-2.0"]}
        record |= {"base_model": f"timm/{TIMM}"} if name == "run" else {"config_digest": files.digest(file)}
    card = (folder / "README.md").read_text().replace("tags:", "license: apache-2.0\ntags:", 1)
    unstated = "No licence is stated, and none is known for the models and data it was made from."
    (folder / "README.md").write_text(card.replace(unstated, "Licence: `apache-2.0`."))
    before = local(folder)

    soup_hub.push(folder, "me/a", public=True)
    pushed = hub.files("me/a")
    assert (stated(before), stated(pushed), local(folder)) == (("apache-2.0",) * 3, (None,) * 3, before)
    assert "--license states one" in caplog.text
    if name == "soup":
        assert json.loads(pushed["soup.json"])["config_digest"] == hashlib.sha256(pushed["config.json"]).hexdigest()
    for license in ("apache-2.0", None):
        soup_hub.push(folder, "me/a", public=True, license=license)
        assert stated(hub.files("me/a")) == ("apache-2.0",) * 3
