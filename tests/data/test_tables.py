import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from soup_hub.data.listing.sample_tables import read_tables
from soup_hub.data.open_data import read_cohort
from soup_hub.errors import SoupError
from soup_hub.options.data import ReadingOptions
from tests.data.samples import by_name, labels_by_name, read_quietly, write

FILES = ("stroma/a.png", "tumor/b.png")
CLEAN = "file_name,label,patient\nstroma/a.png,stroma,P1\ntumor/b.png,tumor,P2\n"


@pytest.fixture
def opened(tmp_path):
    def open_with(table, name="metadata.csv", **options):
        write(tmp_path, *FILES)
        (tmp_path / name).write_bytes(table if isinstance(table, bytes) else table.encode())
        return read_cohort(tmp_path, ReadingOptions(**options))

    return open_with


def facts(cohort):
    labels, groups = labels_by_name(cohort), by_name(cohort, cohort.groups)
    assert sorted(labels) == list(FILES)
    return [(labels[file], groups[file]) for file in FILES]


SAME_TABLE = {
    "blank rows": CLEAN.replace("P1\n", "P1\n\n") + ",,\n,,\n",
    "spaces": CLEAN.replace(",", ", ").replace("\n", " \n"),
    "semicolons and BOM": "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Cohort,,\n,,\n" + CLEAN,
    "title that is a column name": "Image,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "header case": CLEAN.replace("file_name,label,patient", "File Name,LABEL,Patient ID"),
    "participant": CLEAN.replace("patient", "participant_id"),
    "repeated header and row": CLEAN + CLEAN,
    "units and total": CLEAN.replace("patient\n", "patient\n,,(id)\n") + "Total,2,\n",
    "invisible characters": CLEAN.replace("P1", "P1\u200b").encode("utf-8-sig"),
    "backslashes": CLEAN.replace("/", "\\"),
    "Windows absolute paths": CLEAN.replace("\nstroma/", "\nC:\\tiles\\Stroma\\").replace("\ntumor", "\n./tumor"),
    "bare names": CLEAN.replace("stroma/a.png", "A.PNG").replace("tumor/b.png", "b"),
    "another name for the files": CLEAN.replace("file_name", "tile"),
    "labels from folders": "file_name,patient\nstroma/a.png,P1\ntumor/b.png,P2\n",
}


@pytest.mark.parametrize("case", SAME_TABLE)
def test_tables_as_spreadsheets_save_them(opened, case):
    assert facts(opened(SAME_TABLE[case])) == [("stroma", "P1"), ("tumor", "P2")]


@pytest.mark.parametrize(
    ("expected", "encoding"),
    [
        ([("None", "P1"), ("NA", "P2")], "ascii"),
        ([("01", "007"), ("1", "08")], "ascii"),
        ([("bénin", "P1"), ("malin", "P2")], "cp1252"),
        ([("良性", "P1"), ("恶性", "P2")], "utf-8"),
    ],
)
def test_cells_stay_text(opened, expected, encoding):
    rows = [f"{file},{label},{patient}\n" for file, (label, patient) in zip(FILES, expected, strict=True)]
    assert facts(opened(("file_name,label,patient\n" + "".join(rows)).encode(encoding))) == expected


def test_text_far_down_a_numeric_column(tmp_path):
    table = tmp_path / "metadata.csv"
    table.write_text("file_name,age\n" + "".join(f"{n}.png,{n % 90}\n" for n in range(10_001)) + "x.png,90+\n")
    assert read_tables(table)[0].column(1)[-2:] == ["10", "90+"]


def test_other_names_and_formats(opened, tmp_path):
    expected = [("stroma", "P1"), ("tumor", "P2")]
    assert facts(opened(CLEAN, "Metadata.CSV")) == expected
    (tmp_path / "Metadata.CSV").rename(tmp_path / "cohort.csv")
    assert facts(read_quietly(tmp_path / "cohort.csv")) == expected

    pq.write_table(pa.table({"file_name": FILES, "label": [1.0, None], "case": [7, 8]}), tmp_path / "metadata.parquet")
    assert facts(read_quietly(tmp_path)) == [("1", "P1"), (None, "P2")]  # the other table adds only its patients
    (tmp_path / "cohort.csv").unlink()
    assert facts(read_quietly(tmp_path)) == [("1", "7"), (None, "8")]
    lines = '{"tile": "stroma/a.png", "grade": 0, "slide": "A"}\n{"tile": "tumor/b.png", "grade": 2, "slide": "B"}\n'
    with pytest.raises(SoupError, match="several metadata tables"):
        opened(lines, "metadata.jsonl")
    cohort = read_quietly(tmp_path / "metadata.jsonl", image_column="tile", label_column="Grade")
    assert facts(cohort) == [("0", "A"), ("2", "B")]


