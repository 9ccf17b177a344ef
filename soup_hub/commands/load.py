"""`load()`: any model that soup_hub reads, as a timm model. A soup that is no adapter needs only timm."""

import json

from torch import nn

from soup_hub.models.building import build_with
from soup_hub.options.evaluation import LoadOptions
from soup_hub.options.keywords import takes
from soup_hub.scoring.ensembles import open_models
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.store.config import dump_config


@takes(LoadOptions)
def load(options: LoadOptions) -> nn.Module:
    """Returns it in evaluation mode, with its labels and preprocessing in `pretrained_cfg`."""
    (found,) = open_models(options.source, GivenSettings.of(options))
    network = build_with(found.config, found.read())
    root = json.loads(dump_config(found.config))
    vars(network)["pretrained_cfg"].update(root["pretrained_cfg"], label_names=root["label_names"])
    return network
