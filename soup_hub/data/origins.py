"""Where a model comes from, and what its record says of the data that it saw."""

from dataclasses import dataclass

from soup_hub.hub import repos
from soup_hub.store.files import StoredHashes
from soup_hub.store.runs import DataRecord, RunRecord
from soup_hub.store.soups import SoupRecord


@dataclass(frozen=True, eq=False)
class Origin:
    """What the ingredients of one SOURCE share."""

    shown: str  # as the user typed it; for the terminal only
    repo: str | None = None
    record: RunRecord | SoupRecord | None = None
    hashes: StoredHashes | None = None  # None: there is no record, or its repo withholds them
    pinned: repos.Pinned | None = None  # its repo, with the terms on the card
    discovered: bool = False
    private: bool = False  # a private repo
    picked_on_validation: bool = False  # as a run's @best is
    whole_run: bool = False  # a run, and not one snapshot of it

    @property
    def data(self) -> DataRecord:
        """Only of one that has a record."""
        assert self.record is not None
        return self.record.data

    @property
    def base_models(self) -> tuple[str, ...]:
        """The Hub models that its training left from."""
        if isinstance(self.record, SoupRecord):
            return self.record.base_models
        return (self.record.base_model,) if self.record and self.record.base_model else ()
