"""We rewrite one block of a card and our own metadata. The rest stays as typed, or the whole card is kept."""

import pytest
import yaml
from huggingface_hub import ModelCard
from hypothesis import given, settings
from hypothesis import strategies as st

from soup_hub.report.card_file import (
    carry_kept_cards,
    is_edited,
    keep_additions,
    loses_text,
    own_block,
    read_card,
    split_card,
    write_card,
)


def card(figure, tag, extra=""):
    metadata = f"library_name: timm\n{extra}tags:\n- timm\n- soup-hub-arch-{tag}\nevaluation:\n  samples: {figure}\n"
    return f"---\n{metadata}---\n\n# A soup\n\nIt scored {figure}%.\n"


OLD_TEXT, NEW_TEXT = card(90, "resnet", "license: mit\n"), card(71, "vit")
OLD, NEW = keep_additions(OLD_TEXT), keep_additions(NEW_TEXT)
MINE = "## Thanks  \n\n\n1. On 512 slides it scored 83.3%.\r\n\n```python\nimport timm\n\n\nmine()\n```\n\n[a]: b.html"
KEYS = "language: no\n# why\nversion:   1.10  # not 1.1\nwidget:\n- {src: a.png}\n\n"


def around(text, above="", below=""):
    return text.replace("<!-- soup_hub begin", f"{above}<!-- soup_hub begin") + below


def with_keys(text, keys):
    return text.replace("tags:", f"{keys}tags:", 1)


def rewritten(old, new=NEW_TEXT):
    """The new card, for which the old one need not be kept."""
    merged = keep_additions(new, old)
    assert not loses_text(old, merged)
    assert keep_additions(new, merged) == merged
    assert not is_edited(merged)
    return merged


def rewrite(folder, new=NEW_TEXT):
    write_card(folder, keep_additions(new, read_card(folder)))


def kept(folder):
    return [file.read_bytes() for file in folder.glob("README.kept-*")]


def test_an_untouched_card_leaves_nothing_behind():
    assert rewritten(OLD) == NEW == keep_additions(NEW)
    assert own_block(around(NEW, "Above.\n", "Below.")) == own_block(NEW_TEXT) == "# A soup\n\nIt scored 71%.\n"


def test_their_text_and_keys_stay_byte_for_byte():
    def theirs(text):
        return with_keys(around(text, MINE + "\n", MINE), KEYS)

    assert rewritten(theirs(OLD)) == theirs(NEW)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(*[st.text("ab-#`<!>[] \r\n\t", max_size=30)] * 2)
def test_any_text_stays_and_reaches_a_second_card_once(mine, yours):
    here, there = around(OLD, mine + "\n", mine), around(OLD, below=yours)
    assert rewritten(here) == around(NEW, mine + "\n", mine)
    both = keep_additions(NEW, there, also=here)
    assert keep_additions(NEW, both, also=here) == both
    assert all(line.strip() in both for line in (*mine.splitlines(), *yours.splitlines()))


def test_an_editors_line_endings_and_spacing_are_no_edit():
    old = "\ufeff" + around(with_keys(OLD, "language: no\n"), below="Mine.\n").replace(" scored ", "\nscored ")
    merged = rewritten(old.replace("\n", "\r\n"))
    assert "language: no\r\n" in merged and merged.endswith("Mine.\r\n")
    assert own_block(merged) == own_block(NEW)


def test_their_tags_stay_as_typed_among_ours():
    old = OLD.replace("tags:\n- timm\n", "tags:\n- no\n- timm\n- '1.10'\n")
    assert "tags:\n- no\n- timm\n- '1.10'\n- soup-hub-arch-vit\n" in rewritten(old)
    flowing = NEW.replace("tags:\n- timm\n- soup-hub-arch-vit", "tags: [skin, timm, soup-hub-arch-vit]  # sorted")
    assert rewritten(flowing) == flowing


def test_metadata_as_the_hubs_editor_rewrites_it():
    metadata, body = split_card(keep_additions(card(90, "resnet", "datasets:\n- lab/tiles\n")))
    fields = yaml.safe_load(metadata) | {"datasets": ["lab/tiles", "lab/more"], "tags": []}
    merged = rewritten(f"---\n{yaml.safe_dump(fields, default_flow_style=None)}---\n{body}")
    assert ModelCard(merged).data.to_dict() == ModelCard(NEW).data.to_dict() | {"datasets": ["lab/more"]}


