"""What a training run says."""

from soup_hub.report import caveats, wording
from soup_hub.report.description import Description, Section, present
from soup_hub.report.numbers import decimal, percent, plural
from soup_hub.report.wording import Table
from soup_hub.store.runs import RunRecord


def describe_run(record: RunRecord) -> Description:
    unrecorded = [] if record.history_complete else [wording.UNRECORDED]
    probe = "probe is the base model, frozen, under a linear probe. Training left from it, and a soup has to match it."
    snapshots = Section("Snapshots", present(_snapshot_rows(record), probe if record.settings.probe else None))
    return Description(
        f"Run of {record.architecture}, {plural(len(record.snapshots), 'snapshot')}",
        [_best(record)],
        [*caveats.of_run(record), *caveats.by_image(record.data.group_column), *unrecorded],
        sections=[snapshots] if record.snapshots else [],
    )


def _best(record: RunRecord) -> str:
    trained = [snapshot for snapshot in record.snapshots if snapshot.cycle]
    if not trained:
        return "No cycle of training has ended yet."
    best, metric = max(trained, key=lambda snapshot: snapshot.rank_key), record.settings.select_by
    if record.settings.objective == "contrastive":
        return f"The latest snapshot, {trained[-1].name}, has a validation loss of {decimal(trained[-1].loss)}."
    samples = plural(record.data.sizes.get("validation", 0), "validation sample")
    apart = f", split by {record.data.group_column}" if record.data.group_column else ""
    return (
        f"The best snapshot is {best.name}: its {wording.score_name(metric)} is {wording.score(best.score, metric)} "
        f"on {samples}{apart}. That is optimistic, as those samples chose it. brew gives figures with intervals."
    )


def _snapshot_rows(record: RunRecord) -> Table:
    metric, snapshots = record.settings.select_by, record.snapshots
    columns = {
        "Snapshot": [each.name for each in snapshots],
        "Epoch": [str(each.epoch) for each in snapshots],
        "Training loss": [decimal(each.train_loss) for each in snapshots],
        "Validation loss": [decimal(each.loss) for each in snapshots],
    }
    if record.settings.objective != "contrastive":
        columns["Validation accuracy"] = [percent(each.accuracy) for each in snapshots]
        if metric != "accuracy":  # or a class that is never found would not show
            scores = [wording.score(each.score, metric) for each in snapshots]
            columns[f"Validation {wording.score_name(metric)}"] = scores
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]
