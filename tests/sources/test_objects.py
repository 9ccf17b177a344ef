"""Modules and state dicts, as a user's own loop holds them."""

import copy

import numpy as np
import pytest
import timm
import torch
from torch import nn

import soup_hub
from soup_hub import SoupError
from soup_hub.options.checking import Named
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.loading import open_source
from tests.support import files

NAMES = ("a", "b", "c")


def opened(value, **given):
    (model,) = open_source(Named("sources[0]", value), GivenSettings(labels=NAMES, image_size=64, **given))
    return model


def created(**arguments):
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=3, **arguments)


def snapshots(run):
    return [timm.create_model(f"local-dir:{run}/cycle-00{cycle}", pretrained=True) for cycle in (1, 2, 3)]


class Owner(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.backbone, self.loss = network, nn.CrossEntropyLoss(torch.ones(3))


def test_a_brew_of_objects_is_that_of_their_files_and_leaves_them_as_they_were(run_a, clinic, tmp_path):
    modules = snapshots(run_a)
    given, before = [modules[0], nn.DataParallel(modules[1]), modules[2].state_dict()], copy.deepcopy(modules)
    flags = {"model": run_a / "start", "method": "uniform", "batchnorm": "average", "split": "all"}
    soup = soup_hub.brew(given, clinic, tmp_path / "soup", **flags)
    assert sorted(item.name for item in soup.candidates) == ["sources[0]", "sources[1]", "sources[2]"]
    assert soup.record.evaluation.status == "unverified"
    stored = [files.weights(run_a / f"cycle-00{cycle}") for cycle in (1, 2, 3)]
    for key, tensor in files.weights(soup.folder).items():
        if tensor.is_floating_point():
            torch.testing.assert_close(tensor, sum(state[key] for state in stored) / 3)
    for module, earlier in zip(modules, before, strict=True):
        assert all(each.training for each in module.modules())
        torch.testing.assert_close(module.state_dict(), earlier.state_dict(), rtol=0, atol=0)

    assert soup_hub.verify(soup, given, dataset=clinic).ok
    assert soup_hub.verify(soup, [module.state_dict() for module in reversed(before)]).ok
    assert soup_hub.verify(soup, run_a).ok
    modules[0].fc.bias.data[0] += 1e-6
    with pytest.raises(SoupError, match=r"SOURCE.*local-1"):
        soup_hub.verify(soup, given)


def test_the_other_commands_take_them_too(run_a, other_clinic, tmp_path):
    modules, rows, flags = snapshots(run_a), files.table(other_clinic), {"model": run_a / "start"}
    expected = files.timm_probabilities(run_a / "cycle-001", other_clinic, rows)
    found = soup_hub.predict(modules[0], [other_clinic / row["file_name"] for row in rows], **flags)
    assert found.probabilities == pytest.approx(expected, abs=1e-4)
    accuracy, _ = files.accuracy_and_loss(expected, rows, files.label_names(run_a / "start"))
    assert soup_hub.evaluate(modules[0], other_clinic, **flags).model.accuracy == pytest.approx(accuracy)
    flags |= {"split": "all", "batchnorm": "average"}
    line = soup_hub.basin(*modules[:2], other_clinic, tmp_path / "basin", points=3, draws=1, **flags)
    assert (line.a, line.path.accuracy[-1]) == ("a", pytest.approx(accuracy))
    curves = soup_hub.ensemble(modules, other_clinic, tmp_path / "curves", sizes=2, subsets=3, **flags)
    assert list(curves.groups[0].members) == ["sources[0]", "sources[1]", "sources[2]"]


@pytest.fixture
def process_group(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_wrappers_and_layouts_leave_the_digest_as_it_is(process_group):
    wrappers = [
        lambda network: torch.compile(nn.parallel.DistributedDataParallel(network), backend="eager"),
        lambda network: network.to(memory_format=torch.channels_last),
        lambda network: network.double(),
        timm.utils.ModelEmaV3,
        torch.optim.swa_utils.AveragedModel,
        Owner,
    ]
    plain = opened(created())
    assert plain.config.architecture == "test_resnet"
    assert [(each.digest, each.notes) for each in (opened(wrap(created())) for wrap in wrappers)] == [
        (plain.digest, ())
    ] * len(wrappers)


@pytest.mark.parametrize("precision", [torch.float16, torch.bfloat16])
def test_half_precision_is_read_as_float32(precision):
    module = created().to(precision)
    assert opened(module).read()["fc.weight"].equal(module.fc.weight.float())
    assert module.fc.weight.dtype == precision


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_module_stays_on_its_device():
    module = created().cuda()
    assert opened(module).digest == opened(created()).digest
    assert module.fc.weight.is_cuda


def test_what_is_read_is_a_copy():
    module = created()
    opened(module).read()["fc.weight"].zero_()
    assert module.fc.weight.any()


def test_a_pooling_that_no_tensor_shows_has_to_be_named():
    module = Owner(created(global_pool="max"))
    with pytest.raises(SoupError, match=r"sources\[0\].*features.*model_args"):
        opened(module)
    assert opened(module, model_args={"global_pool": "max"}).notes == ()


def test_a_module_does_not_vouch_for_its_preprocessing(run_a):
    with pytest.raises(SoupError, match=r"(?s)--image-size N --mean R,G,B --std R,G,B.*--labels"):
        soup_hub.predict(snapshots(run_a)[0], np.eye(8))


def test_snapshots_that_were_never_copied_are_refused():
    module = created()
    with pytest.raises(SoupError, match=r"same weights.*copy\.deepcopy"):
        soup_hub.brew([module.state_dict(), module.state_dict()], model="test_resnet", labels=NAMES, dry_run=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: created().state_dict(), "object.*architecture.*model"),
        (lambda: created().to("meta"), "without values"),
        (lambda: torch.optim.Adam(created().parameters()).state_dict(), "no tensors"),
    ],
)
def test_an_object_that_is_no_whole_model_is_named(make, message):
    with pytest.raises(SoupError, match=message):
        opened(make())


@pytest.mark.parametrize(
    ("labels", "expected"), [(np.array([2, 0, 1]), ("2", "0", "1")), (["007", " b", "e\u0301"], ("007", "b", "é"))]
)
def test_labels_may_be_a_list(labels, expected):
    assert soup_hub.predict(created(), np.eye(8), labels=labels, preprocessing="base").label_names == expected


@pytest.mark.parametrize(
    ("labels", "message"), [(["a", "a", "b"], "repeats 'a'"), ([], "empty"), (["a"], "3 outputs.*labels.*1")]
)
def test_a_bad_list_of_labels_is_named(labels, message):
    with pytest.raises(SoupError, match=message):
        soup_hub.predict(created(), np.eye(8), labels=labels)
