"""Sites as real processes, over folders and the stand-in Hub."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import timm

import soup_hub
from soup_hub.errors import SoupError
from soup_hub.federation import exchange
from tests.federation.sites import SITES
from tests.federation.test_privacy import leaks, secrets_of
from tests.training.runs import ROOT

REPOS = dict(zip(SITES, ("lab/one", "lab/two", "lab/three"), strict=True))
ON_HUB = {site: f"hf-hub:{repo}" for site, repo in REPOS.items()}


def test_processes_on_unlike_processors_wait_for_each_other_and_agree(team, hub):
    """One writes to a folder, two to the Hub. One has no vector instructions, and so other random weights."""
    team.agree(sites=ON_HUB | {"graz": "exchange/graz"})
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "soup_hub", *map(str, team.arguments(site))],
            cwd=ROOT,
            env=os.environ | ({"ATEN_CPU_CAPABILITY": "default"} if site == "vienna" else {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for site in SITES
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * 3, outputs
    assert any("waiting for" in output for output in outputs)
    assert len({team.model(site) for site in SITES}) == 1
    assert soup_hub.verify(team.root / "vienna").ok
    commits = [commit for site in SITES[1:] for commit in hub.commits(REPOS[site])]
    assert len(commits) == 2 * 8
    assert all(hub.repo(REPOS[site]).private for site in SITES[1:])
    sent = [content for commit in commits for content in (commit.title.encode(), *commit.files.values())]
    assert not leaks(secrets_of(team), sent)
    assert hub.strays == []


def test_an_outage_loses_nothing_and_a_look_costs_a_request_a_site(team, hub, done):
    team.agree(sites=ON_HUB)
    hub.add_repo(REPOS["graz"], {}, private=False)
    with pytest.raises(SoupError, match=r"is public\. Make it private"):
        team.go("graz")
    hub.delete_repo(REPOS["graz"])

    with hub.outage():
        assert "The Hub is unavailable" in repr(team.go("graz"))
    assert "is not shared with this account" in repr(team.go("graz"))
    before = len(hub.requests())
    team.go("graz")
    assert len(hub.requests()) - before <= len(SITES) + 2  # and two for its own manifest

    pauses, before = [], len(hub.requests("GET /api/models/lab/two"))

    def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) == 20:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(exchange, "time", SimpleNamespace(sleep=sleep))
        soup_hub.federate(team.plan, "graz", team.data / "graz", team.root / "graz")
    assert len(hub.requests("GET /api/models/lab/two")) - before == 20
    assert sum(pauses) > 9 * 60

    hub.lose_reply()
    hub.fail("GET .*tensors", times=8)
    team.finish()
    assert team.model("graz") == done.model("graz")
    assert [len(hub.commits(repo)) for repo in REPOS.values()] == [8] * 3


def test_a_push_names_sites_only_when_asked(finished, hub):
    result = finished.go("graz", push_to_hub="me/joint", public=True, license="mit")
    assert result.url.endswith("me/joint")
    files = hub.files("me/joint")
    assert files.keys() == {"README.md", "config.json", "joint.json", "model.safetensors"}
    assert (files["model.safetensors"], files["config.json"]) == finished.model("vienna")
    assert not leaks({*secrets_of(finished), *(site.split()[0].encode() for site in SITES)}, files.values())
    assert b"site 3" in files["README.md"]
    assert timm.create_model("hf-hub:me/joint", pretrained=True).num_classes == 4
    assert soup_hub.verify("me/joint", finished.plan).ok

    soup_hub.push(finished.root / "graz", "me/named", name_sites=True)
    assert hub.repo("me/named").private
    assert all(site.encode() in hub.files("me/named")["README.md"] for site in SITES)
    assert b"license: mit" in hub.files("me/named")["README.md"]

    other = json.loads(files["joint.json"]) | {"start_digest": "0" * 64}
    hub.add_repo("me/other", {"joint.json": json.dumps(other).encode()}, private=True)
    with pytest.raises(SoupError, match="another federation's model"):
        soup_hub.push(finished.root / "graz", "me/other")
