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
from soup_hub.store.config import ModelConfig
from soup_hub.store.joint import Finalist, HeadKind

HEADS: dict[HeadKind, float] = {"refitted": 1, "blended": 0.5, "trained": 0}  # how far towards the head from sums
TEMPERATURES = (1.0, 0.35, 0.5, 0.7, 1.4, 2.0, 2.8)

Candidate = tuple[tuple[int, ...], HeadKind]  # the rounds whose soups are averaged, and the head


@dataclass(frozen=True)
class Ranked:
    by_site: dict[str, tuple[int, ...]]  # the validation samples of each class
    patients: int
    scores: Values  # by round
    soups: tuple[tuple[int, ...], ...]  # of rounds

    @property
    def samples(self) -> Indices:
        return np.sum([*self.by_site.values()], axis=0)

    @property
    def weights(self) -> Values:
        return class_weights(self.samples)


def counted(config: ModelConfig) -> int:
    """How many classes the sites count their samples in. Other tasks count them all together."""
    return config.num_classes if config.task == "classes" else 1


def class_weights(samples: Indices) -> Values:
    """(C,) for each sample of a class, so that a weighted total is a mean over the classes."""
    return (samples > 0) / (samples.clip(min=1) * np.count_nonzero(samples))


def rank_rounds(messages: Messages[Votes], rounds: int, classes: int) -> Ranked:
    """Two soups go on: the later half of the rounds, and the half that DDWA ranks highest."""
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
    half = math.ceil(rounds / 2)
    soups = dict.fromkeys([tuple(range(1, rounds + 1))[-half:], tuple(sorted(order[:half].tolist()))])
    by_site = {site: message.content.samples for site, message in messages.items()}
    return Ranked(by_site, sum(each.patients for each in found), scores, tuple(soups))


def choose(messages: Messages[Scores], candidates: Sequence[Candidate], ranked: Ranked) -> tuple[Finalist, ...]:
    """The first candidate wins at a temperature of 1, unless another, or another temperature, measurably helps.

    That is a likelihood-ratio test. It counts a rare class's few images as few, however much they weigh (Kish).
    """
    for message in messages.values():
        found, count = message.content, len(candidates)
        fits = _is_table(found.right, count, len(ranked.samples)) and _is_table(found.losses, count, len(TEMPERATURES))
        message.require(fits, "its totals do not fit the finalists and classes.")
        own = ranked.by_site[message.site]
        message.require(np.less_equal(found.right, own).all(), "it has more right answers than images.")
    scores = total(total([each.content.right for each in messages.values()]) * ranked.weights, axis=1)
    losses = total([each.content.losses for each in messages.values()])
    independent = ranked.patients / ranked.samples.sum() / total(ranked.samples * ranked.weights * ranked.weights)

    def best(values: Values) -> int:
        return int(values.argmin()) if 2 * independent * (values[0] - values.min()) > CHI_SQUARE else 0

    places = [best(row) for row in losses]
    winner = best(losses[range(len(losses)), places])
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
