"""A small encoder, and adapters to it as peft alone makes and reads them."""

import peft
import timm
import torch
from timm.models._hub import save_for_hf

from tests.digits import quick_train

NAMES = ("ant", "bee", "cat")
VIT = {"img_size": 32, "patch_size": 8, "depth": 3}
INPUT = {"image_size": 32, "mean": 0.5, "std": 0.5, "labels": NAMES}
BATCH = torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def write_base(folder, architecture="test_vit", arguments=VIT, seed=0):
    torch.manual_seed(seed)
    model = timm.create_model(architecture, num_classes=0, **arguments)
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.pretrained_cfg["input_size"] = (3, 32, 32)
    save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return folder


def lora_train(data, output, base, **options):
    return quick_train(data, output, base, **{"lora": 2, "warmup_epochs": 1, "lr": 1e-2} | options)


def plain(base):
    return timm.create_model(f"local-dir:{base}", pretrained=True, num_classes=len(NAMES))


def by_peft(base, adapter):
    return peft.PeftModel.from_pretrained(plain(base), adapter).merge_and_unload().eval()


def foreign(base, seed, **settings):
    """All have about the same head, so that they share a basin."""
    torch.manual_seed(0)
    settings = {"r": 2, "lora_alpha": 6, "target_modules": ["qkv", "fc1"], "modules_to_save": ["head"]} | settings
    model = peft.get_peft_model(plain(base), peft.LoraConfig(**settings))
    torch.manual_seed(seed)
    for name, parameter in model.named_parameters():
        parameter.data += parameter.requires_grad * (0.1 if "lora" in name else 0.01) * torch.randn_like(parameter)
    return model.eval()


def assert_mean(soup, models, tolerance=1e-6):
    for key, tensor in soup.state_dict().items():
        mean = torch.stack([model.state_dict()[key] for model in models]).mean(dim=0)
        torch.testing.assert_close(tensor, mean, atol=tolerance, rtol=1e-5, msg=key)
