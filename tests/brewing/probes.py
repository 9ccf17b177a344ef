"""Runs whose probe is of a known quality."""

import json
import shutil

import safetensors.numpy

from tests.support import files


def with_probe(run, model, folder, *, balanced=True):
    """A copy of `run` that holds the weights of `model` as its probe, without stored logits."""
    shutil.copytree(run, folder, ignore=shutil.ignore_patterns("probe"))
    shutil.copytree(model, folder / "probe")
    logits = safetensors.numpy.load_file(run / "logits.safetensors")
    safetensors.numpy.save_file({k: v for k, v in logits.items() if k != "probe"}, folder / "logits.safetensors")
    record = json.loads((folder / "run.json").read_text())
    others = [each for each in record["snapshots"] if each["name"] != "probe"]
    probe = others[0] | {"name": "probe", "cycle": 0, "leg": "", "digest": files.digest(model / files.WEIGHTS)}
    record["snapshots"], record["settings"]["balanced"] = [probe, *others], balanced
    (folder / "run.json").write_text(json.dumps(record))
    return folder


def ruin(run, names):
    """Make these snapshots blind to the first two classes, as their run's record then says they were."""
    with files.editing(run / "run.json") as record:
        for snapshot in record["snapshots"]:
            if snapshot["name"] in names:
                with files.editing(run / snapshot["name"] / files.WEIGHTS) as state:
                    state["fc.bias"][:2] -= 50
                snapshot["digest"] = files.digest(run / snapshot["name"] / files.WEIGHTS)
    (run / "logits.safetensors").unlink()
    return run
