import pytest

from soup_hub.errors import SoupError
from soup_hub.store.output_folder import ReportFolder
from soup_hub.studies.strategies import spread_sizes
from soup_hub.studies.study_figures import alike_spans


def write(folder, command, *names, fail=False):
    with ReportFolder(folder, command).replacing() as draft:
        for name in names:
            (draft / name).write_text(" ".join(names))
        if fail:
            raise OSError("disk full")


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def test_a_report_replaces_the_last_one_whole_or_not_at_all(tmp_path):
    write(tmp_path, "basin", "report.md", "old.png")
    before = contents(tmp_path)
    with pytest.raises(OSError, match="disk full"):
        write(tmp_path, "basin", "report.md", fail=True)
    assert contents(tmp_path) == before
    write(tmp_path, "basin", "report.md", "new.png")
    assert contents(tmp_path).keys() == {"report.md", "new.png", "report.json"}


@pytest.mark.parametrize(
    ("earlier", "own"), [(None, "report.md"), (None, "report.json"), ("basin", "notes.txt"), ("study", None)]
)
def test_anything_else_is_refused(tmp_path, earlier, own):
    if earlier:
        write(tmp_path, earlier, "report.md")
    if own:
        (tmp_path / own).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(SoupError, match="holds something else"):
        write(tmp_path, "basin", "report.md")
    assert contents(tmp_path) == before


def test_bars_of_the_critical_difference_diagram():
    assert alike_spans([1.0, 2.0, 2.5, 3.6, 6.0], 1.5) == [(1.0, 2.5), (2.5, 3.6)]


@pytest.mark.parametrize(("pool", "count", "sizes"), [(27, 4, [1, 3, 9, 27]), (5, 9, [1, 2, 3, 4, 5]), (5, 0, [])])
def test_soup_sizes(pool, count, sizes):
    assert spread_sizes(pool, count) == sizes
