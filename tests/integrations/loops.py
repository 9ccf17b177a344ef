"""A user's own code. As a script, it trains in the two processes of torchrun, with each of three libraries."""

import sys
from pathlib import Path

import lightning
import timm
import torch
import transformers
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import transforms

import soup_hub
from soup_hub.integrations import lightning as for_lightning
from soup_hub.integrations import transformers as for_transformers

NAMES = ["ant", "bee", "cat"]
NORMALISE = [transforms.ToTensor(), transforms.Normalize([0.3, 0.4, 0.5], [0.3, 0.2, 0.4])]
TRANSFORM = transforms.Compose([transforms.Resize(36), transforms.CenterCrop(32), *NORMALISE])


def new_model(**arguments):
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=3, **arguments)


def one_epoch(model, optimizer, loader, scheduler=None):
    for images, labels in loader:
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        if scheduler:
            scheduler.step()


def plain_loop(output, data, epochs=3, **keywords):
    model, sampler, train = new_model(), None, data.train.with_transform(TRANSFORM)
    if torch.distributed.is_initialized():
        model, sampler = torch.nn.parallel.DistributedDataParallel(model), DistributedSampler(train)
    loader, optimizer = (
        DataLoader(train, 16, sampler is None, sampler, drop_last=True),
        torch.optim.AdamW(model.parameters(), 3e-3),
    )
    scheduler = soup_hub.CyclicalLR(optimizer, len(loader))
    recorder = output and soup_hub.Recorder(
        output, model, **{"train": data.train, "validation": data.validation, "transform": TRANSFORM} | keywords
    )
    for _ in range(epochs):
        one_epoch(model, optimizer, loader, scheduler)
        if recorder:
            recorder.snapshot()
    return model


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = new_model()

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 3e-3)


def with_lightning(output, data, epochs=3, **settings):
    callback = for_lightning.SoupCallback(output, train=data.train, validation=data.validation, transform=TRANSFORM)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(max_epochs=epochs, accelerator="cpu", callbacks=[callback], **quiet, **settings)
    trainer.fit(module := Module(), DataLoader(data.train.with_transform(TRANSFORM), 16, True, drop_last=True))
    return module.net


def with_transformers(output, data, epochs=3, **settings):
    torch.manual_seed(0)
    model = transformers.TimmWrapperForImageClassification(
        transformers.TimmWrapperConfig(architecture="test_resnet", num_labels=3)
    )
    callback = for_transformers.SoupCallback(output, train=data.train, validation=data.validation, transform=TRANSFORM)
    arguments = transformers.TrainingArguments(
        f"{output}-trainer",
        num_train_epochs=epochs,
        learning_rate=3e-3,
        per_device_train_batch_size=16,
        use_cpu=True,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        dataloader_drop_last=True,
        **settings,
    )

    def collate(items):
        return dict(zip(("pixel_values", "labels"), torch.utils.data.default_collate(items), strict=True))

    transformers.Trainer(model, arguments, collate, data.train.with_transform(TRANSFORM), callbacks=[callback]).train()
    return model.timm_model


LOOPS = {"plain": plain_loop, "lightning": with_lightning, "transformers": with_transformers}

if __name__ == "__main__":
    folder, data = Path(sys.argv[1]), soup_hub.split(sys.argv[2])
    torch.distributed.init_process_group("gloo")
    models = {"plain": plain_loop(folder / "plain", data).module}
    models["lightning"] = with_lightning(folder / "lightning", data, devices=2, strategy="ddp")
    models["transformers"] = with_transformers(folder / "transformers", data, ddp_backend="gloo")
    for name, model in models.items():
        torch.save(dict(model.named_parameters()), folder / f"{name}-{torch.distributed.get_rank()}.pt")
