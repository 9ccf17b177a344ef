"""What a new soup, or a second push, does to what is already there."""

import shutil

import pytest

import soup_hub
from soup_hub import SoupError
from soup_hub.commands import brew as pipeline
from soup_hub.report.card_file import own_block
from soup_hub.store.output_folder import ReportFolder
from tests.digits import write_digits
from tests.publishing.hub_folders import write_run, write_soup
from tests.report import samples
from tests.support import files
from tests.training.runs import NAMES, brief_train

pytestmark = pytest.mark.usefixtures("no_figures")
SHORT = {"warmup_epochs": 0, "cycles": 1}


def note(folder, text):
    with (folder / "README.md").open("a") as card:
        card.write(f"\n{text}\n")


def note_on_the_hub(hub, text):
    card = hub.files("me/a")["README.md"].decode() + f"\n{text}\n"
    hub.add_repo("me/a", {"README.md": card.replace("\n---\n", "\nlanguage: en\n---\n", 1).encode()})


def counts(card, *texts):
    return [card.decode().count(text) for text in texts]


@pytest.fixture(scope="module")
def grown(data, tmp_path_factory):
    """The data with more patients, and a run on that."""
    folder = tmp_path_factory.mktemp("grown")
    more = write_digits(folder / "more", samples=30, names=NAMES, patients=10, skip=120)
    rows = [row | {"patient": f"new {row['patient']}"} for row in files.table(more)]
    whole = files.write_data(folder / "data", files.table(data) + rows, data, more)
    return whole, brief_train(whole, folder / "run", **SHORT)


def other_images(data, folder):
    return write_digits(folder / "data", samples=120, names=NAMES, patients=40, skip=200)


def other_column(data, folder):
    """The same class names, as from a second reader who mostly agrees."""
    rows = [row | {"label": NAMES[0]} if n % 10 == 1 else row for n, row in enumerate(files.table(data))]
    return files.write_data(folder / "data", rows, data)


def other_names(data, folder):
    return files.write_data(folder / "data", [row | {"label": row["label"] + "s"} for row in files.table(data)], data)


def test_a_second_brew_keeps_the_text_from_the_folder_and_from_the_hub(data, run, old, hub):
    soup_hub.push(soup := old, "me/a")
    note(soup, "Written here.")
    note_on_the_hub(hub, "Written there.")
    soup_hub.brew(run, data, soup, method="uniform", push_to_hub="me/a")
    assert counts((soup / "README.md").read_bytes(), "Written here.") == [1]
    pushed = hub.files("me/a")
    assert counts(pushed["README.md"], "Written here.", "Written there.", "language: en", "ddwa") == [1, 1, 1, 0]
    assert kept_cards(pushed) == kept_cards(files.contents(soup)) == []
    assert soup_hub.verify("hf-hub:me/a", run)


@pytest.mark.parametrize("write", [write_run, write_soup])
def test_an_edit_after_the_last_push_reaches_the_hub_beside_those_made_there(write, tmp_path, hub, caplog):
    soup_hub.push(write(tmp_path), "me/a")
    note_on_the_hub(hub, "Written there.")
    before, tags = len(hub.commits("me/a")), hub.tags("me/a")
    soup_hub.push(tmp_path, "me/a")
    assert len(hub.commits("me/a")) == before
    assert "now has both" not in caplog.text
    note(tmp_path, "Written here.")
    for _ in range(2):
        soup_hub.push(tmp_path, "me/a")
        assert (len(hub.commits("me/a")), hub.tags("me/a")) == (before + 1, tags)
        assert counts(hub.files("me/a")["README.md"], "Written here.", "Written there.", "language: en") == [1, 1, 1]
    assert caplog.text.count("now has both") == 1


def kept_cards(files):
    return [content for name, content in files.items() if str(name).startswith("README.kept-")]


def edited_inside(card, text):
    return card.replace(b"<!-- soup_hub end", text + b"\n<!-- soup_hub end")


@pytest.mark.parametrize("write", [write_run, write_soup])
@pytest.mark.parametrize("older", [False, True])
def test_the_hubs_card_is_kept_once_if_it_is_older_or_edited_inside(write, older, tmp_path, hub, caplog):
    soup_hub.push(write(tmp_path), "me/a")
    fresh = hub.files("me/a")["README.md"]
    old = samples.stored("soup/README.md") if older else edited_inside(fresh, b"Written there.")
    for _ in range(2):
        hub.add_repo("me/a", {"README.md": old})
        for _ in range(2):
            soup_hub.push(tmp_path, "me/a")
            assert kept_cards(hub.files("me/a")) == [old]
            assert own_block(hub.files("me/a")["README.md"].decode()) == own_block(fresh.decode())
    assert caplog.text.count("README.kept-") == 2


def test_nothing_from_inside_the_folders_block_is_pushed(tmp_path, hub, caplog):
    card = write_soup(tmp_path) / "README.md"
    card.write_bytes(edited_inside(card.read_bytes(), b"Ullevaal"))
    note(tmp_path, "Written here.")
    for flags in ({}, {"license": "mit"}):  # which rewrites the folder's card, and keeps the edited one
        soup_hub.push(tmp_path, "me/a", **flags)
        assert caplog.text.count("the repo gets a new card") == 1
    assert counts(hub.files("me/a")["README.md"], "Written here.") == [1]
    assert not any(b"Ullevaal" in file for commit in hub.commits("me/a") for file in commit.files.values())
    assert ["Ullevaal" in each.read_text() for each in tmp_path.glob("README.kept-*")] == [True]


