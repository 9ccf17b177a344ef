import json
from functools import partial

import pytest
import timm
import torch

from soup_hub.errors import SoupError
from soup_hub.models.building import build, head_keys, new_head, permute_head, shapes
from soup_hub.store.config import dump_config, parse_config
from soup_hub.store.files import parse_record
from soup_hub.store.runs import RunRecord
from soup_hub.store.soups import SoupRecord


def config_of(architecture="test_resnet", **root):
    document = {"architecture": architecture, "num_classes": 3, "label_names": ["a", "b", "c"], "pretrained_cfg": {}}
    return parse_config(json.dumps(document | root).encode())


def test_missing_preprocessing_is_what_timm_would_use(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "test_resnet", "num_classes": 3, "pretrained_cfg": {}}')
    expected = timm.data.resolve_model_data_config(timm.create_model(f"local-dir:{tmp_path}"))
    assert config_of().preprocessing.model_dump(include=set(expected)) == expected


def test_a_config_survives_writing_and_builds_what_timm_builds(tmp_path):
    config = config_of("test_vit", pretrained_cfg={"input_size": [1, 48, 48], "mean": [0.4], "std": [0.2]})
    (tmp_path / "config.json").write_bytes(dump_config(config))
    assert parse_config(dump_config(config)) == config
    theirs = timm.create_model(f"local-dir:{tmp_path}").state_dict()
    assert shapes(config) == {key: tuple(tensor.shape) for key, tensor in theirs.items()}


@pytest.mark.parametrize(
    ("root", "message"),
    [
        ({"architecture": "local-dir:elsewhere"}, "not an architecture"),
        ({"model_args": {"checkpoint_path": "weights.pth"}}, "may not hold checkpoint_path"),
        ({"label_names": ["a", "a", "b"]}, "distinct label names"),
        ({"pretrained_cfg": []}, "malformed"),
        ({"model_args": {"device": "cpu"}}, "may not hold device"),
        ({"pretrained_cfg": {"input_size": [3, 30000, 30000]}}, "limit of 4096 pixels"),
        ({"pretrained_cfg": {"input_size": [3, 4000, 4000], "crop_pct": 0.1}}, "limit of 4096 pixels"),
        ({"soup_hub": {"input_size": [1, 1000, 1000, 1000]}}, "134,217,728 values"),
        ({"num_classes": 10**9, "label_names": None}, "less than or equal to 100000"),
        ({"model_args": {"layers": [1, 200_000, 1, 1]}}, "none above 100,000"),
        ({"model_args": {"layers": [1] * 2000}}, "limit of 1,000 values"),
        ({"soup_hub": {"format_version": 4}}, "format_version 4"),
        ({"soup_hub": {"voxel_size": [1, 1, 1]}}, "needs the input size of a volume"),
    ],
)
def test_a_bad_config_is_named(root, message):
    with pytest.raises(SoupError, match=message):
        config_of(**root)


@pytest.mark.parametrize("nested", [b"[" * 100_000, b'{"a":' * 300 + b"1" + b"}" * 300], ids=["open", "closed"])
@pytest.mark.parametrize("parse", [parse_config, partial(parse_record, RunRecord), partial(parse_record, SoupRecord)])
def test_deeply_nested_json_is_malformed(parse, nested):
    with pytest.raises(SoupError, match="malformed: recursion limit"):
        parse(b'{"architecture": "test_resnet", "model_args": ' + nested + b"}")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_notepad_saves_it(encoding):
    assert parse_config(dump_config(config_of()).decode().encode(encoding)) == config_of()


@pytest.mark.parametrize(
    ("root", "names"),
    [
        ({"label_names": None, "id2label": {"2": "z", "0": "x", "1": "y"}}, ("x", "y", "z")),
        ({"label_names": list("pqrst"), "id2label": {"0": "x", "1": "y", "2": "z"}}, ("x", "y", "z")),
        ({"label_names": ["LABEL_0", "LABEL_1", "LABEL_2"]}, None),
    ],
)
def test_the_labels_of_transformers_wrapper(root, names):
    assert config_of(model_type="timm_wrapper", model_args=None, **root).label_names == names


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("deit_tiny_distilled_patch16_224", {"depth": 1}),
        ("volo_d1_224", {"stem_hidden_dim": 8}),
    ],
)
def test_both_heads_are_permuted_and_made_anew(architecture, arguments):
    config = config_of(architecture, model_args=arguments, pretrained_cfg={"input_size": [3, 32, 32]})
    assert len(head_keys(config)) == len(new_head(config)) == 4
    model, inputs = build(config).eval(), torch.randn(2, 3, 32, 32)
    before = model(inputs)
    model.load_state_dict(permute_head(model.state_dict(), config, ["c", "a", "b"]))
    torch.testing.assert_close(model(inputs), before[:, [2, 0, 1]])
