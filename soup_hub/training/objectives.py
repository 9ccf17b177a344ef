"""What the loop minimises: cross-entropy on labels, or the age-aware contrastive loss."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from soup_hub.data.cohort import Cohort
from soup_hub.errors import SoupError
from soup_hub.models.outline import classifier_modules


@dataclass(frozen=True)
class Classification:
    labels: torch.Tensor  # by training row
    offsets: torch.Tensor  # (C,) added to the logits in the loss alone
    smoothing: float = 0.0
    views = 1

    @classmethod
    def of(cls, labels: NDArray[np.int64], classes: int, *, balanced: bool, smoothing: float = 0.0) -> Self:
        """With `balanced`, the offsets hold how common each class is, so the model need not (logit adjustment)."""
        counts = np.bincount(labels, minlength=classes) if balanced else np.ones(classes)
        # A class without samples gets no offset, so that it is still pushed down.
        offsets = np.log(np.where(counts, counts / counts.max(), 1))
        return cls(torch.tensor(labels), torch.tensor(offsets, dtype=torch.float32), smoothing)

    def to(self, device: torch.device) -> Self:
        return replace(self, labels=self.labels.to(device), offsets=self.offsets.to(device))

    def wrap(self, backbone: nn.Module) -> nn.Module:
        return backbone

    def loss(self, outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        adjusted = outputs + self.offsets
        loss = functional.cross_entropy(adjusted, self.labels[rows])
        if not self.smoothing:
            return loss
        # Towards what outputs of 0 give. Even targets would turn every common sample into a bit of a rare one.
        undecided = self.offsets.softmax(dim=0).expand_as(adjusted)
        return torch.lerp(loss, functional.cross_entropy(adjusted, undecided), self.smoothing)


@dataclass(frozen=True)
class Contrastive:
    ages: torch.Tensor  # by training row
    sigma: float
    temperature: float
    views = 2

    def to(self, device: torch.device) -> Self:
        return replace(self, ages=self.ages.to(device))

    def wrap(self, backbone: nn.Module) -> nn.Module:
        return ProjectedEncoder(backbone)

    def loss(self, outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        first, second = outputs.unflatten(0, (-1, 2)).unbind(1)
        return age_aware_loss(first, second, self.ages[rows], sigma=self.sigma, temperature=self.temperature)


Objective = Classification | Contrastive


def read_ages(cohort: Cohort, column: str) -> torch.Tensor:
    text = pd.Series(cohort.column(column))
    # An age is never in the thousands, so a comma can only be a decimal mark.
    ages = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(np.float32)
    if bad := np.flatnonzero(~np.isfinite(ages)).tolist():
        examples = ", ".join(f"{cohort.names[row]} ({text[row]!r})" for row in bad[:5])
        raise SoupError(
            f"Column {column!r} is not a number for {len(bad)} samples: {examples}. Fill it in or drop them."
        )
    return torch.tensor(ages)


_HIDDEN = 512
_EMBEDDING = 128


def age_aware_loss(
    first: torch.Tensor, second: torch.Tensor, ages: torch.Tensor, *, sigma: float = 5.0, temperature: float = 0.1
) -> torch.Tensor:
    """InfoNCE with a Gaussian kernel on age as its soft targets, averaged over the 2B anchors.

    `first` and `second` are (B, D) embeddings of two views of each scan; `ages` is (B,), in the unit of `sigma`.
    """
    with torch.autocast(first.device.type, enabled=False):
        embeddings = functional.normalize(torch.cat([first, second]).float(), dim=1)  # (2B, D)
        itself = torch.eye(len(embeddings), dtype=torch.bool, device=embeddings.device)
        similarity = (embeddings @ embeddings.T / temperature).masked_fill(itself, -torch.inf)
        log_probability = similarity.log_softmax(dim=1).masked_fill(itself, 0)

        age = ages.to(embeddings).repeat(2)
        distance = (age[:, None] - age) / max(sigma, torch.finfo(age.dtype).tiny)
        # The softmax is the kernel normalised per anchor. The other view is at distance 0, so no row is ever empty.
        targets = (-distance.square() / 2).masked_fill(itself, -torch.inf).softmax(dim=1)
        return -(targets * log_probability).sum(dim=1).mean()


class ProjectedEncoder(nn.Module):
    """A timm classifier with the projection layers of the published encoder in place of its head."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.hidden_representation = nn.Linear(self.backbone.head_hidden_size, _HIDDEN)
        self.head_projection = nn.Linear(_HIDDEN, _EMBEDDING)
        # The classifier gets no gradient, and DistributedDataParallel waits for every parameter that could.
        for classifier in classifier_modules(backbone):
            classifier.requires_grad_(False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """(B, C, ...) to (B, 128)."""
        features = self.backbone.forward_head(self.backbone.forward_features(x), pre_logits=True)
        return self.head_projection(self.hidden_representation(features).relu())
