"""The joint model's folder: writing it, pushing it, and checking it against the exchange."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from huggingface_hub import constants

from soup_hub.brewing.comparisons import soup_file
from soup_hub.brewing.verification import Check, check_of
from soup_hub.errors import SoupError
from soup_hub.federation.exchange import Exchange, Refused, Waiting
from soup_hub.federation.messages import digest_of
from soup_hub.federation.plan import Plan, read_plan
from soup_hub.federation.rounds import Joint, federation
from soup_hub.federation.site_folder import SiteFolder
from soup_hub.hub.client import call_hub
from soup_hub.hub.destination import Destination
from soup_hub.options.shared import Source
from soup_hub.publishing.commits import commit_files, open_repo
from soup_hub.publishing.payload import Payload, checked_weights, read_config, updated_card
from soup_hub.publishing.terms import Terms, check_may_be_public
from soup_hub.report.card_file import decode_card, own_block, read_card, write_card
from soup_hub.report.joint import joint_card
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.config import parse_config
from soup_hub.store.disk import atomic, file_digest, set_aside, sweep, write_bytes
from soup_hub.store.files import CARD, CONFIG, JOINT_INDEX, WEIGHTS
from soup_hub.store.joint import JointRecord, dump, parse_joint

_LOCAL = {"dicom", "base_model", "license", "known_licenses", "base_terms", "versions"}


def read_joint(folder: Path) -> JointRecord | None:
    return parse_joint((folder / JOINT_INDEX).read_bytes()) if (folder / JOINT_INDEX).is_file() else None


def write_joint(folder: Path, joint: Joint) -> None:
    """A folder with another model, as from fewer rounds, is set aside. The user's text on its card carries over."""
    sweep(folder)
    files, earlier = {WEIGHTS: joint.weights, CONFIG: joint.config}, read_card(folder)
    if not all((folder / name).is_file() and file_digest(folder / name) == digest_of(files[name]) for name in files):
        with atomic(folder) as draft:
            draft.mkdir()
            for name, content in files.items():
                (draft / name).write_bytes(content)
            write_record(draft, joint.record, earlier)
            set_aside(folder)
    else:
        write_record(folder, joint.record, earlier)


def write_record(folder: Path, record: JointRecord, earlier_card: str) -> None:
    write_card(folder, joint_card(record, parse_config(read_config(folder)), earlier_card))
    write_bytes(folder / JOINT_INDEX, dump(record))


def terms_of_joint(record: JointRecord) -> Terms:
    return Terms(record.license, bool(record.license), record.known_licenses, record.base_terms)


def push_joint(folder: Path, record: JointRecord, destination: Destination, *, name_sites: bool) -> str:
    """It replaces only a model of the same federation."""
    record, config = record if name_sites else record.without_names(), read_config(folder)
    if destination.public:
        check_may_be_public(terms_of_joint(record))
    destination = destination.check("joint")
    weights = checked_weights(folder, record.digest, "Run its federate command again.")
    files: Payload = {**weights, CONFIG: config, JOINT_INDEX: dump(record)}

    def send() -> None:
        head = open_repo(destination, "joint", None)
        if (
            JOINT_INDEX in head.files
            and parse_joint(head.fetch(JOINT_INDEX).read_bytes()).start_digest != record.start_digest
        ):
            raise SoupError(f"{head.repo} holds another federation's model. Choose another name, or delete that repo.")
        card = updated_card(folder, joint_card(record, parse_config(config), repo=head.repo), head)
        commit_files(head, f"Publish joint model {record.digest[:12]}", files | card, stale=())

    call_hub(destination.repo, send)
    return f"{constants.ENDPOINT}/{destination.repo}"


def is_joint(model: Ingredient) -> bool:
    if model.origin.pinned:
        return model.origin.pinned.has(JOINT_INDEX)
    return model.file is not None and model.file.with_name(JOINT_INDEX).is_file()


def joint_checks(model: Ingredient, sources: Sequence[Source]) -> Iterator[Check]:
    """Every step is taken again, from the messages in the exchange alone."""
    record = parse_joint(soup_file(model, JOINT_INDEX).read_bytes())
    plan = _plan_of(model, sources).model_copy(update={"rounds": len(record.round_scores)})
    try:
        with tempfile.TemporaryDirectory() as scratch:
            joint = federation(Exchange(plan, SiteFolder(Path(scratch)), None, waits=False), None)
    except Refused as error:
        yield Check("Messages", False, str(error))
        return
    except Waiting as waiting:
        raise SoupError(f"The exchange is not whole here, so the model cannot be rebuilt. {waiting}") from waiting
    yield Check("Messages", True, "each follows from those before it, under this plan")
    rebuilt, config = joint.record, soup_file(model, CONFIG).read_bytes()
    yield check_of("Weights", "they equal the rebuilt ones exactly", [WEIGHTS] * (model.digest != rebuilt.digest))
    yield check_of("Config", "it is the agreed one", [CONFIG] * (config != joint.config))
    ours = record.model_dump(exclude=_LOCAL)
    named, hidden = (each.model_dump(exclude=_LOCAL) for each in (rebuilt, rebuilt.without_names()))
    differing = [f"{name} in {JOINT_INDEX}" for name in ours if ours[name] not in (named[name], hidden[name])]
    yield check_of("Figures", "they are the sums of what the sites reported", differing)
    card = own_block(decode_card(soup_file(model, CARD).read_bytes()))
    wanted = own_block(joint_card(record, model.config, repo=model.origin.repo))
    missing = [line[:80] for line in wanted.splitlines() if "%" in line and line not in card]
    yield check_of("Card", "it states the recorded figures", missing)


def _plan_of(model: Ingredient, sources: Sequence[Source]) -> Plan:
    """That which is named, or that of the site's folder which is named or holds the model."""
    for path in [*map(Path, sources), *([model.file.parent.parent] if model.file else [])]:
        if path.is_file():
            return read_plan(path)
        if SiteFolder(path).is_ours:
            return SiteFolder(path).stored().plan
    raise SoupError(
        f"A joint model is rebuilt from its sites' messages. Add the plan: soup-hub verify {model.shown} PLAN"
    )
