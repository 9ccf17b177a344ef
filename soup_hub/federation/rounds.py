"""The federation, step by step. Every site takes all of the steps, and has a say in those that it is a member of."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, cast

from soup_hub.brewing.calibration import with_temperature
from soup_hub.federation.agreement import Agreement, agree
from soup_hub.federation.averaging import class_sums, soup_of, start_of
from soup_hub.federation.choosing import HEADS, Candidate, choose, counted, rank_rounds
from soup_hub.federation.exchange import Exchange, Messages
from soup_hub.federation.head import ClassSums, feature_count
from soup_hub.federation.line import Line, lines_of
from soup_hub.federation.messages import (
    SUMMED,
    Outcome,
    Round,
    Scores,
    Start,
    Step,
    Survey,
    Validated,
    Votes,
    digest_of,
    round_step,
)
from soup_hub.federation.site import Site, stages_of
from soup_hub.federation.site_folder import Weights
from soup_hub.metrics.totals import TALLIES, fits_task, summed_totals
from soup_hub.models.adapters import merged
from soup_hub.models.averaging import Blend, State, fuse
from soup_hub.models.building import head_keys
from soup_hub.models.weights import as_safetensors
from soup_hub.store.config import ModelConfig, dump_soup_config
from soup_hub.store.joint import Counts, JointRecord, SiteResult, Totals
from soup_hub.store.results import Limits
from soup_hub.store.runs import MOVES
from soup_hub.training.depth import describe_cut

log = logging.getLogger("soup_hub")


@dataclass(frozen=True)
class Joint:
    """The same at every site."""

    weights: bytes
    config: bytes
    record: JointRecord


def federation(exchange: Exchange, site: Site | None) -> Joint:
    """Without a `site`, the joint model is only rebuilt from the messages. Raises `Waiting`."""
    steps = _Steps(exchange, site)
    agreed = steps.survey()
    agreed, start = steps.start(agreed)
    soups = [start]
    for number in range(1, exchange.plan.rounds + 1):
        soups.append(steps.round(number, agreed, start, soups[-1]))
    return steps.finish(agreed, soups)


class _Steps:
    def __init__(self, exchange: Exchange, site: Site | None) -> None:
        self._exchange, self._plan, self._site = exchange, exchange.plan, site
        self._samples: dict[str, tuple[int, ...]] = {}  # by site and class, for training

    def _take(self, step: Step[Any], make: Callable[[Site], Any], combine: Callable[[Messages[Any]], Any]) -> Any:
        return self._exchange.take(step, lambda: make(cast(Site, self._site)), combine)

    def survey(self) -> Agreement:
        step = Step("survey", "Joining", Survey, self._plan.members(1), 1)
        agreed = self._take(step, Site.survey, partial(agree, own=self._site.name if self._site else None))
        if self._site:
            self._site.follow(agreed)
        return agreed

    def start(self, agreed: Agreement) -> tuple[Agreement, Weights]:
        def combine(messages: Messages[Start]) -> tuple[Agreement, Weights]:
            rates = {name: message.content.rate for name, message in messages.items()}
            return agreed.at_rate(rates), self._exchange.kept(
                messages, partial(start_of, messages, agreed, self._plan.base)
            )

        settled, start = self._take(Step("start", "The start", Start, self._plan.members(1), 1), Site.start, combine)
        if self._site:
            self._site.follow(settled)
        return settled, start

    def round(self, number: int, agreed: Agreement, start: Weights, before: Weights) -> Weights:
        """The soup of this round: the tensors that are trained."""

        def train(site: Site) -> tuple[Round, State]:
            if number == self._plan.sites[site.name].first:
                log.info("%s", _choices(agreed))
                site.check_start(start.read(), min(agreed.samples))
            return site.round(number, {**start.read(), **before.read()})

        def combine(messages: Messages[Round]) -> tuple[Weights, dict[str, tuple[int, ...]]]:
            for name, message in messages.items():
                counts, count = message.content.samples, sum(message.content.samples)
                message.require(count and len(counts) == counted(agreed.config), "its counts do not fit the classes.")
                as_before = (self._samples.get(name, counts), agreed.samples.get(name, count)) == (counts, count)
                message.require(as_before, "its number of images has changed.")
            stages = stages_of(agreed.settings, number)
            soup = self._exchange.kept(messages, lambda: soup_of(messages, agreed, before.read(), stages))
            return soup, {name: message.content.samples for name, message in messages.items()}

        # Who else is in this round shapes only the next, so a site that fails to send can still be dropped from it.
        title, members, settled = (
            f"Round {number} of {self._plan.rounds}",
            self._plan.members(number),
            max(1, number - 1),
        )
        soup, samples = self._take(
            Step(round_step(number), title, Round, members, settled, (before.digest,), round_step(number - 1, "votes")),
            train,
            combine,
        )
        self._samples |= samples
        return soup

    def finish(self, agreed: Agreement, soups: Sequence[Weights]) -> Joint:
        """`soups` are by round, with the start for round 0."""
        plan, config, last = self._plan, agreed.config, self._plan.rounds
        digests = tuple(each.digest for each in soups[1:])

        def step(name: str, title: str, kind: Any, left_from: tuple[str, ...] = digests) -> Step[Any]:
            return Step(round_step(last, name), title, kind, plan.members(last), last, left_from, round_step(last + 1))

        @lru_cache(maxsize=1)
        def soup(rounds: tuple[int, ...]) -> State:
            return {**soups[0].read(), **fuse(Blend.uniform(rounds), lambda number: soups[number].read())}

        ranked = self._take(
            step("votes", "Ranking the rounds", Votes),
            lambda site: site.votes(soup((number,)) for number in range(1, last + 1)),
            partial(rank_rounds, rounds=last, classes=counted(config)),
        )
        send_sums, fits_of, refits = _refitting(config)
        kinds = [kind for kind, share in HEADS.items() if refits or not share]
        candidates: list[Candidate] = [(rounds, kind) for rounds in ranked.soups for kind in kinds]

        def refit(messages: Messages[Any]) -> State:
            fits = fits_of(messages, models=len(ranked.soups))
            return {
                f"{place}/{key}": tensor
                for place, (rounds, fit) in enumerate(zip(ranked.soups, fits, strict=True) if refits else ())
                for key, tensor in fit.refitted(soup(rounds), config).items()
            }

        heads: list[Weights] = []
        if config.task in SUMMED:
            heads.append(
                self._take(
                    step("sums", "Fitting the head again", SUMMED[config.task]),
                    lambda site: send_sums(site, map(soup, ranked.soups)),
                    lambda messages: self._exchange.kept(messages, partial(refit, messages)),
                )
            )

        def model(place: int) -> State:
            rounds, kind = candidates[place]
            if not (share := HEADS[kind]):
                return soup(rounds)
            state, stored = soup(rounds), heads[0].read()
            refitted = {key: stored[f"{ranked.soups.index(rounds)}/{key}"] for key in head_keys(config)}
            both = [refitted, {key: state[key] for key in refitted}]
            return {**state, **fuse(Blend({0: share, 1: 1 - share}), both.__getitem__)}

        finalists = self._take(
            step("scores", "Choosing the model", Scores, (*digests, *(each.digest for each in heads))),
            lambda site: site.scores(map(model, range(len(candidates))), ranked),
            partial(choose, candidates=candidates, ranked=ranked),
        )
        place = [each.chosen for each in finalists].index(True)
        state = with_temperature(merged(model(place)), config, finalists[place].temperature)
        digest = digest_of(weights := as_safetensors(state))
        limits = None
        if config.task != "classes":
            validating = step("totals", "Validating", Validated, (digest,))
            limits = self._take(validating, lambda site: site.validated(state), partial(_limits, config=config))
        config_digest = digest_of(config_file := dump_soup_config(config, limits, digest))

        tests = self._take(
            step("test", "Testing", Outcome, (digest, config_digest)),
            lambda site: site.outcome(state),
            partial(_tests, config=config),
        )
        record = JointRecord(
            architecture=config.architecture,
            labels=plan.labels,
            task=config.task,
            limits=limits,
            digest=digest,
            config_digest=config_digest,
            start_digest=soups[0].digest,
            sites=tuple(sorted(self._results(tests), key=lambda each: -each.training_samples)),
            round_scores=ranked.scores.tolist(),
            finalists=finalists,
            validation_samples=ranked.samples.sum(),
        )
        return Joint(weights, config_file, record)

    def _results(self, tests: dict[str, Counts | Totals | None]) -> Iterator[SiteResult]:
        for name, counts in sorted(self._samples.items()):
            member, rounds, samples = self._plan.sites[name], self._plan.rounds, sum(counts)
            last = min(member.until or rounds, rounds)
            yield SiteResult(name=name, first=member.first, last=last, training_samples=samples, test=tests.get(name))


def _refitting(config: ModelConfig) -> tuple[Callable[..., Any], Callable[..., Sequence[ClassSums | Line]], bool]:
    """What a site sums, what all sites' sums give for each soup, and whether this model's head can take that."""
    if config.task == "classes":
        return Site.sums, partial(class_sums, config=config), bool(feature_count(config))
    return Site.moments, lines_of, config.task in SUMMED


def _limits(messages: Messages[Validated], config: ModelConfig) -> Limits | None:
    for message in messages.values():
        message.require(
            fits_task(message.content.totals, config.task, config.num_classes), "its totals do not fit the task."
        )
    totals = summed_totals([message.content.totals for message in messages.values()])
    return TALLIES[config.task](config.num_classes).limits(totals)


def _tests(messages: Messages[Outcome], config: ModelConfig) -> dict[str, Counts | Totals | None]:
    for message in messages.values():
        test = message.content.test
        message.require(
            test is None or fits_task(test, config.task, config.num_classes), "its counts do not fit the classes."
        )
    return {name: message.content.test for name, message in messages.items()}


def _choices(agreed: Agreement) -> str:
    settings, size = agreed.settings, " x ".join(map(str, agreed.config.preprocessing.input_size[1:]))
    sentences = [f"All sites train on inputs of {size}, at a peak rate of {settings.lr[0]:g}."]
    sentences += [f"{describe_cut(agreed.uncut, settings.cut)}."] if settings.cut else []
    if left_out := ", ".join(MOVES[move] for move in settings.augmentation.left_out):
        sentences.append(f"Left out at all sites: {left_out}.")
    return " ".join(sentences)
