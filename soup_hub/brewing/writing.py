"""Writing the soup folder: weights first, then figures measured from those very files."""

from pathlib import Path

from soup_hub.brewing.calibration import Calibration
from soup_hub.brewing.comparisons import write_statistics
from soup_hub.brewing.destinations import carry_over
from soup_hub.brewing.kept_settings import Kept
from soup_hub.brewing.selection import Choice
from soup_hub.data.inputs import EvalSet
from soup_hub.data.leaks import Scorable, scorable
from soup_hub.data.split_data import SplitData
from soup_hub.methods import METHODS
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.models.averaging import State
from soup_hub.models.building import load_with_timm
from soup_hub.models.weights import file_digest, write_soup_model
from soup_hub.options.brewing import BrewOptions
from soup_hub.options.keywords import several
from soup_hub.processes import on_main
from soup_hub.publishing.terms import choose_terms
from soup_hub.report.card_file import read_card
from soup_hub.report.cards import write_soup_card
from soup_hub.report.mistakes import write_mistakes
from soup_hub.report.wording import decision_caption
from soup_hub.scoring.assessment import assess
from soup_hub.scoring.clinical import decisions_on, figures_on
from soup_hub.scoring.evaluator import ingredient_logits
from soup_hub.scoring.passes import Scorer, measure_cost
from soup_hub.store.base import versions
from soup_hub.store.disk import atomic
from soup_hub.store.files import CONFIG, SOUP_INDEX, dump_record
from soup_hub.store.hashes import write_hashes
from soup_hub.store.soups import BrewSettings, SoupRecord
from soup_hub.tasks import task_of


def write_soup(
    weights: State,
    choice: Choice,
    calibration: Calibration,
    data: SplitData,
    choosing: Scorable,
    settings: BrewSettings,
    options: BrewOptions,
    kept: Kept,
) -> SoupRecord:
    folder, validation, origins = Path(options.output), choice.validation, choice.scored.origins
    rivals = calibration.comparisons
    refreshed = choice.winner.refreshed or bool(rivals.refreshed)
    history = data.history("the validation split", origins, validation.draw if refreshed else None, choosing.cohort)
    part, inputs = choosing, validation.inputs
    if data.has_test:
        histories = [*(data.histories[origin] for origin in origins), history]
        part = scorable(data.cohort, "test", histories, keep_leaked=options.keep_leaked)
        inputs = EvalSet(part.cohort, validation.config.preprocessing)
    compared = rivals.probabilities(
        lambda item, statistics: ingredient_logits(item, validation.scorer, inputs, statistics=statistics),
        without=None if choice.members[1:] else choice.members[0],
    )

    terms = choose_terms(options.license, choice.members, data.cohort)
    config = validation.config.model_copy(update={"license": terms.license})
    by_size = task_of(config).probabilities(choice.scored.logits()[choice.ranking.order]).cumsum(axis=0)

    def write() -> SoupRecord:
        with atomic(folder) as draft:
            digest = write_soup_model(draft, config, weights, calibration.threshold)
            scorer = Scorer(config, alone=True)
            shipped = load_with_timm(draft).to(scorer.device)
            soup = task_of(config).probabilities(scorer.run(shipped, inputs))
            clinical = figures_on(
                part.cohort,
                soup,
                calibration.positive,
                calibration.threshold,
                picked_here=not data.has_test,
                subgroups=several(options.subgroup),
            )
            record = SoupRecord(
                architecture=config.architecture,
                base_models=tuple(dict.fromkeys(base for item in choice.members for base in item.origin.base_models)),
                digest=digest,
                config_digest=file_digest(draft / CONFIG),
                statistics_digest=write_statistics(draft, rivals),
                **terms._asdict(),
                history_complete=history.complete,
                data=data.record(choosing.cohort, history.trained),
                **kept.fields(terms),
                settings=settings,
                method_title=METHODS[settings.method].title,
                method_reference=METHODS[settings.method].reference,
                candidates=(*choice.ranked(), *(rejection.for_record() for rejection in choice.scored.rejections)),
                start=choice.start(),
                probe=choice.probe_candidate(),
                soup_score=choice.soup_score,
                prevalence=calibration.prevalence,
                temperature=calibration.temperature,
                rival_temperatures=dict(rivals.temperatures),
                threshold=calibration.threshold,
                best_single=rivals.best_single.ingredient.name,
                batchnorm="refresh" if choice.winner.refreshed else "average" if validation.has_batchnorm else "none",
                trials=choice.trials,
                ensemble_by_size=tuple(
                    task_of(config).figure(metric_name(settings.select_by), each, validation.labels) for each in by_size
                ),
                validation_samples=len(choosing.cohort),
                validation_status=choosing.status,
                evaluation=assess(
                    part,
                    soup,
                    {name: compared.get(name, soup) for name in rivals.members},  # itself, to the last digit
                    select_by=settings.select_by,
                    extra=several(options.metric),
                    used_for_selection=not data.has_test,
                    clinical=clinical,
                    whole=data.cohort,
                    site_column=data.spec.site_column,
                ),
                cost=measure_cost(shipped, scorer, inputs, len(choice.members)),
                versions=versions(),
            )
            record = write_soup_card(draft, record, config, soup, part.cohort.labels, read_card(folder))
            write_hashes(draft, history.stored())
            (draft / SOUP_INDEX).write_bytes(dump_record(record))
            carry_over(folder, draft, record, options)
        if options.mistakes is not None:
            caption = f"{decision_caption(record.evaluation)}; weights with SHA-256 {record.digest[:12]}"
            predicted = decisions_on(part.cohort, soup, clinical)
            write_mistakes(Path(options.mistakes), part.cohort, soup, config.preprocessing, caption, predicted)
        return record

    return on_main(write)
