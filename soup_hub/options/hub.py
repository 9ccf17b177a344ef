"""Where results are pushed, and on what terms."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from soup_hub.options.shared import Source, argument_help, hub_help

Public = Annotated[bool, hub_help("Make a new repo public, or allow an existing public one.")]
PushTo = Annotated[str | None, hub_help("The repo to push to.", metavar="REPO")]
NameSites = Annotated[bool, hub_help("Name a federation's sites on the pushed card. Otherwise they get numbers.")]


@dataclass(frozen=True, kw_only=True)
class Visibility:
    public: Public = False
    share_hashes: Annotated[
        bool,
        hub_help("Also push the sample hashes, as a team needs. A reader can then test whether an image was used."),
    ] = False


@dataclass(frozen=True, kw_only=True)
class HubOptions(Visibility):
    push_to_hub: PushTo = None
    license: Annotated[
        str | None, hub_help("The card's licence.", "inherited, if the models and the data all have the same")
    ] = None


@dataclass(frozen=True)
class PushOptions(Visibility):
    """Send the Hub whatever it lacks of a run or a soup."""

    folder: Annotated[Source, argument_help("The output folder of train, brew, cross-validate or federate.")]
    repo: Annotated[str, argument_help("owner/name, or a name under your own account.")]
    _: KW_ONLY
    license: Annotated[
        str | None, hub_help("The card's licence, which is also stored in the folder.", "the folder's")
    ] = None
    name_sites: NameSites = False
