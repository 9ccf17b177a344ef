from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from soup_hub.errors import SoupError
from soup_hub.sources.locations import HubAddress, LocalAddress, parse_source

quick = settings(max_examples=30, derandomize=True, database=None, deadline=None)
words = st.from_regex(r"[a-z0-9][a-z0-9_-]{0,8}", fullmatch=True)
revisions = st.none() | words | st.just("refs/pr/1")


@pytest.fixture(scope="module", autouse=True)
def workplace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workplace")
    for name in ("Runs/a", "Runs/a@b"):
        (folder / name).mkdir(parents=True)
    with chdir(folder):
        yield


@quick
@given(words, words, revisions, st.sampled_from(["", "hf-hub:"]))
def test_a_repo_and_its_revision_come_back(owner, name, revision, prefix):
    text = f"{prefix}{owner}/{name}" + (f"@{revision}" if revision else "")
    assert parse_source(text) == HubAddress(f"{owner}/{name}", revision)


@quick
@given(st.sampled_from(["Runs/", "./", "/", "../", "~/", "local-dir:"]), st.text(max_size=12) | words)
def test_a_local_name_is_never_sent_to_the_hub(start, rest):
    try:
        address = parse_source(start + rest)
    except SoupError as error:
        assert "no file" in str(error)
    else:
        assert address.path.exists()


@quick
@given(st.text(max_size=20) | st.text("ab/@:.\0 ", max_size=8) | st.just("a" * 5000 + "/b"))
def test_any_text_is_an_address_or_a_message(text):
    try:
        address = parse_source(text)
    except SoupError:
        return
    if isinstance(address, HubAddress):
        assert address.repo.count("/") == 1
        assert "@".join(filter(None, (address.repo, address.revision))) == text.removeprefix("hf-hub:")


@pytest.mark.parametrize(
    ("source", "address"),
    [
        ("Runs/a", LocalAddress(Path("Runs/a"))),
        ("Runs/a@best", LocalAddress(Path("Runs/a"), "best")),
        ("Runs/a@b", LocalAddress(Path("Runs/a@b"))),
        ("Runs/a@b@last", LocalAddress(Path("Runs/a@b"), "last")),
        ("local-dir:Runs/a", LocalAddress(Path("Runs/a"))),
        ("hf-hub:Runs/a", HubAddress("Runs/a")),
    ],
)
def test_what_exists_here_wins_unless_a_prefix_says_otherwise(source, address):
    assert parse_source(source) == address


@pytest.mark.parametrize("source", ["output/last.pth.tar", Path("me/a"), "Runs/a@", ""])
def test_missing_files_are_not_repos(source):
    with pytest.raises(SoupError, match="no file"):
        parse_source(source)
