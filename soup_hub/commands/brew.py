"""`brew()`: gather, screen, score, select, fuse, calibrate, report, publish."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from soup_hub.brewing.calibration import calibrate, check_clinical, check_threshold, with_temperature
from soup_hub.brewing.gathering import Gathered, gather
from soup_hub.brewing.scores import score
from soup_hub.brewing.screening import screen_basins, screen_duplicates, screen_leaks
from soup_hub.brewing.selection import against_probe, select, size_is_open
from soup_hub.brewing.soup_folder import Kept, SoupFolder, check_places, keep, soup_destination
from soup_hub.brewing.writing import Soup, write_soup, written_soup
from soup_hub.data.open_data import open_data, read_cohort
from soup_hub.errors import SoupError
from soup_hub.methods import METHODS
from soup_hub.methods.ranking import top_count
from soup_hub.options.brewing import BrewOptions
from soup_hub.options.keywords import several, takes
from soup_hub.processes import join, on_main
from soup_hub.publishing.pushing import push_folder
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.scoring.extras import load_metrics
from soup_hub.sources.loading import open_split_from
from soup_hub.store.soups import BrewSettings, Candidate
from soup_hub.tasks import task_of


@takes(BrewOptions)
def brew(options: BrewOptions) -> Soup:
    """Returns the soup's folder and record, and the ranking."""
    return brew_with(options, figures=True)


def brew_with(options: BrewOptions, *, figures: bool) -> Soup:
    """The soup of a fold needs no `figures`."""
    join()
    folder = SoupFolder(Path(options.output))
    with nullcontext() if options.dry_run else folder.held():
        return _brew(options, folder, figures)


def _brew(options: BrewOptions, folder: SoupFolder, figures: bool) -> Soup:
    settings = brew_settings(options)
    if not options.dry_run:
        load_metrics(several(options.metric))
    destination = soup_destination(options, check=not options.dry_run)
    kept = Kept() if options.dry_run else on_main(lambda: keep(options, folder, destination))
    options = kept.applied_to(options)

    gathered = on_main(lambda: gather(options, _classes(options), destination))
    if options.dataset is None:
        return Soup(_as_typed(gathered))
    config = gathered.ingredients[0].config
    settings = settings.model_copy(update={"select_by": task_of(config).metric(options.select_by)})
    data = open_data(
        options.dataset,
        options,
        gathered.origins,
        options.split,
        config.label_names,
        model=config,
        split_from=open_split_from(options),
        without_record="cut" if options.unseen else "ask",
    )
    gathered, choosing = screen_leaks(gathered, data, options.keep_leaked)
    if not options.dry_run:
        kept = on_main(lambda: check_places(gathered.ingredients, data.cohort, options, destination, kept))
    positive = check_clinical(options, data.cohort.split("test") if data.has_test else choosing.cohort)
    if positive is not None and options.sensitivity is not None:
        check_threshold(choosing.cohort, positive, data.has_test)
    if options.dry_run:
        return Soup(_as_typed(gathered))

    validation = Evaluator(
        config, choosing.cohort, data.cohort, settings.batchnorm, settings.mixed_precision, select_by=settings.select_by
    )
    scored = score(gathered, validation)
    scored = screen_basins(screen_duplicates(scored, validation), validation, options.tau)

    choice = select(scored, validation, settings.method, settings.top, settings.ranking)
    is_open = size_is_open(settings.method, settings.top)
    choice = against_probe(choice.without_collapse(options.tau, size_is_open=is_open), competes=is_open)
    choice = replace(choice, with_ensemble=options.ensemble)
    weights = choice.as_adapter() if options.adapter_only else choice.fuse()
    calibration = calibrate(choice, data, positive, options)
    weights = with_temperature(weights, config, calibration.temperature)

    record = write_soup(weights, choice, calibration, data, choosing, settings, options, kept, figures=figures)
    url = on_main(lambda: push_folder(folder.path, destination)) if destination else None
    return written_soup(folder.path, record, _as_typed(choice.scored, choice.ranked()), url)


def brew_settings(options: BrewOptions) -> BrewSettings:
    precision = join().mixed_precision
    if not (options.sources or options.author or options.collection):
        raise SoupError("Name at least one SOURCE, or an --author or --collection.")
    if options.dataset is None and not options.dry_run:
        raise SoupError("--dataset is needed to score the ingredients.")
    if options.method not in METHODS:
        raise SoupError(f"There is no method {options.method!r}. Choose from {', '.join(METHODS)}.")
    if options.split == "test":
        raise SoupError("Test data chooses nothing. Leave out --split: a missing validation split is cut from train.")
    if options.adapter_only and options.batchnorm == "refresh":
        raise SoupError("An adapter has no BatchNorm statistics to refresh. Leave out --batchnorm or --adapter-only.")
    top = None if options.top is None else str(options.top)
    top_count(top, 1)
    given = {name: value for name, value in vars(options).items() if name in BrewSettings.model_fields}
    given |= {"batchnorm": "average"} if options.adapter_only else {}
    return BrewSettings.model_validate(
        given | {"top": top, "select_by": options.select_by or "balanced-accuracy", "mixed_precision": precision}
    )


def _classes(options: BrewOptions) -> Sequence[str]:
    """The data's, which decide what may lead where no SOURCE is named."""
    if options.dataset is not None and not options.sources:
        with suppress(SoupError):  # the models may know how to read it
            return read_cohort(options.dataset, options, quiet=True).label_names
    return ()


def _as_typed(gathered: Gathered, ranked: Sequence[Candidate] = ()) -> tuple[Candidate, ...]:
    shown = {item.name: item.shown for item in gathered.ingredients}
    usable = ranked or [item.candidate() for item in gathered.ingredients]
    rejected = [rejection.for_terminal() for rejection in gathered.rejections]
    return (*(item.model_copy(update={"name": shown[item.name]}) for item in usable), *rejected)
