import json

import pytest

from soup_hub.errors import SoupError
from soup_hub.store.files import dump_record, parse_record
from soup_hub.store.runs import FORMAT_VERSION, RunRecord
from soup_hub.store.soups import SoupRecord
from tests.stored.releases import FORMAT_1, FORMAT_2

KINDS = {"run": RunRecord, "soup": SoupRecord}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    FORMAT_1.unpack(folder / "1")
    FORMAT_2.unpack(folder / "2")
    return lambda version, name: json.loads((folder / str(version) / name / f"{name}.json").read_text())


def parse(name, document):
    return parse_record(KINDS[name], json.dumps(document).encode())


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", KINDS)
def test_a_record_is_written_in_todays_format_and_loses_nothing(stored, name, version):
    record = parse(name, stored(version, name))
    written = json.loads(dump_record(record))
    assert written["format_version"] == FORMAT_VERSION
    assert written.keys() >= stored(version, name).keys()
    assert parse(name, written) == record


def test_what_an_earlier_soup_lacks_is_a_fact_of_its_record(stored):
    def facts(soup):
        return soup.earlier_intervals, soup.only_soup_refreshed, soup.narrow_differences, soup.has_caveats

    assert facts(parse("soup", stored(1, "soup"))) == (True, True, True, False)
    assert facts(parse("soup", stored(2, "soup"))) == (False, False, True, False)
    todays = parse("soup", stored(2, "soup") | {"format_version": FORMAT_VERSION})
    assert facts(todays) == (False, False, False, True)
    assert json.loads(dump_record(todays)).keys() == stored(2, "soup").keys()


def test_format_1_was_ranked_by_accuracy(stored):
    run, soup = (parse(name, stored(1, name)) for name in KINDS)
    assert all(each.score == each.accuracy for each in (*run.snapshots, *soup.candidates, *soup.trials))
    assert [each.score_rank for each in soup.candidates] == [each.accuracy_rank for each in soup.candidates]


@pytest.mark.parametrize(
    ("known", "hub_id", "pretrained", "expected"),
    [
        (["mit"], None, True, (None, False, "mit")),
        (["mit"], "lab/tiles", True, ("mit", False, None)),
        (["apache-2.0", "mit"], None, True, ("mit", True, None)),
        (["mit"], None, False, ("mit", True, None)),
    ],
)
def test_what_a_licence_meant_in_format_1(stored, known, hub_id, pretrained, expected):
    document = stored(1, "run") | {"license": "mit", "known_licenses": known}
    document["data"]["hub_id"], document["settings"]["pretrained"] = hub_id, pretrained
    run = parse("run", document)
    assert (run.license, run.license_given, run.doubtful_license) == expected


def test_format_1_gets_its_base_models_terms_from_timm(stored):
    (base,) = parse("run", stored(1, "run") | {"base_model": "timm/test_resnet.r160_in1k"}).base_terms
    assert (base.repo, base.license) == ("timm/test_resnet.r160_in1k", "apache-2.0")


@pytest.mark.parametrize(
    "damage", [{"format_version": 0}, {"format_version": "1"}, {"data": {}}, {"snapshots": [1]}, {"license": 1}]
)
def test_a_damaged_old_record_is_malformed(stored, damage):
    with pytest.raises(SoupError, match=r"run\.json is malformed"):
        parse("run", stored(1, "run") | damage)