def test_a_kept_card_outlasts_later_brews_and_does_not_block_them(data, run, old):
    card = old / "README.md"
    card.write_bytes(edited := edited_inside(card.read_bytes(), b"Written here."))
    for _ in range(2):
        soup_hub.brew(run, data, card.parent)
        assert kept_cards(files.contents(card.parent)) == [edited]
        assert "Written here." not in card.read_text()


def test_extending_a_run_keeps_the_edits_on_the_hub(data, run, tmp_path, hub):
    soup_hub.push(copy := shutil.copytree(run, tmp_path / "run"), "me/a")
    note_on_the_hub(hub, "Written there.")
    brief_train(data, copy, push_to_hub="me/a")
    there, latest = counts(hub.files("me/a", "cycle-002")["README.md"], "Written there.", "me/a@cycle-002")
    assert (there, bool(latest)) == (1, True)
    assert len(soup_hub.brew("hf-hub:me/a", dry_run=True).candidates) == 2


@pytest.mark.parametrize(
    ("change", "message"), [(other_images, "other data"), (other_column, "other labels"), (other_names, "other labels")]
)
def test_a_soup_for_something_else_is_refused_before_the_work(change, message, data, run, old, tmp_path, hub, no_work):
    soup_hub.push(old, "me/private")
    soup_hub.push(old, "me/public", public=True)
    changed = change(data, tmp_path)
    source = run if change is other_column else brief_train(changed, tmp_path / "run", **SHORT)
    new = soup_hub.brew(source, changed, tmp_path / "new")
    before = files.contents(old)
    no_work()
    with pytest.raises(SoupError, match=f"holds a soup for .*{message}"):
        soup_hub.brew(source, changed, old)
    assert files.contents(old) == before
    for repo in ("me/private", "me/public"):
        with pytest.raises(SoupError, match=f"{repo} holds a soup for .*{message}"):
            soup_hub.brew(source, changed, tmp_path / "third", push_to_hub=repo, public=repo == "me/public")
        with pytest.raises(SoupError, match=f"{repo} holds a soup for .*{message}"):
            soup_hub.push(new, repo, public=repo == "me/public")
        assert len(hub.commits(repo)) == 1


@pytest.mark.parametrize("known_from", ["the folder", "the repo", "the run", "the user"])
def test_a_soup_for_grown_data_replaces_the_old_one(known_from, grown, run, old, tmp_path, hub):
    soup_hub.push(old, "me/a", share_hashes=known_from == "the repo")
    more, source = grown[0], run if known_from == "the run" else grown[1]
    output = old if known_from == "the folder" else tmp_path / "new"
    flags = {"the repo": {"push_to_hub": "me/a"}, "the user": {"push_to_hub": "me/a", "forget": "data"}}
    new = soup_hub.brew(source, more, output, **flags.get(known_from, {}))
    soup_hub.push(new, "me/a")
    assert sum(new.record.data.sizes.values()) == 150
    assert hub.files("me/a")["soup.json"] == (output / "soup.json").read_bytes()


def test_another_cut_of_the_same_data_replaces_the_old_soup(data, old, tmp_path, hub):
    soup_hub.push(old, "me/a", public=True)
    new = soup_hub.brew(brief_train(data, tmp_path / "run", split_seed=1, **SHORT), data, tmp_path / "new")
    soup_hub.push(new, "me/a", public=True)
    assert hub.files("me/a")["soup.json"] == (new.folder / "soup.json").read_bytes()


def test_weights_saved_over_a_soup_are_not_replaced_but_broken_ones_are(data, run, old):
    digest = files.digest(old / files.WEIGHTS)
    with files.editing(old / files.WEIGHTS) as state:
        state["fc.bias"] += 1
    with pytest.raises(SoupError, match=files.WEIGHTS):
        soup_hub.brew(run, data, old)
    for name in (files.WEIGHTS, "samples.safetensors"):
        (old / name).write_bytes(b"cut")
    soup_hub.brew(run, data, old)
    assert files.digest(old / files.WEIGHTS) == digest


def test_a_second_brew_into_the_folder_is_refused_before_it_reads_the_data(data, run, tmp_path, monkeypatch):
    score, refusals = pipeline.score, []

    def intrude(*arguments, **options):
        with pytest.raises(SoupError, match="Another process is writing") as refusal:
            soup_hub.brew(run, "nowhere", tmp_path / "soup")
        refusals.append(refusal)
        return score(*arguments, **options)

    monkeypatch.setattr(pipeline, "score", intrude)
    assert soup_hub.verify(soup_hub.brew(run, data, tmp_path / "soup"), run)
    assert (len(refusals), [entry.name for entry in tmp_path.iterdir()]) == (1, ["soup"])


def report(folder, text):
    with folder.replacing() as draft:
        (draft / "report.md").write_text(text)


def test_an_edited_report_is_not_replaced(tmp_path):
    report(ReportFolder(tmp_path, "study"), "first")
    ReportFolder(tmp_path, "study").claim()  # as a study that is then interrupted does
    (tmp_path / "report.md").write_text("first, with my notes")
    with pytest.raises(SoupError, match=r"report\.md was edited"):
        ReportFolder(tmp_path, "study").check()


def test_of_two_reports_into_one_folder_the_later_is_refused(tmp_path):
    first, second = ReportFolder(tmp_path, "basin"), ReportFolder(tmp_path, "basin")
    first.check(), second.check()
    report(first, "first")
    with pytest.raises(SoupError, match="Another process"):
        report(second, "second")
    assert (tmp_path / "report.md").read_text() == "first"
