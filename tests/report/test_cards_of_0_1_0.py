"""`cards-0.1.0.zip` holds what 0.1.0 rendered from made-up records, which take every branch of its templates."""

import zipfile
from pathlib import Path

import pytest

from soup_hub.report.auditing import card_mismatches
from soup_hub.report.card_file import keep_additions
from soup_hub.store.files import parse_record
from soup_hub.store.soups import SoupRecord

with zipfile.ZipFile(Path(__file__).with_name("cards-0.1.0.zip")) as archive:
    FILES = {name: archive.read(name) for name in archive.namelist()}
NEW = keep_additions("---\nlibrary_name: timm\n---\n# New\n")


def test_nothing_of_them_reaches_a_new_card():
    assert {keep_additions(NEW, card.decode()) for name, card in FILES.items() if name.endswith(".md")} == {NEW}


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".json")])
def test_it_states_its_record(name):
    card = FILES[name.replace(".json", ".md")].decode()
    assert list(card_mismatches(card, parse_record(SoupRecord, FILES[name]), recipe_holds=True)) == []
