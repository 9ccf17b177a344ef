"""What a run stores about its data's sites. No site is named."""

from pydantic import Field

from soup_hub.options.frozen import Record


class SiteEffect(Record):
    """How well the site alone tells the class."""

    column: str | None = Field(default=None, exclude=True)  # in no dump, so that no record can carry it to the Hub
    balanced_accuracy: float  # of naming, at each site, the class that is most over-represented there
    chance: float
    p: float  # of the chi-square test, in which a patient counts once for each of their classes

    @property
    def predicts_label(self) -> bool:
        return self.p < 0.01 and self.balanced_accuracy > self.chance + 0.05
