"""The YAML at the top of a card, by which the Hub lists, links and finds a model."""

from collections.abc import Iterable, Mapping, Sequence

from huggingface_hub import EvalResult, ModelCardData

from soup_hub.report.text import Verbatim
from soup_hub.report.wording import REPORTED, TITLES, metric_title
from soup_hub.store.files import ARCHITECTURE_TAG, JOINT_TAG, RUN_TAG, SOUP_TAG
from soup_hub.store.joint import JointRecord
from soup_hub.store.licenses import LISTED_LICENSES, as_license_name
from soup_hub.store.results import OUT_OF_FOLD
from soup_hub.store.runs import BaseTerms, RunRecord
from soup_hub.store.soups import SoupRecord

TASK = "image-classification"


def run_metadata(record: RunRecord) -> Verbatim:
    task = "image-feature-extraction" if record.settings.objective == "contrastive" else TASK
    data = _described(record.architecture, record.data.hub_id, record.license, record.base_terms, task, RUN_TAG)
    if record.base_model:
        data["base_model"], data["base_model_relation"] = record.base_model, "finetune"
    return Verbatim((_as_adapter(data, record.base_model) if record.rank else data).to_yaml())


def _as_adapter(data: ModelCardData, base: str | None) -> ModelCardData:
    """timm alone cannot load it."""
    data["library_name"], data["base_model"], data["base_model_relation"] = "peft", base, base and "adapter"
    return data


def soup_metadata(record: SoupRecord, repo: str | None = None) -> Verbatim:
    evaluation = (record.cross_validation and record.cross_validation.test) or record.evaluation
    data = _described(record.architecture, record.data.hub_id, record.license, record.base_terms, TASK, SOUP_TAG)
    repos = list(_besides(repo, (candidate.repo for candidate in record.chosen)))
    bases = repos or list(record.base_models)
    data["base_model"] = bases or None
    # The Hub takes a merge to have two or more bases, and one run's snapshots share a repo.
    data["base_model_relation"] = "merge" if len(bases) > 1 else "finetune" if bases and not repos else None
    if record.settings.adapter_only:
        _as_adapter(data, record.adapter_base if "/" in (record.adapter_base or "") else None)
    data["evaluation"] = {
        "split": evaluation.split,
        "samples": evaluation.samples,
        "status": evaluation.status,
        "split_by": evaluation.group_column or "image",
        "used_for_selection": evaluation.used_for_selection,
    }
    # The Hub shows these figures apart from the card's text, so each name carries the caveats.
    caveats = f"{evaluation.status}, optimistic" if evaluation.used_for_selection else evaluation.status
    caveats += ", cross-validated" * (evaluation.split == OUT_OF_FOLD)
    if evaluation.site:
        caveats += ", site predicts the label" if evaluation.site.shown_beyond else ", nothing shown beyond the site"
    values = {name: getattr(evaluation.model, name) for name in REPORTED[evaluation.model.task]}
    data["model_name"] = f"{record.architecture} soup"
    data["eval_results"] = [
        EvalResult(
            task_type=TASK,
            dataset_type=record.data.hub_id or "unpublished",
            dataset_name=record.data.hub_id or "Unpublished data",
            dataset_config=record.data.config_name,
            dataset_split=evaluation.split,
            metric_type=name,
            metric_name=f"{metric_title(name, evaluation) if name in TITLES else name} ({caveats})",
            metric_value=float(value),
        )
        for name, value in (values | {k: v for k, v in evaluation.model.extra.items() if k not in values}).items()
        if value is not None
    ]
    return Verbatim(data.to_yaml())


def joint_metadata(record: JointRecord, figures: Mapping[str, float]) -> Verbatim:
    data = _described(record.architecture, None, record.license, record.base_terms, TASK, JOINT_TAG)
    if record.base_model:
        data["base_model"], data["base_model_relation"] = record.base_model, "finetune"
    data["model_name"] = f"{record.architecture} joint model"
    data["eval_results"] = [
        EvalResult(
            task_type=TASK,
            dataset_type="unpublished",
            dataset_name="The sites' unpublished data",
            dataset_split="test",
            metric_type=name,
            metric_name=f"{TITLES[name]} (unverified)",
            metric_value=float(value),
        )
        for name, value in figures.items()
    ] or None
    return Verbatim(data.to_yaml())


def bases_besides(record: RunRecord | SoupRecord, repo: str) -> tuple[str, ...]:
    """For the card in `repo`. A model that updates its own base has what that was made from in its place."""
    named = record.base_models if isinstance(record, SoupRecord) else _besides(None, [record.base_model])
    if others := _besides(repo, named):
        return others
    return _besides(repo, (base.repo for base in record.base_terms)) if named else ()


def _besides(repo: str | None, names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in names if name and name.lower() != (repo or "").lower()))


def early_metadata(architecture: str, dataset: str | None, license: str | None, bases: Sequence[BaseTerms]) -> str:
    """As much as is known before any training or brewing, for the Hub to check."""
    data = _described(architecture, dataset, license, bases, TASK)
    data["base_model"] = list(dict.fromkeys(base.repo for base in bases if base.repo)) or None
    return data.to_yaml()


def _described(
    architecture: str, dataset: str | None, license: str | None, bases: Sequence[BaseTerms], task: str, *tags: str
) -> ModelCardData:
    data = ModelCardData(
        library_name="timm",
        pipeline_tag=task,
        tags=["timm", task, *tags, ARCHITECTURE_TAG.format(architecture)],
        datasets=[dataset] if dataset else None,
        license=license,
    )
    if license is not None and license not in LISTED_LICENSES - {"other"}:
        data.license, data.license_name = "other", as_license_name(license)
        data.license_link = next((base.link for base in bases if base.license == license and base.link), None)
    return data
