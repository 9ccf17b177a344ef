"""The final choice, from the totals that the sites report on their own validation images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from soup_hub.federation.exchange import Messages
from soup_hub.federation.head import total
from soup_hub.federation.messages import Scores, Votes
from soup_hub.methods.ranking import rank_figures
from soup_hub.metrics.intervals import Indices, Values
from soup_hub.scoring.temperature import CHI_SQUARE
from soup_hub.store.joint import Finalist, HeadKind

HEADS: dict[HeadKind, float] = {"trained": 0, "blended": 0.5, "refitted": 1}  # how far towards the head of sums
TEMPERATURES = (1.0, 0.35, 0.5, 0.7, 1.4, 2.0, 2.8)

Candidate = tuple[tuple[int, ...], HeadKind]  # the rounds whose soups are averaged, and the head


@dataclass(frozen=True)
class Ranked:
    samples: Indices  # (C,) on validation, at all sites
    patients: int
    scores: Values  # by round
    soups: tuple[tuple[int, ...], ...]  # of rounds

    @property
    def weights(self) -> Values:
        return class_weights(self.samples)


def class_weights(samples: Indices) -> Values:
    """(C,) for each sample of a class, so that a weighted total is a mean over the classes."""
    return (samples > 0) / (samples.clip(min=1) * np.count_nonzero(samples))


def rank_rounds(messages: Messages[Votes], rounds: int, classes: int) -> Ranked:
    """DDWA's soup is the better half of the rounds' soups. The last round's may do better, after few rounds."""
    for message in messages.values():
        votes = message.content
        fits = len(votes.samples) == classes and _is_table(votes.diversity, rounds, classes) and any(votes.samples)
        message.require(
            fits and _is_table(votes.right, rounds, classes), "its totals do not fit the rounds and classes."
        )
        message.require(np.less_equal(votes.right, votes.samples).all(), "it has more right answers than images.")
    found = [message.content for message in messages.values()]
    samples = np.sum([each.samples for each in found], axis=0)
    scores, diversities = (
        total(total([getattr(each, name) for each in found]) * class_weights(samples), axis=1).round(12)
        for name in ("right", "diversity")
    )
    order = rank_figures(scores, -np.arange(rounds, dtype=np.float64), diversities).order + 1  # a tie goes to the later
    soups = dict.fromkeys([tuple(sorted(order[: math.ceil(rounds / 2)].tolist())), (rounds,)])
    return Ranked(samples, sum(each.patients for each in found), scores, tuple(soups))


def choose(messages: Messages[Scores], candidates: Sequence[Candidate], ranked: Ranked) -> tuple[Finalist, ...]:
    """The lowest loss wins. It is taken under a temperature only where that measurably helps."""
    for message in messages.values():
        found, count = message.content, len(candidates)
        fits = _is_table(found.right, count, len(ranked.samples)) and _is_table(found.losses, count, len(TEMPERATURES))
        message.require(fits, "its totals do not fit the finalists and classes.")
    scores = total(total([each.content.right for each in messages.values()]) * ranked.weights, axis=1)
    losses = total([each.content.losses for each in messages.values()])
    helps = 2 * ranked.patients * (losses[:, 0] - losses.min(axis=1)) > CHI_SQUARE
    places = np.where(helps, losses.argmin(axis=1), 0)
    winner = losses.min(axis=1).argmin()
    return tuple(
        Finalist(
            rounds=rounds,
            head=head,
            score=scores[at],
            loss=losses[at, places[at]],
            temperature=TEMPERATURES[places[at]],
            chosen=bool(at == winner),
        )
        for at, (rounds, head) in enumerate(candidates)
    )


def _is_table(rows: Sequence[Sequence[float]], height: int, width: int) -> bool:
    return len(rows) == height and all(len(row) == width for row in rows)