def test_a_licence_is_theirs_until_we_state_one():
    old = rewritten(with_keys(NEW, "license: gpl-3.0\n"))
    assert ModelCard(old).data.license == "gpl-3.0"
    merged = keep_additions(OLD_TEXT, old)
    assert ModelCard(merged).data.license == "mit"
    assert loses_text(old, merged)


@pytest.mark.parametrize("broken", ["authors: [me\n", "a: &a [1]\nb: *a\n"])
def test_yaml_that_cannot_be_read_is_theirs_to_put_right(broken):
    assert rewritten(with_keys(OLD, broken)) == with_keys(NEW, broken)


@pytest.mark.parametrize(
    "old",
    [
        OLD.replace("It scored", "We got"),
        OLD.replace("samples: 90", "samples: 90\n  readers: 2"),
        OLD.replace("samples: 90", "samples: 90  # of 100"),
        OLD.replace("tags:\n", "tags: [\n"),
        OLD.partition("<!-- soup_hub end")[0],
        OLD_TEXT,
        OLD_TEXT + "\n<!-- soup_hub: leave this comment here. [taver4t noe4pcc] -->\n",
        "---\n{library_name: timm, language: en}\n---\n" + split_card(OLD)[1],
        "# My model\n\nAll my own.",
    ],
)
def test_a_card_that_is_older_or_edited_in_our_parts_is_kept_once(old, tmp_path, caplog):
    for _ in range(2):
        (tmp_path / "README.md").write_text(old)
        rewrite(tmp_path)
        rewrite(tmp_path)
        assert (read_card(tmp_path), kept(tmp_path)) == (NEW, [old.encode()])
    assert caplog.text.count("README.kept-") == 2


def test_what_is_plainly_theirs_is_carried_from_a_kept_card_too():
    older = with_keys(OLD_TEXT.replace("- timm\n", "- timm\n- skin\n"), KEYS)
    assert keep_additions(NEW, older) == with_keys(NEW.replace("- timm\n", "- timm\n- skin\n"), KEYS)
    assert keep_additions(NEW, around(OLD.replace("It scored", "We got"), below=MINE)) == around(NEW, below=MINE)


def test_kept_cards_move_into_the_folder_that_replaces_theirs(tmp_path):
    folder, draft = tmp_path / "soup", tmp_path / "draft"
    write_card(folder, OLD_TEXT)
    rewrite(folder)
    (folder / "README.md").write_text(edited := NEW.replace("It scored", "We got"))
    write_card(draft, keep_additions(NEW_TEXT, read_card(folder)))
    carry_kept_cards(folder, draft)
    assert sorted(kept(draft)) == sorted([OLD_TEXT.encode(), edited.encode()])


@pytest.mark.parametrize(("encoding", "mine"), [("cp1252", b"Caf\xe9"), ("utf-16", "Café".encode())])
def test_other_encodings_lose_nothing(tmp_path, encoding, mine):
    (tmp_path / "README.md").write_bytes((OLD + "Café").encode(encoding))
    rewrite(tmp_path)
    assert ((tmp_path / "README.md").read_bytes(), kept(tmp_path)) == (NEW.encode() + mine, [])


def test_the_additions_to_two_cards_meet():
    here = with_keys(around(OLD, "Above.\n\n", "\n## Notes\n\nHere.\n"), "language: en\nsite: a\n")
    there = with_keys(around(OLD, below="\n## Notes\n\nThere.\n"), "language: fr\n")
    merged = keep_additions(NEW, there.replace("- timm\n", "- timm\n- b\n"), also=here.replace("- timm\n", "- a\n"))
    assert split_card(merged)[1] == split_card(around(NEW, "Above.\n\n", "\n## Notes\n\nThere.\n\nHere.\n\n"))[1]
    data = ModelCard(merged).data.to_dict()
    assert (data["language"], data["site"], set(data["tags"])) == ("fr", "a", {"timm", "a", "b", "soup-hub-arch-vit"})


def test_a_list_that_grew_in_either_card_is_not_repeated():
    short, long = (around(NEW, below=text) for text in ("\n- one\n- three\n", "\n- one\n- two\n- three\n"))
    assert keep_additions(NEW, short, also=long) == keep_additions(NEW, long, also=short) == long


def test_the_fingerprints_in_published_cards_keep_their_meaning():
    written = keep_additions("---\ntags: [ours]\nlicense: mit\n---\n# Old\n")
    assert written.endswith("[c0e40747 0a599e26 d75e5867] -->\n")
