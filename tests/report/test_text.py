import csv
import io

import jinja2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from soup_hub.report.markdown import render
from soup_hub.report.text import csv_field, markdown, write_csv
from soup_hub.report.wording import change, decimal, percent
from tests.report.samples import HOSTILE, PARSER, plain, tables

BLOCK_STARTS = ("# title", "- item", "+ item", "1. item", "12) item", "> quote", "---", "===", "    code", "[a]: b")


def assert_stays_text(text):
    opening, inline, _ = PARSER.parse(markdown(text))
    assert opening.type == "paragraph_open"
    assert {child.type for child in inline.children} == {"text"}
    assert plain(inline).rstrip() == text.rstrip()
    [[_, (shown, after)]] = tables(f"| a | b |\n| - | - |\n| {markdown(text)} | after |")
    assert (shown.rstrip(), after) == (text.rstrip(), "after")


@pytest.mark.parametrize("text", HOSTILE + BLOCK_STARTS)
def test_markup_stays_text(text):
    assert_stays_text(text)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text("aé1 .)(-+=_*`|\\<>&;#[]!~:", min_size=1, max_size=8).filter(str.strip))
def test_any_punctuation_stays_text(text):
    assert_stays_text(text)


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("one\r\n\n| two\u202e", r"one \| two "),
        ("https://example.org", r"https\://example\.org"),
        ("www.x1", r"www\.x1"),
        ("me@x", r"me\@x"),
        ("$x$ {{y}}", r"\$x\$ \{\{y\}\}"),
        (r"\(x\)", "&#92;(x&#92;)"),
        ("01_TUMOR, -1.5 to +2.0 (95%)", "01_TUMOR, -1.5 to +2.0 (95%)"),
    ],
)
def test_links_formulas_and_line_breaks_are_broken_up(text, escaped):
    assert markdown(text) == escaped


@pytest.mark.parametrize("text", ["=1+1", "+SUM(A1)", "-1+1", "@cmd", "\tx", "\rx", "  =1", "-", "++", "-inf"])
def test_a_formula_is_quoted(text):
    assert csv_field(text) == "'" + text


@pytest.mark.parametrize("text", ["-1", "+2.5", "-1e-3", "-.5", "a=b", "", "benign"])
def test_numbers_and_words_are_untouched(text):
    assert csv_field(text) == text


def test_csv_guards_header_and_text_but_not_numbers(tmp_path):
    header, rows = ["file", "=1+1"], [["@é,\n.png", -0.5], ["a\r=1", None]]
    stream = io.StringIO(newline="")
    write_csv(stream, header, iter(rows))
    write_csv(tmp_path / "out.csv", header, rows)
    assert (tmp_path / "out.csv").read_bytes().decode() == stream.getvalue()
    stream.seek(0)
    assert list(csv.reader(stream)) == [["file", "'=1+1"], ["'@é,\n.png", "-0.5"], ["a\r=1", ""]]


def test_a_failed_csv_leaves_no_file(tmp_path):
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "out.csv", ["x"], ([1 / x] for x in (1, 0)))
    assert not list(tmp_path.iterdir())


def test_a_forgotten_value_is_an_error():
    with pytest.raises(jinja2.UndefinedError):
        render("snippet.py.jinja")


def test_rounding_never_claims_perfection_or_no_difference():
    assert [percent(x) for x in (0.9314, 0.9996, 1, 0, None)] == ["93.1%", "99.96%", "100.0%", "0.0%", "n/a"]
    assert [decimal(x) for x in (0.99971, 1.0, 0.0)] == ["0.9997", "1.000", "0.000"]
    assert [change(x, "accuracy") for x in (0.0004, -0.0004, -1e-17, 0.015)] == ["+0.04", "-0.04", "0.0", "+1.5"]
    assert [change(x, "roc-auc") for x in (0.0004, -1e-17, -0.015)] == ["+0.0004", "0.000", "-0.015"]
