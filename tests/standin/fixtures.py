"""The `hub` fixture: the real clients of this process, pointed at a fresh stand-in and a fresh cache."""

import ssl
from functools import cache

import pytest
from huggingface_hub import HfFileSystem, close_session, constants, hf_api
from huggingface_hub.utils import http_backoff

from soup_hub.hub import client
from tests.standin.server import Hub

_tls_context = cache(ssl.create_default_context)  # each client would parse the certificates again for each proxy


@pytest.fixture
def hub(tmp_path_factory):
    """Signed in as "me". Subprocesses inherit the same Hub, token and cache through the environment."""
    import datasets.config  # slow to load, and every test run imports this file

    home = tmp_path_factory.mktemp("hf")
    with Hub() as standin, pytest.MonkeyPatch.context() as patch:
        # The libraries read the environment once, on import, so their copies of it are set as well.
        settings = {
            "ENDPOINT": standin.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": standin.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
        }
        dataset_settings = {
            "HF_ENDPOINT": standin.url,
            "HUB_DATASETS_URL": standin.url + "/datasets/{repo_id}/resolve/{revision}/{path}",
            "HF_HUB_OFFLINE": False,
            "HF_DATASETS_OFFLINE": False,
            "HF_DATASETS_CACHE": home / "datasets",
        }
        for name, value in standin.variables(home).items():
            patch.setenv(name, value)
        for name, value in settings.items():
            patch.setattr(constants, name, value)
        for name, value in dataset_settings.items():
            patch.setattr(datasets.config, name, value)
        patch.setattr(ssl, "create_default_context", _tls_context)
        patch.setattr(hf_api.api, "endpoint", standin.url)
        patch.setattr(hf_api.api, "_whoami_cache", {})
        patch.setattr(client, "FIRST_WAIT", 0.002)
        patch.setattr(client, "_answered", {standin.url})  # every failure is an outage, unless a test says otherwise
        patch.setitem(http_backoff.__kwdefaults__, "base_wait_time", 0.001)
        _forget_connections()
        yield standin
        _forget_connections()


def _forget_connections():
    close_session()
    HfFileSystem.clear_instance_cache()