def test_splits_from_a_column_or_from_a_table_per_folder(opened, tmp_path):
    cohort = opened("file_name,label,Split\nstroma/a.png,a,Train\ntumor/b.png,-1,VAL\n")
    assert by_name(cohort, cohort.splits) == {"stroma/a.png": "train", "tumor/b.png": "validation"}
    assert labels_by_name(cohort) == {"stroma/a.png": "a", "tumor/b.png": None}

    root = write(tmp_path / "other", "train/a.png", "test/a.png")
    for split, label in (("train", "x"), ("test", "y")):
        (root / split / "metadata.csv").write_text(f"file_name,label\na.png,{label}\n")
    assert labels_by_name(read_quietly(root).split("test")) == {"test/a.png": "y"}


def test_unlisted_images_are_named(opened, caplog):
    assert len(opened("file_name,label\nstroma/a.png,a\n")) == 1
    assert "no table lists: tumor/b.png" in caplog.text


def test_class_folders_under_a_table_are_not_taken_for_patients(tmp_path):
    rows = {f"images/{n % 2}/p{n}/a.png": n for n in range(4)}
    write(tmp_path, *rows)
    (tmp_path / "metadata.csv").write_text("file,label\n" + "".join(f"{f},{'ab'[n % 2]}\n" for f, n in rows.items()))
    assert sorted(read_quietly(tmp_path).groups) == ["p0", "p1", "p2", "p3"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("tile,label\nx,c\ny,d\n", "names the file column"),
        (CLEAN + "tumor/c.png,tumor,P3\n", r"tumor/c.png \(metadata.csv line 4\)"),
        (CLEAN.replace("tumor/b.png", "stroma/b.png"), "not in"),
        (CLEAN + "tumor/b.png,stroma,P2\n", "line 3 and metadata.csv line 4 say different things"),
        (CLEAN.replace("tumor,P2", "tumor, grade 2,P2"), "line 3 has 4 cells"),
        (CLEAN.replace("stroma,P1", 'stroma,"P1'), "quotation mark is never closed"),
        (CLEAN.replace("patient", "Label"), "more than one column named 'label'"),
        (CLEAN.replace("P2", ""), "no id for 1 samples: tumor/b.png"),
        (CLEAN.replace("P2", "n/a"), "no id for 1 samples: tumor/b.png"),
        (CLEAN.replace(",stroma", ",-1").replace(",tumor", ",1"), "-1 marks an unlabelled sample"),
        ("file_name,label,split\nstroma/a.png,a,test\ntumor/b.png,b,\n", "have no split"),
        ("file_name,label\n", "lists no files"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(opened, table, message):
    with pytest.raises(SoupError, match=message):
        opened(table)


def test_a_bare_name_that_fits_two_files_is_refused(opened, tmp_path):
    write(tmp_path, "tumor/a.png")
    with pytest.raises(SoupError, match=r"stroma/a\.png.*tumor/a\.png"):
        opened("file_name,label\na.png,x\n")


def test_a_workbook_is_not_passed_over(opened):
    with pytest.raises(SoupError, match="cannot be read as a table"):
        opened(b"PK\x03\x04", "metadata.xlsx")


def test_a_merged_cell_holds_for_all_of_its_rows(tmp_path):
    write(tmp_path, "1.png", "2.png", "3.png", "4.png")
    sheet = (book := openpyxl.Workbook()).active
    for row in (
        ["Cohort 3"],
        ["file", "label", "patient"],
        ["1.png", "a", "A"],
        ["2.png"],
        ["3.png", "b", "B"],
        ["4.png"],
    ):
        sheet.append(row)
    for cells in "A1:C1", "B3:B4", "C3:C4", "B5:B6", "C5:C6":
        sheet.merge_cells(cells)
    book.save(tmp_path / "metadata.xlsx")
    cohort = read_quietly(tmp_path, group_column="patient")
    order = cohort.names.argsort()
    assert (cohort.labels[order].tolist(), cohort.groups[order].tolist()) == ([0, 0, 1, 1], [*"AABB"])


def test_repeated_ids_beat_a_slide_for_each_image(tmp_path):
    write(tmp_path, "1.png", "2.png", "3.png")
    (tmp_path / "metadata.csv").write_text("file,label,slide,pat_id\n1.png,a,1,A\n2.png,b,2,A\n3.png,b,3,B\n")
    assert read_quietly(tmp_path).group_column == "pat_id"
