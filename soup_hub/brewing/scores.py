"""The ingredients' validation logits, with as few downloads and forward passes as can be trusted."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from soup_hub.brewing.gathering import Gathered
from soup_hub.models.building import label_order
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.sources.ingredients import Ingredient, Unusable
from soup_hub.store.runs import RunRecord
from soup_hub.tasks.task import Logits

log = logging.getLogger("soup_hub")

_CHECKED_SAMPLES = 8
_LOGIT_TOLERANCE = 0.02  # logits that were stored under TF32 differ in the third digit


@dataclass(frozen=True)
class Scored(Gathered):
    scores: Mapping[Ingredient, Logits] = field(default_factory=dict)
    claimed: frozenset[Ingredient] = frozenset()  # their logits came with their run
    confirmed: frozenset[Ingredient] = frozenset()

    def logits(self, ingredients: Sequence[Ingredient] | None = None) -> Logits:
        """(M, N, C)."""
        return np.stack([self.scores[item] for item in ingredients or self.ingredients])


def score(gathered: Gathered, validation: Evaluator) -> Scored:
    """Take the logits that a run stored on this very data, and measure the others."""
    claims = {item: logits for item in gathered.ingredients if (logits := _stored(item, validation)) is not None}
    scored = Scored(gathered.ingredients, gathered.rejections, claims, frozenset(claims))
    for item, logits in claims.items():
        if item in scored.claimed and not _give_recorded_scores(logits, item, validation):
            scored = _distrusted(scored, item, validation)
    return _measured(scored, [item for item in scored.ingredients if item not in scored.scores], validation)


def score_confirmed(gathered: Gathered, validation: Evaluator) -> Scored:
    """For work that relies on every ingredient."""
    return confirm(score(gathered, validation), validation, lambda scored: scored.ingredients)


def confirm(scored: Scored, validation: Evaluator, needed: Callable[[Scored], Iterable[Ingredient]]) -> Scored:
    """Read the ingredients that a step needs, before it relies on them.

    A run whose stored logits prove wrong is measured again, and a discovered model that cannot be read is rejected.
    Either changes what is needed.
    """
    while pending := [item for item in dict.fromkeys(needed(scored)) if item not in scored.confirmed]:
        with _downloading(pending):
            for item in pending:
                scored = replace(_checked(scored, item, validation), confirmed=scored.confirmed | {item})
    return scored


def _checked(scored: Scored, item: Ingredient, validation: Evaluator) -> Scored:
    if item not in scored.claimed and not item.origin.discovered:
        return scored
    try:
        state = validation.read(item)
    except Unusable as error:
        return _without_unusable(scored, item, error)
    if item in scored.claimed:
        rows = np.random.default_rng(0).permutation(len(validation.labels))[:_CHECKED_SAMPLES]
        measured = validation.scorer.logits(state, validation.inputs, rows)
        if not np.allclose(measured, scored.scores[item][rows], rtol=0.005, atol=_LOGIT_TOLERANCE):
            return _distrusted(scored, item, validation)
    return scored


def _give_recorded_scores(logits: Logits, item: Ingredient, validation: Evaluator) -> bool:
    """A check of every row that needs no weights: the run's index has the accuracy and loss of these very logits."""
    record, figures = item.origin.record, validation.criterion.figures(logits)
    measured = figures["accuracy"], figures["loss"]
    return isinstance(record, RunRecord) and any(
        snapshot.loss is None  # it was recorded without labels, and only `confirm` can check it
        or np.allclose(measured, np.array([snapshot.accuracy, snapshot.loss], dtype=float), rtol=1e-9, atol=1e-9)
        for snapshot in record.snapshots
        if snapshot.digest == item.digest
    )


def _distrusted(scored: Scored, item: Ingredient, validation: Evaluator) -> Scored:
    log.warning("The logits stored with %s are wrong. Scoring its run again.", item.shown)
    return _measured(scored, [each for each in scored.ingredients if each.origin is item.origin], validation)


def _measured(scored: Scored, ingredients: Sequence[Ingredient], validation: Evaluator) -> Scored:
    cached = {item: logits for item in ingredients if (logits := validation.cached(item)) is not None}
    scores, unknown = {**scored.scores, **cached}, [item for item in ingredients if item not in cached]
    if unknown:
        log.info("Scoring %d ingredients on %d validation samples.", len(unknown), len(validation.labels))
    with _downloading(unknown):
        for item in unknown:
            try:
                scores[item] = validation.measure(item, look_up=False)
            except Unusable as error:
                scored = _without_unusable(scored, item, error)
    return replace(scored, scores=scores, claimed=scored.claimed - set(ingredients))


def _without_unusable(scored: Scored, item: Ingredient, error: Unusable) -> Scored:
    if not item.origin.discovered:
        raise error
    return scored.without([each for each in scored.ingredients if item in (each, each.start)], error)


def _stored(ingredient: Ingredient, validation: Evaluator) -> Logits | None:
    logits, record, config = ingredient.stored_logits, ingredient.origin.record, validation.config
    cohort = validation.inputs.cohort
    if (
        logits is None
        or record is None
        or record.data.digests.get("validation") not in (cohort.digest, cohort.unlabelled().digest)
    ):
        return None
    if logits.shape != (len(validation.labels), config.num_classes) or not np.isfinite(logits).all():
        return None
    return logits[:, label_order(ingredient.config, config.label_names or ())].astype(np.float32)


@contextmanager
def _downloading(ingredients: Iterable[Ingredient]) -> Iterator[None]:
    """Download ahead while the block works. A failure shows when the block reads that ingredient itself."""
    threads = ThreadPoolExecutor(2)
    try:
        for ingredient in ingredients:
            threads.submit(ingredient.fetch)
        yield
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
