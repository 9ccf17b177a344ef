"""The code and the commands that a card tells its reader to run."""

from soup_hub.data.roles.patients import FROM_FILE_NAME
from soup_hub.report.templates import render
from soup_hub.report.text import Verbatim
from soup_hub.store.config import ModelConfig
from soup_hub.store.results import Threshold
from soup_hub.store.runs import DataRecord


def usage_snippet(
    config: ModelConfig, repo: str | None = None, *, encoder: bool = False, threshold: Threshold | None = None
) -> str:
    """Python that prepares one file as training did, and prints its label, or an encoder's features."""
    preprocessing = config.preprocessing
    scale = preprocessing.intensity_scale
    return render(
        "snippet.py.jinja",
        model=Verbatim(f'"hf-hub:{repo}"' if repo else '"local-dir:."'),
        volume=len(preprocessing.input_size) == 4,
        grid=preprocessing.voxel_size and Verbatim(f"{preprocessing.input_size[1:]}, {preprocessing.voxel_size}"),
        whole=preprocessing.volume_fit == "whole",
        clipped=preprocessing.volume_normalization == "clipped z-score",
        grey=preprocessing.input_size[0] == 1,
        integer_scale=scale.integer,
        float_scale=scale.floating,
        named=config.label_names is not None,
        encoder=encoder,
        threshold=threshold and Verbatim(repr(threshold.value)),
        finding=threshold and (config.label_names or ()).index(threshold.positive),
        double=Verbatim(".double()" if threshold else ""),  # a threshold may lie closer to 1 than float32 can tell
    )


def data_flags(data: DataRecord) -> list[str]:
    """The flags that read the data and cut it as it was cut here, which matters where the hashes were not pushed."""
    flags = ["--dataset", data.hub_id or "DATA"]
    if data.config_name:
        flags += ["--dataset-config", data.config_name]
    if data.roles.group_pattern:
        flags += ["--group-pattern", data.roles.group_pattern]
    elif data.group_column == FROM_FILE_NAME:  # a public repo withholds the pattern
        flags += ["--group-pattern", "REGEX"]
    elif data.group_column or data.groups_declined:
        flags += ["--group-column", data.group_column or "none"]
    if data.split.seed:
        flags += ["--split-seed", str(data.split.seed)]
    return flags
