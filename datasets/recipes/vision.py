"""Image models from timm."""

from functools import partial
from pathlib import Path
from typing import Any

from .recording import SAMPLES, Recipe, export_torch, noise

UNTRAINED = (
    "convnext_atto", "densenet121", "ghostnet_100", "inception_v3", "mobilenetv3_large_100", "mobilevit_xs",
    "regnety_008", "resnext26ts", "swin_tiny_patch4_window7_224",
)  # fmt: skip


def export_classifier(model: Any, folder: Path) -> None:
    feeds = [{"image": noise(1, 3, 224, 224, seed=seed)} for seed in range(SAMPLES)]
    batch = {0: "batch"}
    export_torch(model, folder, feeds, ["logits"], {"image": batch, "logits": batch})


def timm_classifier(name: str, folder: Path) -> None:
    import timm

    export_classifier(timm.create_model(name, pretrained=True), folder)


def untrained_classifier(name: str, folder: Path) -> None:
    """An architecture to time. No norm keeps a scale of zero, and each has seen one batch."""
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    export_classifier(model, folder)


RECIPES: dict[str, Recipe] = {
    "resnet18": partial(timm_classifier, "resnet18.a1_in1k"),
    "resnet50": partial(timm_classifier, "resnet50.a1_in1k"),
    "mobilenetv2": partial(timm_classifier, "mobilenetv2_100.ra_in1k"),
    "efficientnet_b0": partial(timm_classifier, "efficientnet_b0.ra_in1k"),
} | {name: partial(untrained_classifier, name) for name in UNTRAINED}
