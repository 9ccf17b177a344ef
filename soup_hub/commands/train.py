"""`train()`: fine-tune, and leave a snapshot at the end of each cycle."""

from functools import partial
from pathlib import Path

from soup_hub.hub.destination import Destination
from soup_hub.options.keywords import takes
from soup_hub.options.shared import seconds_of
from soup_hub.options.training import TrainOptions
from soup_hub.processes import on_main
from soup_hub.publishing.pushing import check_before_work, check_publishable
from soup_hub.publishing.terms import terms_of
from soup_hub.training.deadline import Deadline
from soup_hub.training.run_folder import RunFolder
from soup_hub.training.running import Run, accelerator_for, carry_out, kept_license, prepare_runs, run_id
from soup_hub.training.settings import check_options
from soup_hub.training.trials import Trials


@takes(TrainOptions)
def train(options: TrainOptions) -> Run:
    """Returns the run's folder and record. Gradient accumulation and processes come from Accelerate."""
    deadline = Deadline.after(seconds_of(options.time_limit))
    check_options(options)
    folder, accelerator = RunFolder(Path(options.output)), accelerator_for(options)
    earlier = on_main(folder.earlier)
    identity = on_main(lambda: run_id(earlier))
    repo = Destination(options.push_to_hub, options.public, options.share_hashes) if options.push_to_hub else None
    destination = on_main(lambda: repo and check_before_work(repo, "run", identity))

    jobs = prepare_runs(options)
    license = options.license or kept_license(earlier, jobs)
    if destination:
        for wanted in (job.record(identity, license) for job in jobs):
            subject = terms_of(wanted), wanted.architecture, wanted.data.hub_id
            on_main(partial(check_publishable, destination, folder.path, *subject))
    return carry_out([Trials(job) for job in jobs], identity, license, options, accelerator, destination, deadline)
