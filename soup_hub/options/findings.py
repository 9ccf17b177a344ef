"""The clinical figures that a command reports beside its usual ones."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import Field

from soup_hub.options.keywords import Help
from soup_hub.options.shared import Source, Texts

clinical_help = partial(Help, panel="Clinical figures")


@dataclass(frozen=True, kw_only=True)
class ClinicalOptions:
    positive: Annotated[
        str | None, clinical_help("Of two classes, the one that is the finding.", "both are shown", metavar="CLASS")
    ] = None
    sensitivity: Annotated[
        Annotated[float, Field(gt=0, le=1)] | None,
        clinical_help("Pick a threshold for this sensitivity, such as 0.95, on other samples.", metavar="P"),
    ] = None
    subgroup: Annotated[
        Texts, clinical_help("Also give figures by this column. They are never pushed.", metavar="COLUMN")
    ] = ()
    mistakes: Annotated[
        Source | None, clinical_help("Write the most confident mistakes to this local page.", metavar="FILE.html")
    ] = None
