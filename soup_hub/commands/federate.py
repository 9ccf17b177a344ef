"""`federate()`: take this site's part in every round, and end with the joint model."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pandas import DataFrame

from soup_hub.commands.brew import brew_with
from soup_hub.errors import SoupError
from soup_hub.federation.alone import against_alone
from soup_hub.federation.dry_run import describe_messages
from soup_hub.federation.exchange import Exchange, Waiting
from soup_hub.federation.joint_folder import push_joint, read_joint, write_joint
from soup_hub.federation.places import RepoPlace, open_place
from soup_hub.federation.plan import read_plan
from soup_hub.federation.rounds import federation
from soup_hub.federation.site import Site
from soup_hub.federation.site_data import SiteData, training_options
from soup_hub.federation.site_folder import SiteFolder
from soup_hub.hub.destination import Destination
from soup_hub.options.federation import FederateOptions
from soup_hub.options.keywords import takes
from soup_hub.processes import join, on_main
from soup_hub.publishing.pushing import check_before_work
from soup_hub.publishing.terms import given_id
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames
from soup_hub.report.joint import Alone, describe_joint, joint_frames
from soup_hub.report.result import Result
from soup_hub.store.joint import JointRecord
from soup_hub.store.runs import versions


@dataclass(frozen=True, repr=False)
class Federation(Result):
    """Where this site stands. Once it is `finished`, it can be passed wherever a MODEL is expected."""

    folder: Path  # of the joint model
    record: JointRecord | None = None
    waiting_for: tuple[str, ...] = ()  # sites
    url: str | None = None
    alone: Alone | None = None
    so_far: Description | None = None  # of a wait, or of a dry run

    @property
    def finished(self) -> bool:
        return self.record is not None

    def __fspath__(self) -> str:
        if not self.finished:
            raise SoupError("The federation is not finished, so there is no joint model yet.")
        return os.fspath(self.folder)

    def describe(self) -> Description:
        if self.record is None:
            assert self.so_far is not None
            return self.so_far
        description = describe_joint(self.record)
        if self.alone:
            description = replace(description, headline=[*description.headline, str(self.alone)])
        else:
            description = description.at("To see whether joining beat training alone, repeat the command with --alone.")
        place = f"The joint model and its card are in {self.folder}" + (f" and at {self.url}" if self.url else "")
        return description.at(place).then("predict", self.folder, "IMAGES")

    def frames(self) -> Frames:
        if self.record:
            yield from joint_frames(self.record)
        else:
            yield "waiting", DataFrame({"site": self.waiting_for})


@takes(FederateOptions)
def federate(options: FederateOptions) -> Federation:
    """Returns the joint model's folder and record, or the sites that are still waited for."""
    accelerator, plan, folder = join(), read_plan(Path(options.plan)), SiteFolder(Path(options.output))
    name, training = plan.site_named(options.site), training_options(plan, options)
    folder.check_apart((site.at for site in plan.sites.values()), options.dataset)
    if options.dry_run:
        data = SiteData.open(plan, training, folder.joined())
        return Federation(folder.soup, so_far=describe_messages(plan, name, data))

    destination = Destination(options.push_to_hub, options.public) if options.push_to_hub else None
    with folder.held():
        on_main(partial(folder.begin, name, plan))
        if not on_main(lambda: folder.has_sent):
            on_main(partial(_check_repos, plan.sites[name].at, destination))
        site = Site(name, plan, training, folder, accelerator)
        try:
            joint = federation(Exchange(plan, folder, name, waits=options.wait), site)
        except Waiting as waiting:
            so_far = Description(str(waiting), ["The same command goes on from here, once they have sent it."])
            return Federation(folder.soup, waiting_for=tuple(waiting.reasons), so_far=so_far)
        finally:
            accelerator.free_memory()

        record = on_main(lambda: _with_terms(joint.record, folder, options.license))
        on_main(lambda: write_joint(folder.soup, replace(joint, record=record)))
        push = partial(push_joint, folder.soup, record, name_sites=options.name_sites)
        url = on_main(lambda: push(destination) if destination else None)
        alone = against_alone(site, folder.soup, partial(brew_with, figures=False)) if options.alone else None
    return Federation(folder.soup, record, url=url, alone=alone)


def _check_repos(own: str, destination: Destination | None) -> None:
    """Refuse now what would be refused after the work."""
    if isinstance(place := open_place(own), RepoPlace):
        check_before_work(place.destination, "messages")
    if destination:
        check_before_work(destination, "joint")


def _with_terms(record: JointRecord, folder: SiteFolder, license: str | None) -> JointRecord:
    """No licence is inherited, since the other sites' are not known. One that was given stays."""
    joined, earlier = folder.joined(), read_joint(folder.soup)
    known = ("base_model", "known_licenses", "base_terms")
    terms = {name: getattr(joined.record, name) for name in known} if joined else {}
    terms |= {"dicom": joined.data.roles.dicom} if joined else {}
    license = given_id(license) or (earlier.license if earlier else None)
    return record.model_copy(update=terms | {"license": license, "versions": versions()})
