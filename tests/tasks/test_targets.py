"""Findings, measurements and grades, in the layouts that their publishers use."""

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from soup_hub import SoupError, inspect
from soup_hub.data.open_data import open_data, read_cohort
from soup_hub.options.data import DataOptions

LISTS = ["Effusion|Mass", "No Finding", "Mass", "Effusion"]


def pictures(count):
    return [Image.fromarray(np.random.default_rng(n).integers(256, size=(8, 8), dtype=np.uint8)) for n in range(count)]


@pytest.fixture
def write(tmp_path):
    def write(**columns):
        table = pd.DataFrame(columns)
        for number, picture in enumerate(pictures(len(table))):
            picture.save(tmp_path / f"{number:03d}.png")
        table.assign(file_name=[f"{n:03d}.png" for n in table.index]).to_csv(tmp_path / "metadata.csv", index=False)
        return tmp_path

    return write


def read(data, **flags):
    cohort = read_cohort(data, DataOptions(**flags))
    return cohort.label_kind.name, cohort.label_texts[np.argsort(cohort.names)].tolist()


@pytest.mark.parametrize(
    ("cells", "flags"),
    [
        (LISTS, {}),
        (["Mass | effusion", "no finding", "Mass", "Effusion"], {}),
        (["['Effusion', 'Mass']", "[]", "['Mass']", "['Effusion']"], {}),
        (["Effusion;Mass", "none", "Mass", "Effusion"], {"task": "multi-label"}),
        (["Effusion Mass", "No Finding", "Mass", "Effusion"], {"task": "multi-label"}),
        (["Effusion|Mass", "", "Mass", "Effusion"], {"blank": "negative"}),
    ],
)
def test_lists_of_findings_read_alike(write, cells, flags):
    assert read(write(label=cells), **flags) == ("multi-label", LISTS)


def test_a_hub_data_set_has_its_lists_of_any_length():
    names = [*"abcdef"]
    features = datasets.Features(image=datasets.Image(), labels=datasets.List(datasets.ClassLabel(names=names)))
    data = datasets.Dataset.from_dict({"image": pictures(3), "labels": [[0, 1, 2, 3, 4, 5], [], [2]]}, features)
    assert read(data) == ("multi-label", ["a|b|c|d|e|f", "No Finding", "c"])


def test_a_list_with_a_place_for_each_finding():
    data = datasets.Dataset.from_dict({"image": pictures(3), "label": [[1, 0, 1], [0, 0, 0], [0, 1, 0]]})
    assert read(data.cast_column("image", datasets.Image())) == ("multi-label", ["0|2", "No Finding", "1"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["[0, 1]", "[1, 0]", "[1, 1]"], ["1", "0", "0|1"]),
        (["True|False|False", "False||True"], ["0", "1?|2"]),
        (["A|B", "A", "-1", "uncertain", "B?"], ["A|B", "A", "", "", "B?"]),
        (["3 17", "3", "0"], ["17|3", "3", "0"]),
    ],
)
def test_other_ways_to_list_findings(write, cells, expected):
    assert read(write(label=cells), task="multi-label", blank="mask")[1] == expected


def test_uncertain_and_blank_cells_never_count_as_negative_unasked(write):
    columns = {"No Finding": ["", "1.0", "", ""], "Edema": ["1.0", "", "-1.0", "0.0"], "Mass": ["0.0", "", "1.0", ""]}
    data, flags = write(**columns), {"label_column": [*columns]}
    with pytest.raises(SoupError, match="--label-column edema --label-column mass"):
        inspect(data)
    with pytest.raises(SoupError, match=r"(?s)1 samples have a blank cell.*--blank negative.*--blank mask"):
        read(data, **flags)
    assert read(data, **flags, blank="mask")[1] == ["Edema", "No Finding", "Edema?|Mass", "Mass?"]
    assert read(data, **flags, blank="negative")[1] == ["Edema", "No Finding", "Edema?|Mass", "No Finding"]


def test_a_finding_that_the_data_never_mentions_is_not_known(write):
    cohort = read_cohort(write(label=LISTS)).with_labels(["Hernia", "Mass"])
    assert cohort.labels[np.argsort(cohort.names)].tolist() == [[-1, 1], [-1, 0], [-1, 1], [-1, 0]]


def test_a_cut_gives_every_split_its_share_of_a_rare_finding(write):
    cells = ["Mass|Hernia" if n % 20 == 0 else "Mass" if n % 2 else "No Finding" for n in range(200)]
    cohort = open_data(write(label=cells, patient=np.arange(200) // 2), wanted="train").cohort
    assert [cohort.split(split).has("Hernia").sum() for split in ("train", "validation", "test")] == [8, 1, 1]


def test_numbers_are_measurements_unless_they_could_be_classes(write):
    assert read(write(label=["1,5", "2.25", "NA", "-3", "4e1", "7.5", "8", "9", "10", "11", "12"]))[1][:5] == [
        "1.5",
        "2.25",
        "",
        "-3",
        "40",
    ]
    assert read(write(label=np.arange(40) * 3))[0] == "regression"
    assert read(write(label=np.arange(40)))[0] == "classes"
    with pytest.raises(SoupError, match=r"(?s)--task regression.*--task classes"):
        read(write(label=np.arange(20) * 7))


@pytest.mark.parametrize(
    ("cells", "flags", "message"),
    [
        (["12", ">90"], {"task": "regression"}, "'>90', where a measurement needs a number"),
        (["1,200", "950"], {"task": "regression"}, "may mark thousands or decimals"),
        (["-1", "50"], {"task": "regression"}, "may stand for a missing one"),
        (["mild", "severe"], {"task": "ordinal"}, "--grades none,mild,severe"),
        (["0", "1", "3"], {"task": "ordinal"}, "not evenly spaced"),
        (["mild", "sever"], {"grades": "mild,severe"}, "Did you mean 'severe'"),
        (["a", "b"], {"grades": "a,b", "task": "classes"}, "--grades is for --task ordinal"),
        (["clear primary", "haze primary"], {"task": "multi-label"}, "may be one finding or several"),
        (["a;b", "a", "b"], {}, "--task multi-label"),
    ],
)
def test_doubtful_labels_stop_with_the_cause(write, cells, flags, message):
    with pytest.raises(SoupError, match=message):
        read(write(label=cells), **flags)


def test_grades_are_in_their_order(write):
    assert read_cohort(write(label=["10", "9", "8"]), DataOptions(task="ordinal")).label_names == ("8", "9", "10")
    cohort = read_cohort(write(label=["Severe", "none", "none"]), DataOptions(grades="none, mild, severe"))
    assert (cohort.label_names, sorted(cohort.labels)) == (("none", "mild", "severe"), [0, 0, 2])


@pytest.mark.parametrize("thousand", ["1,0{}.5", "1.0{},5", "1 0{},5", "1\N{NARROW NO-BREAK SPACE}0{}.5"])
def test_thousands_may_be_marked(write, thousand):
    cells = [thousand.format(number) for number in range(10, 30)]
    assert read(write(label=cells)) == ("regression", [f"10{number}.5" for number in range(10, 30)])


def test_no_finding_may_hold_a_no_break_space(write):
    assert read(write(label=[cell.replace(" ", "\N{NO-BREAK SPACE}") for cell in LISTS])) == ("multi-label", LISTS)
