"""Pools over real tensors, small enough to work by hand."""

import numpy as np
import torch

from soup_hub.methods.pool import Pool
from soup_hub.models.averaging import START
from soup_hub.scoring.criterion import Criterion
from soup_hub.tasks.classification import CLASSIFICATION


def pool_of(states, forward, labels, parameters, *, start=None, legs=None, select_by="accuracy", **options) -> Pool:
    labels = np.asarray(labels)
    by_index = dict(enumerate(states)) | ({} if start is None else {START: start})

    def read(index):
        return {key: tensor.clone() for key, tensor in by_index[index].items()}

    def run(state):
        return forward(state).numpy()

    def gradient(state, rows):
        leaves = {key: state[key].clone().requires_grad_() for key in parameters}
        loss = torch.nn.functional.cross_entropy(forward({**state, **leaves})[rows], torch.from_numpy(labels[rows]))
        return dict(zip(leaves, torch.autograd.grad(loss, list(leaves.values())), strict=True))

    return Pool(
        logits=np.stack([run(state) for state in states]),
        criterion=Criterion(CLASSIFICATION, labels, select_by),
        legs=tuple(legs or "a" * len(states)),
        parameters=tuple(parameters),
        read=read,
        run=run,
        gradient=gradient,
        **options,
    )


def by_accuracy(labels):
    return Criterion(CLASSIFICATION, np.asarray(labels), "accuracy")


def margin_logits(margins: torch.Tensor) -> torch.Tensor:
    """Two classes, with the second always the true one: a sample is right where its margin is positive."""
    return torch.stack([torch.zeros_like(margins), margins], dim=-1)


def margin_pool(margins, **options) -> Pool:
    """Each ingredient's weights are its margins, so that a soup's margins are the mean of its members'."""
    rows = torch.tensor(margins, dtype=torch.float32)
    return pool_of(
        [{"fc.weight": row} for row in rows],
        lambda state: margin_logits(state["fc.weight"]),
        [1] * rows.shape[1],
        ["fc.weight"],
        start={"fc.weight": torch.zeros(rows.shape[1])},
        **options,
    )
