"""timm's pretrained weights. timm downloads them itself, and would go on trying for minutes without a connection."""

from contextlib import AbstractContextManager, nullcontext

import timm
from huggingface_hub import constants, get_session, hf_hub_url, try_to_load_from_cache

from soup_hub.hub.client import HubUnavailable, call_hub
from soup_hub.hub.hooks import cache_only
from soup_hub.store.files import PICKLED_WEIGHTS, WEIGHTS


def pretrained_weights(name: str) -> AbstractContextManager[None]:
    """Stop unless they are cached or the Hub answers. Within the context, cached ones load with no request."""
    cfg = timm.get_pretrained_cfg(name)
    if cfg is None or not cfg.hf_hub_id:
        return nullcontext()
    repo, _, revision = cfg.hf_hub_id.partition("@")
    file = cfg.hf_hub_filename or PICKLED_WEIGHTS
    twin = file.replace("pytorch_model.bin", WEIGHTS).replace(".bin", ".safetensors")  # which timm prefers
    if any(isinstance(try_to_load_from_cache(repo, each, revision=revision or None), str) for each in (twin, file)):
        return cache_only()
    try:
        call_hub(repo, lambda: get_session().head(hf_hub_url(repo, twin), follow_redirects=False))
    except HubUnavailable as error:
        raise HubUnavailable(
            f"The weights of {name} are not on this machine. {error}\n"
            f"Or run `hf download {repo}` elsewhere, and copy its folder in that cache to {constants.HF_HUB_CACHE}."
        ) from error
    return nullcontext()
