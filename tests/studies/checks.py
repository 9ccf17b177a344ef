"""Reading reports, and scoring models without the code under test."""

import csv
import hashlib
import re

import timm
import torch
from PIL import Image


def rows(file, **wanted):
    with file.open(newline="", encoding="utf-8") as table:
        return [row for row in csv.DictReader(table) if wanted.items() <= row.items()]


def report(folder):
    """The text, once every figure and table is known to be linked, and every link to lead to one."""
    text = (folder / "report.md").read_text(encoding="utf-8")
    files = {file.name for file in folder.iterdir() if file.suffix in (".png", ".csv")}
    assert set(re.findall(r"(?<!\\)\]\((.+?)\)", text)) == files
    return text


def images_by_hash(folder):
    return {f"0x{hashlib.sha256(file.read_bytes()).hexdigest()[:16]}": file for file in folder.rglob("*.png")}


def load(folder):
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


@torch.no_grad()
def plain_probabilities(folders, files):
    """Of the mean of these models' weights, in plain timm."""
    model, states = load(folders[0]), [load(folder).state_dict() for folder in folders]
    model.load_state_dict({key: sum(state[key].double() for state in states) / len(states) for key in states[0]})
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return (
        model(torch.stack([transform(Image.open(file).convert("RGB")) for file in files])).double().softmax(1).numpy()
    )
