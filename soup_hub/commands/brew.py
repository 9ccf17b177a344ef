"""`brew()`: gather, screen, score, select, fuse, calibrate, report, publish."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from soup_hub.brewing.calibration import calibrate, check_clinical, check_threshold, with_temperature
from soup_hub.brewing.destinations import check_places, holding_output
from soup_hub.brewing.gathering import Gathered, gather
from soup_hub.brewing.kept_settings import Kept, keep
from soup_hub.brewing.scores import score
from soup_hub.brewing.screening import screen_basins, screen_duplicates, screen_leaks
from soup_hub.brewing.selection import against_probe, select, size_is_open
from soup_hub.brewing.writing import write_soup
from soup_hub.data.open_data import open_data, read_cohort
from soup_hub.errors import SoupError
from soup_hub.hub.destination import Destination
from soup_hub.methods import METHODS
from soup_hub.methods.ranking import top_count
from soup_hub.options.brewing import BrewOptions
from soup_hub.options.keywords import several, takes
from soup_hub.processes import join, on_main
from soup_hub.publishing.pushing import check_before_work, push_folder
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames, ingredient_frame, soup_frames
from soup_hub.report.result import Result
from soup_hub.report.soup_description import describe_dry_run, describe_soup
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.scoring.extras import load_metrics
from soup_hub.sources.split_from import open_split_from
from soup_hub.store.soups import BrewSettings, Candidate, SoupRecord
from soup_hub.studies.report_folder import read_figures

log = logging.getLogger("soup_hub")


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


@takes(BrewOptions)
@holding_output
def brew(options: BrewOptions) -> Soup:
    """Returns the soup's folder and record, and the ranking."""
    settings, folder = brew_settings(options), Path(options.output)
    destination = _destination(options)
    kept = Kept() if options.dry_run else on_main(lambda: keep(options, folder, destination))
    options = kept.applied_to(options)

    gathered = on_main(lambda: gather(options, _classes(options), destination))
    if options.dataset is None:
        return Soup(_as_typed(gathered))
    config = gathered.ingredients[0].config
    data = open_data(
        options.dataset,
        options,
        gathered.origins,
        options.split,
        config.label_names,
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
        config, choosing.cohort, data.cohort, options.batchnorm, settings.mixed_precision, select_by=options.select_by
    )
    scored = score(gathered, validation)
    scored = screen_basins(screen_duplicates(scored, validation), validation, options.tau)

    choice = select(scored, validation, settings.method, settings.top, settings.ranking)
    is_open = size_is_open(settings.method, settings.top)
    choice = against_probe(choice.without_collapse(options.tau, size_is_open=is_open), competes=is_open)
    weights = choice.fuse()
    log.info("Fused %d of %d ingredients.", len(choice.members), len(choice.scored.ingredients))
    calibration = calibrate(choice, data, positive, options)
    weights = with_temperature(weights, config, calibration.temperature)

    record = write_soup(weights, choice, calibration, data, choosing, settings, options, kept)
    url = on_main(lambda: push_folder(folder, destination)) if destination else None
    return Soup(_as_typed(choice.scored, choice.ranked()), folder, record, url, read_figures(folder, record.figures))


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
    top = None if options.top is None else str(options.top)
    top_count(top, 1)
    given = {name: value for name, value in vars(options).items() if name in BrewSettings.model_fields}
    return BrewSettings.model_validate(given | {"top": top, "mixed_precision": precision})


def _destination(options: BrewOptions) -> Destination | None:
    """Refuse now what would fail only after the work."""
    wanted = Destination(options.push_to_hub, options.public, options.share_hashes) if options.push_to_hub else None
    if options.dry_run:
        return wanted
    load_metrics(several(options.metric))
    return on_main(lambda: wanted and check_before_work(wanted, "soup"))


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
