"""With no connection, what is cached loads at once, and the rest fails at once."""

import socket
import time

import datasets
import pytest
import torch
from huggingface_hub import constants, hf_api
from huggingface_hub.utils import http_backoff

import soup_hub
from soup_hub import SoupError
from soup_hub.data.listing import hub_datasets as data_hub
from soup_hub.data.open_data import read_cohort
from soup_hub.hub import client
from soup_hub.options.training import TrainOptions
from soup_hub.sources.base_model import open_base
from tests.data.test_arrow import dataset
from tests.publishing.test_licensing import TIMM, add_timm_weights


@pytest.fixture(params=["offline", "closed", "silent"])
def disconnect(request, hub, monkeypatch):
    def now():
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", request.param == "offline")
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        for owner, name in ((constants, "ENDPOINT"), (hf_api.api, "endpoint"), (datasets.config, "HF_ENDPOINT")):
            monkeypatch.setattr(owner, name, url)
        for module, name in ((client, "FIRST_TIMEOUT"), (client, "FIRST_PATIENCE"), (data_hub, "TIMEOUT")):
            monkeypatch.setattr(module, name, 0.1)
        monkeypatch.setattr(client, "_answered", set())
        monkeypatch.setitem(http_backoff.__kwdefaults__, "base_wait_time", 30)  # so that the library's retries show
        return time.monotonic()

    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if request.param == "silent":
            port.listen()
        yield now


def test_what_is_not_cached_fails_before_the_data_is_read(disconnect, tmp_path):
    began = disconnect()
    for attempt in (
        lambda: soup_hub.train(TIMM, "no-data", tmp_path),
        lambda: soup_hub.cross_validate(TIMM, "no-data", tmp_path),
        lambda: soup_hub.train("you/model", "no-data", tmp_path),
        lambda: read_cohort("lab/tiles"),
    ):
        with pytest.raises(SoupError, match=r"connection|HF_HUB_OFFLINE"):
            attempt()
    assert time.monotonic() - began < 20


def test_what_is_cached_loads(disconnect, hub, tmp_path, monkeypatch):
    def load():
        base = open_base(TrainOptions(TIMM, None, ""))
        return base.initial_state(base.adapted(("a", "b"), None), 0), read_cohort("lab/tiles").digest

    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)  # that service is on another host
    add_timm_weights(hub)
    dataset(range(4), [0, 1, 0, 1], ["tumor", "stroma"]).to_parquet(tmp_path / "train.parquet")
    hub.add_dataset("lab/tiles", {"train.parquet": (tmp_path / "train.parquet").read_bytes()})
    weights, digest = load()
    began = disconnect()
    cached, same = load()
    torch.testing.assert_close(cached, weights, rtol=0, atol=0)
    assert (same, time.monotonic() - began < 20) == (digest, True)
