"""What the loop minimises: cross-entropy on labels, or the age-aware contrastive loss."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import nn

from soup_hub.data.cohort import Cohort
from soup_hub.errors import SoupError
from soup_hub.training.contrastive import ProjectedEncoder, age_aware_loss


@dataclass(frozen=True)
class Classification:
    labels: torch.Tensor  # by training row
    views = 1

    def wrap(self, backbone: nn.Module) -> nn.Module:
        return backbone

    def loss(self, outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(outputs, self.labels[rows].to(outputs.device))


@dataclass(frozen=True)
class Contrastive:
    ages: torch.Tensor  # by training row
    sigma: float
    temperature: float
    views = 2

    def wrap(self, backbone: nn.Module) -> nn.Module:
        return ProjectedEncoder(backbone)

    def loss(self, outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        first, second = outputs.unflatten(0, (-1, 2)).unbind(1)
        ages = self.ages[rows].to(outputs.device)
        return age_aware_loss(first, second, ages, sigma=self.sigma, temperature=self.temperature)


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
