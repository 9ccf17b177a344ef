import pytest
from rich.cells import cell_len

from soup_hub.report.describing import describe_soup
from soup_hub.report.description import Description
from soup_hub.report.terminal import as_lines
from soup_hub.store.soups import Candidate
from tests.report.samples import HOSTILE, change, cross_validated_record, evaluation, metrics, soup_record

DOUBTFUL = soup_record(
    evaluation=evaluation(HOSTILE, status="leaked", missing_classes=("rare",)), history_complete=False
)


@pytest.mark.parametrize("record", [soup_record(), DOUBTFUL])
def test_the_short_form_has_the_score_first_and_every_warning(record):
    description = describe_soup(record)
    lines = as_lines(description, 80)
    text = " ".join(" ".join(lines).split())
    assert len(lines) <= 25
    assert text.index("90.0% (95% interval 85.0% to 94.0%)") < text.index("no demonstrated gain")
    assert all(str(warning) in text for warning in description.warnings)
    assert (record.evaluation.status in lines[0], "--verbose" in text, "Front" in text) == (True, True, False)


@pytest.mark.parametrize("width", [60, 80, 200])
@pytest.mark.parametrize("record", [DOUBTFUL, cross_validated_record()])
def test_the_long_form_fits_and_loses_no_figure(record, width):
    description = describe_soup(record)
    lines = as_lines(description, width, verbose=True)
    assert max(map(cell_len, lines)) <= width
    cells = [cell for block in description.blocks() if isinstance(block, tuple) for row in block[1] for cell in row]
    assert {word for cell in cells for word in cell.split() if "%" in word} <= set(" ".join(lines).split())


@pytest.mark.parametrize("verdict", ["loss", "no demonstrated gain"])
def test_a_loss_to_the_probe_needs_no_verbose(verdict):
    scored = evaluation(probe=metrics(0.97), versus_probe=change(evaluation().versus_ensemble, verdict=verdict))
    assert ("97.0%" in " ".join(as_lines(describe_soup(soup_record(evaluation=scored)), 80))) == (verdict == "loss")


def test_many_rejections_and_rows_are_counted_until_asked_for():
    record = soup_record()
    many = describe_soup(record, [*record.candidates, *(Candidate(name=f"m{n}", rejection="no") for n in range(50))])
    table = Description("Rows", summary=[(["Name"], [[f"m{n}"] for n in range(50)])])
    for description in (many, table):
        short, long = ("\n".join(as_lines(description, 80, verbose=verbose)) for verbose in (False, True))
        assert short.count("\n") < 25
        assert ("more" in short, "m30" in short, "m30" in long) == (True, False, True)


def test_text_is_neither_markup_nor_a_control_and_a_path_is_never_broken():
    path = "/a-b" * 40
    description = Description("T", ["\x1b[2J"], summary=[(["Label"], [["[bold]:smile:"]])]).at(f"It is in {path}")
    text = "\n".join(as_lines(description, 80))
    assert ("\x1b" in text, "[bold]:smile:" in text, path in text) == (False, True, True)
