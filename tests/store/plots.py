"""Importing `without_plots` leaves the plots out of a file's soups. Those that tests share keep theirs."""

import pytest

import soup_hub.commands.evaluate  # noqa: F401, or it would keep the stand-in
from soup_hub.report import cards


def leave_out_plots(patch):
    """They would take most of the time. The tests of cards draw them."""
    patch.setattr(cards, "draw_evaluation", lambda *arguments, **options: ())
    patch.setattr(cards, "_draw_selection", lambda *arguments: ())


@pytest.fixture(autouse=True)
def without_plots(monkeypatch):
    leave_out_plots(monkeypatch)
