import base64
import json

import pytest
from huggingface_hub import get_session
from huggingface_hub.utils import build_hf_headers

from soup_hub.errors import SoupError
from soup_hub.hub.client import HubUnavailable
from soup_hub.hub.destination import check_card
from soup_hub.hub.repos import pin
from soup_hub.store.licenses import LISTED_LICENSES, as_license_name


def card(**metadata):
    return f"---\n{json.dumps(metadata)}\n---\n"


def test_the_hub_takes_every_listed_licence_and_nothing_is_written(hub):
    check_card(card(license=sorted(LISTED_LICENSES), license_name="in-house"))
    assert {"apache-2.0", "cc-by-nc-nd-4.0", "other"} <= LISTED_LICENSES
    assert [request.path for request in hub.requests("POST|PUT")] == ["/api/validate-yaml"]


@pytest.mark.parametrize(
    ("name", "written"),
    [("dinov3-license", "dinov3-license"), ("NVIDIA Source Code (v1.0)", "nvidia-source-code-v1.0"), ("许可", "other")],
)
def test_an_unlisted_licence_passes_as_other(hub, name, written):
    assert as_license_name(name) == written
    check_card(card(license="other", license_name=written))


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({"license": "dinov3-license"}, '"license" must be one of'),
        ({"license": "other"}, "license_name"),
        ({"license": "other", "license_name": "My Licence"}, "license_name"),
    ],
)
def test_a_card_is_refused_alike_by_the_check_and_by_a_commit(hub, metadata, reason):
    with pytest.raises(SoupError, match=f"refused.*card.*{reason}") as caught:
        check_card(card(**metadata))
    assert not isinstance(caught.value, HubUnavailable)
    assert len(hub.requests("validate-yaml")) == 1

    hub.add_repo("me/a", {})
    file = {"path": "README.md", "content": base64.b64encode(card(**metadata).encode()).decode()}
    lines = [json.dumps({"key": "header", "value": {"summary": "Card"}}), json.dumps({"key": "file", "value": file})]
    url = f"{hub.url}/api/models/me/a/commit/main"
    assert get_session().post(url, content="\n".join(lines), headers=build_hf_headers()).status_code == 400
    assert hub.commits("me/a") == []


@pytest.mark.parametrize("status", [503, 200])
def test_a_gateways_page_neither_refuses_nor_approves_a_card(hub, status):
    hub.fail("validate-yaml", status, times=99)
    with pytest.raises(HubUnavailable):
        check_card(card(license="mit"))


@pytest.mark.parametrize(
    ("license", "name", "expected"),
    [("other", "dinov3", ("dinov3", "LICENSE.md")), ("other", ["a"], (None, "LICENSE.md")), ("mit", "a", (None, None))],
)
def test_pin_gives_the_terms_of_a_repo(hub, license, name, expected):
    text = card(license=license, license_name=name, license_link="LICENSE.md")
    hub.add_repo("you/gated", {"README.md": text.encode()}, gated=True)
    hub.add_repo("you/open", {})
    pinned = pin("you/gated")
    assert (pinned.license_name, pinned.license_link) == expected
    assert (pinned.gated, pin("you/open").gated) == (True, False)
