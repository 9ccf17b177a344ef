"""Writing the final model's folder: weights first, then any test figures from those very files."""

from pathlib import Path

import numpy as np

from soup_hub.brewing.calibration import assumed_prevalence, with_temperature
from soup_hub.brewing.destinations import carry_over
from soup_hub.brewing.kept_settings import Kept
from soup_hub.cross_validation.final_model import FinalModel
from soup_hub.cross_validation.out_of_fold import Pooled, suit_threshold
from soup_hub.cross_validation.planning import Plan
from soup_hub.data.inputs import EvalSet
from soup_hub.methods import METHODS
from soup_hub.models.batchnorm import has_batchnorm
from soup_hub.models.building import load_with_timm
from soup_hub.models.weights import file_digest, write_soup_model
from soup_hub.options.brewing import CrossValidateOptions
from soup_hub.options.keywords import several
from soup_hub.publishing.terms import choose_terms
from soup_hub.report.card_file import read_card
from soup_hub.report.cards import write_soup_card
from soup_hub.scoring.assessment import assess
from soup_hub.scoring.clinical import figures_on
from soup_hub.scoring.passes import Scorer, measure_cost
from soup_hub.store.base import versions
from soup_hub.store.disk import atomic
from soup_hub.store.files import CONFIG, SOUP_INDEX, dump_record
from soup_hub.store.hashes import write_hashes
from soup_hub.store.soups import BrewSettings, Folds, SoupRecord
from soup_hub.tasks import task_of


def write_final(
    folder: Path,
    final: FinalModel,
    pooled: Pooled,
    plan: Plan,
    settings: BrewSettings,
    options: CrossValidateOptions,
    kept: Kept,
) -> SoupRecord:
    """Its history is that of a run on all the folds' samples, as each has at least had a say in it."""
    whole, members, clinical = plan.whole, list(final.members), pooled.evaluation.clinical
    state = with_temperature(final.state, whole.config, pooled.temperature)
    learned = EvalSet(pooled.cohort, whole.config.preprocessing)
    pooled, check = suit_threshold(
        pooled, lambda: task_of(whole.config).probabilities(Scorer(whole.config, alone=True).logits(state, learned))
    )
    terms = choose_terms(options.license, members, plan.cohort)
    config = whole.config.model_copy(update={"license": terms.license})
    trained = np.concatenate([item.origin.hashes.samples["train"] for item in members if item.origin.hashes])
    sites = plan.sites or [None] * len(pooled.folds)
    folds = tuple(fold.model_copy(update={"site": site}) for fold, site in zip(pooled.folds, sites, strict=True))
    with atomic(folder) as draft:
        digest = write_soup_model(draft, config, state, pooled.threshold)
        scorer = Scorer(config, alone=True)
        shipped = load_with_timm(draft).to(scorer.device)
        inputs, test = EvalSet(plan.test.cohort if plan.test else pooled.cohort, config.preprocessing), None
        if plan.test and clinical:
            scores, subgroups = task_of(config).probabilities(scorer.run(shipped, inputs)), several(options.subgroup)
            figures = figures_on(
                inputs.cohort, scores, clinical.positive, pooled.threshold, picked_here=False, subgroups=subgroups
            )
            test = assess(
                plan.test,
                scores,
                select_by=settings.select_by,
                extra=several(options.metric),
                clinical=figures,
                whole=plan.cohort,
                site_column=options.site_column,
            )
        record = SoupRecord(
            architecture=config.architecture,
            base_models=members[0].origin.base_models,
            digest=digest,
            config_digest=file_digest(draft / CONFIG),
            **terms._asdict(),
            history_complete=whole.history.complete,
            data=whole.data.record(None, whole.history.trained),
            **kept.fields(terms),
            settings=settings,
            method_title=METHODS[settings.method].title,
            method_reference=METHODS[settings.method].reference,
            candidates=tuple(
                item.candidate(position=position, coefficient=final.members[item])
                for position, item in enumerate(members)
            ),
            start=None,
            prevalence=assumed_prevalence(members, plan.cohort.split("train")),
            temperature=pooled.temperature,
            threshold=pooled.threshold,
            best_single="",
            batchnorm="refresh" if final.refreshed else "average" if has_batchnorm(final.state) else "none",
            trials=(),
            ensemble_by_size=(),
            validation_samples=0,
            validation_status=pooled.evaluation.status,
            evaluation=pooled.evaluation,
            cross_validation=Folds(
                by_site=bool(plan.sites),
                folds=folds,
                final=final.way,
                collapsed=final.collapsed,
                untrained=int((~np.isin(whole.train.ids, trained)).sum()),
                test=test,
                threshold_check=check,
            ),
            cost=measure_cost(shipped, scorer, inputs, len(members)),
            versions=versions(),
        )
        record = write_soup_card(draft, record, config, pooled.probabilities, pooled.cohort.labels, read_card(folder))
        write_hashes(draft, whole.history.stored())
        (draft / SOUP_INDEX).write_bytes(dump_record(record))
        carry_over(folder, draft, record, options)
    return record
