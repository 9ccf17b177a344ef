"""Whether joining beat training alone, on this site's own test images. None of it leaves the site."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from soup_hub.errors import SoupError
from soup_hub.federation.site import Site
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.options.brewing import BrewOptions
from soup_hub.options.data import CutOptions
from soup_hub.options.keywords import keywords_of
from soup_hub.report.joint import Alone
from soup_hub.scoring.ensembles import model_logits
from soup_hub.sources.loading import open_model
from soup_hub.store.files import SOUP_FOLDER
from soup_hub.tasks import task_of
from soup_hub.training.running import prepare_runs, train_prepared
from soup_hub.training.trials import Trials


def against_alone(site: Site, joint: Path, brew: Callable[[BrewOptions], object]) -> Alone:
    """`train` and `brew` with the plan's settings, on the same split."""
    cohort, test, run = site.job.data.cohort, site.data.test, joint.parent / "alone"
    if test is None or not site.job.train.has_classes:
        raise SoupError("--alone needs a test split, and two classes to train on. The joint model is finished.")
    uncut = {each.name: each.default for each in keywords_of(CutOptions)}  # the cohort is read and split already
    options = replace(
        site.options, dataset=cohort, output=run, cycles=None, batch_size=site.plan.train.batch_size, **uncut
    )
    train_prepared([Trials(job) for job in prepare_runs(options)], options)
    if not (run / SOUP_FOLDER).exists():
        brew(BrewOptions(run, cohort, run / SOUP_FOLDER))
    task, models = task_of(cohort), [open_model(joint), open_model(run / SOUP_FOLDER)]
    ours, theirs = task.probabilities(model_logits(models, test, whole=cohort))
    joined, alone = (task.figure(metric_name(task.metric(None)), each, test.labels) for each in (ours, theirs))
    return Alone(joined, alone, task.difference(ours, theirs, test.labels, test.groups, task.metric(None)), len(test))
