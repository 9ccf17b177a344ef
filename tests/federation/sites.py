"""Three small sites with other classes each, and ways to take them through a federation."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import safetensors.torch

import soup_hub
from soup_hub.federation.messages import digest_of
from tests.digits import write_digits

LABELS = ["naevus", "a|b", "cyst", "polyp"]  # not sorted, and one is Markdown
SITES = ("graz", "Brisbane Royal", "vienna")
FIRST = min(SITES)
TRAIN = {"image_size": 32, "pretrained": False, "lr": 3e-3, "batch_size": 16, "cycle_epochs": 1}
TRAIN |= {"warp": 0, "dihedral": False, "stain_jitter": 0, "warmup_epochs": 2}


def write_sites(root):
    """graz lacks polyps, and vienna has one cyst."""
    for place, site in enumerate(SITES):
        folder = write_digits(root / site, samples=150, names=LABELS, patients=50, skip=150 * place)
        table = pd.read_csv(folder / "metadata.csv")
        dropped = {"graz": table.label == "polyp", "vienna": (table.label == "cyst") & table.label.duplicated()}
        gone = dropped.get(site, table.label == "")
        for name in table.file_name[gone]:
            (folder / name).unlink()
        table[~gone].to_csv(folder / "metadata.csv", index=False)
    return root


@dataclass
class Team:
    root: Path
    data: Path

    @property
    def plan(self):
        return self.root / "plan.yaml"

    def agree(self, file=None, **changes):
        sites = {site: f"exchange/{site}" for site in SITES}
        plan = {"model": "test_resnet", "labels": LABELS, "sites": sites, "rounds": 2, "train": TRAIN}
        (file or self.plan).write_text(json.dumps(plan | changes))
        return self

    def go(self, site, plan=None, dataset=None, **options):
        return soup_hub.federate(
            plan or self.plan, site, dataset or self.data / site, self.root / site, wait=False, **options
        )

    def arguments(self, site, *flags):
        return [
            "federate",
            self.plan,
            "--site",
            site,
            "--dataset",
            self.data / site,
            "--output",
            self.root / site,
            *flags,
        ]

    def until(self, step, sites=SITES):
        """Until one site has sent this step."""
        for site in sites * 20:
            self.go(site)
            if self.file(site, step).exists():
                return site
        raise AssertionError(f"no site sent {step}")

    def finish(self, sites=SITES):
        for _ in range(20):
            if all((results := [self.go(site) for site in sites])[at].finished for at in range(len(sites))):
                return results
        raise AssertionError(f"they still wait: {results}")

    def file(self, site, step, name="manifest.json"):
        return self.root / "exchange" / site / step / name

    def model(self, site):
        return tuple((self.root / site / "soup" / name).read_bytes() for name in ("model.safetensors", "config.json"))

    def forge(self, site, step, tensors=None, manifest=None):
        """Change a published message, and keep it consistent in itself."""
        document = json.loads(self.file(site, step).read_text())
        if tensors:
            file = self.file(site, step, "tensors.safetensors")
            file.write_bytes(content := safetensors.torch.save(tensors(safetensors.torch.load(file.read_bytes()))))
            document["tensors"] = {"size": len(content), "digest": digest_of(content)}
        self.file(site, step).write_text(json.dumps(manifest(document) if manifest else document))
