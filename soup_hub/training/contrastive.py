"""Age-aware contrastive pretraining: scans of people of similar age are drawn together."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from soup_hub.models.encoder import classifier_modules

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
