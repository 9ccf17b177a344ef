"""What a site would send, for its data-protection officer. The words are those of the messages' own definitions."""

from soup_hub.federation.messages import (
    LEAST_PATIENTS,
    SUMMED,
    Manifest,
    Outcome,
    Round,
    Scores,
    Start,
    Sums,
    Survey,
    Validated,
    Votes,
    round_step,
)
from soup_hub.federation.plan import Plan
from soup_hub.federation.site_data import SiteData, may_be_in_head, patients_by_class
from soup_hub.options.frozen import Record
from soup_hub.report.description import Description
from soup_hub.report.wording import plural
from soup_hub.store.files import MANIFEST, TENSORS

_WITH_TENSORS = (Sums, Start, Round)


def describe_messages(plan: Plan, site: str, data: SiteData) -> Description:
    rounds = [number for number in range(1, plan.rounds + 1) if site in plan.members(number)]
    task = data.data.cohort.label_kind.name
    has_classes = task == "classes"
    steps: list[tuple[str, type[Record]]] = [("survey", Survey), ("start", Start)] if 1 in rounds else []
    if rounds:
        steps.append((" to ".join(map(round_step, sorted({rounds[0], rounds[-1]}))), Round))
    if plan.rounds in rounds:
        last = {
            "votes": Votes,
            "sums": SUMMED.get(task),
            "scores": Scores,
            "totals": None if has_classes else Validated,
            "test": Outcome,
        }
        steps += [(round_step(plan.rounds, name), kind) for name, kind in last.items() if kind]
    listed = [f"{name} ({MANIFEST}{f', {TENSORS}' * (kind in _WITH_TENSORS)}): {_words(kind)}" for name, kind in steps]
    train = data.data.cohort.split("train")
    train = train.take(train.labelled)
    patients = patients_by_class(train)
    sent = patients >= LEAST_PATIENTS if has_classes else may_be_in_head(train)
    rows = [
        [name, f"{train.has(name).sum():,}", f"{count:,}", "yes" if is_sent else "no"]
        for name, count, is_sent in zip(plan.labels, patients, sent, strict=True)
    ]
    warnings = [
        "Trained weights can leak training images, and show who took part. This is neither differential privacy nor "
        "secure aggregation. The other sites can read all that is sent."
    ]
    if train.groups is None:
        warnings.append("The data names no patients, so each image counts as one. --group-column names them.")
    return Description(
        "Dry run: nothing was written or sent",
        [
            f"The site {site} would train on {plural(len(train), 'image')} in {plural(len(rounds), 'round')}, and "
            f"write these folders to {plan.sites[site].at}. They hold no image, file name, patient id, sample hash, "
            "path or logits. A count of one, in a class or in a bin of a histogram, is one image's result."
        ],
        warnings,
        [
            *listed,
            f"Every manifest also holds this: {_words(Manifest)}",
            (
                [
                    "Class",
                    "Training images",
                    "Patients",
                    "In the sums of features" if has_classes else "In the first head",
                ],
                rows,
            ),
        ],
    )


def _words(kind: type[Record]) -> str:
    return " ".join((kind.__doc__ or "").split())
