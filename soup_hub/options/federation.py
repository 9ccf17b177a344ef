"""The options of `federate`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from soup_hub.options.data import CutOptions
from soup_hub.options.hub import NameSites, Public, PushTo
from soup_hub.options.keywords import Help
from soup_hub.options.shared import Source, TrainingData, argument_help, hub_help


@dataclass(frozen=True)
class FederateOptions(CutOptions):
    """Train one model with other sites, which share weights and totals, but no images. Every site runs this."""

    plan: Annotated[Source, argument_help("The YAML file that all sites have agreed on.")]
    site: Annotated[str, Help("This site's name in the plan.")]
    dataset: TrainingData = None
    output: Annotated[Source, Help("This site's own folder, which stays here. The same command resumes it.")] = "joint"
    _: KW_ONLY
    wait: Annotated[bool, Help("Wait for the other sites. Otherwise do what can be done now, and end.")] = True
    dry_run: Annotated[bool, Help("List what this site would send. Nothing is written or sent.")] = False
    alone: Annotated[bool, Help("At the end, also train on this site's images alone, and compare the two.")] = False
    push_to_hub: PushTo = None
    public: Public = False
    name_sites: NameSites = False
    license: Annotated[str | None, hub_help("The card's licence.", "none")] = None
