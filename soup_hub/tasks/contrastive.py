"""Pretraining with ages for targets. It trains no head and nothing scores it, so it is an objective without a task."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional

from soup_hub.data.cohort import Cohort
from soup_hub.errors import SoupError
from soup_hub.models.outline import classifier_modules
from soup_hub.tasks.task import Objective

_HIDDEN, _EMBEDDING = 512, 128


@dataclass(frozen=True)
class Contrastive(Objective):
    ages: torch.Tensor  # by training row
    sigma: float
    temperature: float
    views = 2

    def wrap(self, backbone: nn.Module) -> nn.Module:
        return ProjectedEncoder(backbone)

    def loss(self, outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        first, second = outputs.unflatten(0, (-1, 2)).unbind(1)
        return age_aware_loss(first, second, self.ages[rows], sigma=self.sigma, temperature=self.temperature)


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
