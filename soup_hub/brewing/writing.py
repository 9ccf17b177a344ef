"""Writing a soup's folder: weights first, then figures measured from those very files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from soup_hub.brewing.calibration import Calibration
from soup_hub.brewing.comparisons import write_statistics
from soup_hub.brewing.selection import Choice
from soup_hub.brewing.soup_folder import Kept, SoupFolder
from soup_hub.data.cohort import Cohort
from soup_hub.data.inputs import EvalSet
from soup_hub.data.leaks import Scorable, scorable
from soup_hub.data.split_data import SplitData
from soup_hub.data.splits.histories import History
from soup_hub.errors import SoupError
from soup_hub.methods import METHODS
from soup_hub.models.averaging import State
from soup_hub.models.building import build_with, load_with_timm
from soup_hub.models.weights import write_soup_model
from soup_hub.options.brewing import BrewOptions, CrossValidateOptions
from soup_hub.options.keywords import several
from soup_hub.processes import on_main
from soup_hub.publishing.terms import choose_terms
from soup_hub.report.card_file import read_card, write_card
from soup_hub.report.cards import soup_card, write_soup_card
from soup_hub.report.describing import describe_dry_run, describe_soup
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames, ingredient_frame, soup_frames
from soup_hub.report.mistakes import write_mistakes
from soup_hub.report.result import Result
from soup_hub.report.wording import decision_caption
from soup_hub.scoring.assessment import assess
from soup_hub.scoring.clinical import decisions_on, figures_on
from soup_hub.scoring.evaluator import ingredient_logits
from soup_hub.scoring.passes import Scorer, measure_cost
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.loading import open_model
from soup_hub.store.config import ModelConfig
from soup_hub.store.disk import atomic, file_digest
from soup_hub.store.files import CONFIG, SOUP_INDEX, dump_record, write_hashes
from soup_hub.store.output_folder import read_figures
from soup_hub.store.results import ComparedName, Cutoff, Evaluation, cutoff_fields
from soup_hub.store.runs import versions
from soup_hub.store.soups import BrewSettings, Candidate, SoupRecord
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Logits


@dataclass(frozen=True, repr=False)
class Soup(Result):
    """What a brew made. It can be passed wherever a MODEL is expected. A dry run has only candidates."""

    candidates: tuple[Candidate, ...]  # named as the user typed them, which the record's are not
    folder: Path | None = None
    record: SoupRecord | None = None
    url: str | None = None
    figures: Mapping[str, bytes] = field(default_factory=dict, compare=False)  # PNGs, by file name

    def __fspath__(self) -> str:
        if self.folder is None:
            raise SoupError("A dry run makes no soup.")
        return os.fspath(self.folder)

    def describe(self) -> Description:
        if self.record is None:
            return describe_dry_run(self.candidates)
        place = f"The soup and its card are in {self.folder}" + (f" and at {self.url}" if self.url else "")
        description = describe_soup(self.record, self.candidates).at(place, pictures=self.figures)
        return description.then("predict", self.folder, "IMAGES")

    def frames(self) -> Frames:
        if self.record is None:
            yield "ingredients", ingredient_frame(self.candidates)
        else:
            yield from soup_frames(self.record, self.candidates)


def written_soup(folder: Path, record: SoupRecord, candidates: tuple[Candidate, ...], url: str | None) -> Soup:
    return Soup(candidates, folder, record, url, read_figures(folder, record.figures))


class SoupWriter:
    """Fills the `draft` of a soup's folder. The weights are written at once, and read back with plain timm."""

    def __init__(
        self,
        draft: Path,
        weights: State,
        config: ModelConfig,
        threshold: Cutoff | None,
        members: Sequence[Ingredient],
        data: Cohort,
        settings: BrewSettings,
        options: BrewOptions | CrossValidateOptions,
    ) -> None:
        self._draft, self._threshold, self._members = draft, threshold, members
        self._data, self._settings, self._options = data, settings, options
        self._terms = choose_terms(options.license, members, data)
        self._config = config.model_copy(update={"license": self._terms.license})
        self._bases = [item.adapter.base for item in members if item.adapter and item.adapter.base]
        base = self._bases[0] if settings.adapter_only else None
        self._digest = write_soup_model(draft, self._config, weights, threshold, base)
        self._scorer = Scorer(self._config, alone=True)
        shipped = build_with(self._config, open_model(draft).read()) if base else load_with_timm(draft)
        self._shipped = shipped.to(self._scorer.device)

    def predict(self, inputs: EvalSet) -> NDArray:
        """(N, C) probabilities."""
        return task_of(self._scorer.config).probabilities(self._scorer.run(self._shipped, inputs))

    def evaluate(
        self,
        part: Scorable,
        scores: NDArray,
        positive: str | None,
        site_column: str | None,
        compared: Mapping[ComparedName, NDArray] | None = None,
        *,
        used_for_selection: bool = False,
    ) -> Evaluation:
        subgroups = several(self._options.subgroup)
        clinical = figures_on(
            part.cohort, scores, positive, self._threshold, picked_here=used_for_selection, subgroups=subgroups
        )
        return assess(
            part,
            scores,
            compared,
            select_by=self._settings.select_by,
            extra=several(self._options.metric),
            used_for_selection=used_for_selection,
            clinical=clinical,
            whole=self._data,
            site_column=site_column,
        )

    def finish(
        self,
        folder: SoupFolder,
        kept: Kept,
        history: History,
        timed_on: EvalSet,
        plotted: tuple[NDArray, NDArray] | None,
        **recipe: Any,
    ) -> SoupRecord:
        """Add the record, the card and the hashes. `recipe` holds the record's fields that only the caller knows.

        `plotted` are the (N, C) scores and the (N,) labels of its `evaluation`, if the card is to have figures.
        """
        draft, config, method = self._draft, self._config, METHODS[self._settings.method]
        published = [base.published for base in self._bases if base.published]
        bases = [base for item in self._members for base in item.origin.base_models]
        record = SoupRecord(
            architecture=config.architecture,
            base_models=tuple(dict.fromkeys(bases or [name for name in published if "/" in name])),
            adapter_base=published[0] if len(set(published)) == 1 else None,
            digest=self._digest,
            config_digest=file_digest(draft / CONFIG),
            **self._terms._asdict(),
            **kept.fields(self._terms),
            history_complete=history.complete,
            settings=self._settings,
            method_title=method.title,
            method_reference=method.reference,
            **cutoff_fields(self._threshold),
            cost=measure_cost(self._shipped, self._scorer, timed_on, len(self._members)),
            versions=versions(),
            **recipe,
        )
        if plotted:
            record = write_soup_card(draft, record, config, *plotted, read_card(folder.path))
        else:
            write_card(draft, soup_card(record, config, read_card(folder.path)))
        write_hashes(draft, history.stored())
        (draft / SOUP_INDEX).write_bytes(dump_record(record))
        folder.carry_over(draft, record, self._options)
        return record


