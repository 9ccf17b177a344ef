"""What a user would run instead of soup_hub. Each takes a timm name and samples in memory, and returns a model."""

import copy
from typing import NamedTuple

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from timm.utils import ModelEmaV3
from torch.nn.functional import cross_entropy
from torchvision import transforms

from soup_hub.scoring.passes import has_bfloat16
from soup_hub.training.loop import unfuse_attention

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BATCH, BFLOAT16 = 32, has_bfloat16(DEVICE)
AUGMENTATION = {"scale": (0.5, 1.0), "hflip": 0.5, "vflip": 0.5, "auto_augment": "rand-m3-n1-mstd0.5-inc1"}


class Samples(NamedTuple):
    images: list  # PIL's, with a short side of the input's size
    labels: np.ndarray


class Task(NamedTuple):
    model: str
    size: int
    train: Samples
    validation: Samples

    def pretrained(self, outputs=None):
        size = {"img_size": self.size} if self.model.startswith("vit") else {}
        outputs = outputs or self.train.labels.max() + 1
        model = timm.create_model(self.model, pretrained=True, num_classes=outputs, **size)
        if DEVICE.type == "cpu":
            unfuse_attention(model, self.size)  # as soup_hub does, so that times compare the recipes
        return model.to(DEVICE, memory_format=torch.channels_last)

    def transform(self, **training):
        known = timm.get_pretrained_cfg(self.model)
        pixels = {"mean": known.mean, "std": known.std, "interpolation": "bicubic", "crop_pct": 1.0}
        return timm.data.create_transform(self.size, is_training=bool(training), **pixels, **training)

    def tensors(self, samples):
        return torch.stack(list(map(self.transform(), samples.images)))


@torch.no_grad()
def outputs(forward, inputs, *, bfloat16=BFLOAT16):
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bfloat16):
        batches = (batch.to(DEVICE, memory_format=torch.channels_last) for batch in inputs.split(BATCH))
        return torch.cat([forward(batch).float() for batch in batches]).cpu().numpy()


def probe(task):
    """Class-weighted logistic regression on standardised features, with its penalty chosen on validation."""
    model, labels = task.pretrained().eval(), task.validation.labels
    train, validation = (
        outputs(lambda batch: model.forward_head(model.forward_features(batch), pre_logits=True), task.tensors(each))
        for each in (task.train, task.validation)
    )
    scaler, weights = StandardScaler().fit(train), compute_sample_weight("balanced", labels)
    fits = [
        LogisticRegression(C=inverse, class_weight="balanced", max_iter=500).fit(
            scaler.transform(train), task.train.labels
        )
        for inverse in (0.001, 0.003, 0.01, 0.03, 0.1, 1.0)
    ]
    scaled = scaler.transform(validation)
    best = min(
        fits, key=lambda fit: log_loss(labels, fit.predict_proba(scaled), sample_weight=weights, labels=fit.classes_)
    )
    weight, head = best.coef_ / scaler.scale_, model.get_classifier()
    with torch.no_grad():
        head.weight.zero_()[-len(weight) :] = torch.tensor(weight)  # two classes have one row
        head.bias.zero_()[-len(weight) :] = torch.tensor(best.intercept_ - weight @ scaler.mean_)
    return model


def adjusted(offsets):
    """The logit-adjusted loss."""
    return lambda logits, labels: cross_entropy(logits + offsets, labels)


def take_step(model, optimizer, inputs, labels, loss=cross_entropy):
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=BFLOAT16):
        logits = model.train()(inputs.to(DEVICE, memory_format=torch.channels_last))
    loss(logits.float(), labels).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()


def steps(task, model, transform, epochs, warmup, loss=cross_entropy, **adamw):
    """AdamW under a cosine, with gradients clipped at 1. Yields the steps taken, and the total."""
    labels, per_epoch = torch.tensor(task.train.labels, device=DEVICE), len(task.train.images) // BATCH
    total = epochs * per_epoch
    optimizer = create_optimizer_v2(model, "adamw", fused=True, **adamw)
    schedule = CosineLRScheduler(optimizer, total, warmup_t=round(warmup * total), t_in_epochs=False)
    for step in range(total):
        if step % per_epoch == 0:
            order = torch.randperm(len(labels)).split(BATCH)
        rows = order[step % per_epoch]
        inputs = torch.stack([transform(task.train.images[row]) for row in rows])
        schedule.step_update(step + 1)
        take_step(model, optimizer, inputs, labels[rows], loss)
        yield step + 1, total


def cosine_and_ema(task, *, rate, epochs, layer_decay=None):
    """With flips, crops, light RandAugment and the logit-adjusted loss, as a careful user would set it up."""
    model = task.pretrained()
    average = ModelEmaV3(model, use_warmup=True)
    transform = task.transform(**AUGMENTATION)
    offsets = torch.tensor(np.bincount(task.train.labels), device=DEVICE).log()
    settings = {"lr": rate, "weight_decay": 0.01, "layer_decay": layer_decay}
    for step, _ in steps(task, model, transform, epochs, 1 / epochs, adjusted(offsets), **settings):
        average.update(model, step)
    return average.module


def autogluon(task):
    """The settings of AutoGluon's default config, in timm's parts: its best three checkpoints make a greedy soup."""
    model, validation, epochs, best = task.pretrained(), task.tensors(task.validation), 20, []
    *framing, to_tensor, normalise = task.transform().transforms
    transform = transforms.Compose([*framing, transforms.TrivialAugmentWide(), to_tensor, normalise])

    def score():
        return balanced_accuracy_score(task.validation.labels, outputs(model.eval(), validation).argmax(1))

    def load_mean(states):
        model.load_state_dict({key: sum(state[key] for state in states) / len(states) for key in states[0]})

    for step, total in steps(task, model, transform, epochs, 0.1, lr=1e-4, weight_decay=0.001, layer_decay=0.9):
        if step * 2 * epochs // total > (step - 1) * 2 * epochs // total:  # each half epoch
            best = sorted([*best, (score(), copy.deepcopy(model.state_dict()))], key=lambda each: -each[0])[:3]
    highest, soup = best[0][0], [best[0][1]]
    for _, state in best[1:]:
        load_mean([*soup, state])
        if (reached := score()) >= highest:
            highest, soup = reached, [*soup, state]
    load_mean(soup)
    return model
