"""The split that `train` would make, as data sets for a `DataLoader`."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.decoding import decode_image
from soup_hub.data.images.intensities import fit_scale
from soup_hub.data.naming import TEST, TRAIN, VALIDATION
from soup_hub.data.open_data import open_data
from soup_hub.data.roles.assigning import refuse_without_classes
from soup_hub.data.split_data import SplitData
from soup_hub.errors import SoupError
from soup_hub.options.data import SplitOptions
from soup_hub.options.keywords import takes
from soup_hub.sources.loading import open_split_from
from soup_hub.store.config import IntensityScale


class Samples(torch.utils.data.Dataset[tuple[Any, Any]]):
    """One split. An item is an RGB Pillow image, after the `transform` if there is one, and its target.

    That is a class's number; or floats: a measurement, or 1, 0 or -1 (not known) for each finding.
    """

    def __init__(self, data: SplitData, cohort: Cohort, scale: IntensityScale) -> None:
        self.data, self.cohort, self.scale = data, cohort, scale
        self.classes = list(cohort.label_names)
        self.files: list[str] = cohort.names.tolist()
        self.targets = torch.tensor(cohort.labels, dtype=torch.int64 if cohort.label_kind.exclusive else torch.float32)
        self.transform: Callable[[Any], Any] | None = None

    def with_transform(self, transform: Callable[[Any], Any]) -> Self:
        changed = copy.copy(self)
        changed.transform = transform
        return changed

    def __len__(self) -> int:
        return len(self.cohort)

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        image = decode_image(self.cohort.read(row), self.scale).convert("RGB")
        return self.transform(image) if self.transform else image, self.targets[row]


@dataclass(frozen=True)
class Splits:
    labels: list[str]  # in the order of the targets
    train: Samples
    validation: Samples
    test: Samples


@takes(SplitOptions)
def split(options: SplitOptions) -> Splits:
    """Returns the labels, and a PyTorch data set for each split."""
    data = open_data(options.dataset, options, (), TRAIN, split_from=open_split_from(options))
    refuse_without_classes(data.cohort)
    if data.cohort.volumes:
        raise SoupError("split() gives images, and the data holds volumes. `inspect --output` lists their splits.")
    scale = fit_scale(data.cohort)
    train, test = data.cohort.split(TRAIN), data.part(TEST).cohort if data.has_test else data.cohort.take([])
    parts = train.take(train.labelled), data.part(VALIDATION, selecting=True).cohort, test
    return Splits(list(data.cohort.label_names), *(Samples(data, part, scale) for part in parts))