def write_soup(
    weights: State,
    choice: Choice,
    calibration: Calibration,
    data: SplitData,
    choosing: Scorable,
    settings: BrewSettings,
    options: BrewOptions,
    kept: Kept,
    *,
    figures: bool,
) -> SoupRecord:
    """A brew's soup, scored on the test split, or else on the samples that chose it."""
    folder, validation, origins = SoupFolder(Path(options.output)), choice.validation, choice.scored.origins
    others = calibration.comparisons
    refreshed = choice.winner.refreshed or bool(others.refreshed)
    history = data.history("the validation split", origins, validation.draw if refreshed else None, choosing.cohort)
    part, inputs = choosing, validation.inputs
    if data.has_test:
        histories = [*(data.histories[origin] for origin in origins), history]
        part = scorable(data.cohort, "test", histories, keep_leaked=options.keep_leaked)
        inputs = EvalSet(part.cohort, validation.config.preprocessing)

    def run(model: Ingredient, statistics: State) -> Logits:
        if not data.has_test and settings.mixed_precision == "no":
            return others.validation_logits(model)
        return ingredient_logits(model, validation.scorer, inputs, statistics=statistics)

    compared = others.probabilities(run, without=None if choice.members[1:] else choice.members[0])
    ranked = validation.task.probabilities(choice.scored.logits()[choice.ranking.order])
    by_size = [total / size for size, total in enumerate(ranked.cumsum(axis=0), 1)]

    def write() -> SoupRecord:
        config, threshold = validation.config, calibration.threshold
        with atomic(folder.path) as draft:
            writer = SoupWriter(draft, weights, config, threshold, choice.members, data.cohort, settings, options)
            soup = writer.predict(inputs)
            evaluation = writer.evaluate(
                part,
                soup,
                calibration.positive,
                data.spec.site_column,
                {name: compared.get(name, soup) for name in others.members},  # itself, to the last digit
                used_for_selection=not data.has_test,
            )
            record = writer.finish(
                folder,
                kept,
                history,
                inputs,
                (soup, part.cohort.labels) if figures else None,
                statistics_digest=write_statistics(draft, others),
                data=data.record(choosing.cohort, history.trained),
                candidates=(*choice.ranked(), *(rejection.for_record() for rejection in choice.scored.rejections)),
                model_trials=getattr(choice.members[0].origin.record, "model_trials", ()),
                start=choice.start(),
                probe=choice.probe_candidate(),
                soup_score=choice.soup_score,
                prevalence=calibration.prevalence,
                temperature=calibration.temperature,
                rival_temperatures=dict(others.temperatures),
                best_single=others.best_single.ingredient.name,
                batchnorm="refresh" if choice.winner.refreshed else "average" if validation.has_batchnorm else "none",
                trials=choice.trials,
                ensemble_by_size=tuple(validation.criterion.score(validation.task.logits(each)) for each in by_size),
                validation_samples=len(choosing.cohort),
                validation_status=choosing.status,
                evaluation=evaluation,
            )
        if options.mistakes is not None and evaluation.clinical:
            caption = f"{decision_caption(record.evaluation)}; weights with SHA-256 {record.digest[:12]}"
            predicted = decisions_on(part.cohort, soup, evaluation.clinical)
            shown = part.cohort, soup, config.preprocessing, caption, predicted
            write_mistakes(Path(options.mistakes), *shown, {open_model(folder.path): True})
        return record

    return on_main(write)
