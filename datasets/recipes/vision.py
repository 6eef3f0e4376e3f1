"""Image models from timm."""

from functools import partial
from pathlib import Path

from .recording import SAMPLES, Recipe, export_torch, noise


def timm_classifier(name: str, folder: Path) -> None:
    import timm

    feeds = [{"image": noise(1, 3, 224, 224, seed=seed)} for seed in range(SAMPLES)]
    batch = {0: "batch"}
    export_torch(timm.create_model(name, pretrained=True), folder, feeds, ["logits"], {"image": batch, "logits": batch})


RECIPES: dict[str, Recipe] = {
    "resnet18": partial(timm_classifier, "resnet18.a1_in1k"),
    "resnet50": partial(timm_classifier, "resnet50.a1_in1k"),
    "mobilenetv2": partial(timm_classifier, "mobilenetv2_100.ra_in1k"),
    "efficientnet_b0": partial(timm_classifier, "efficientnet_b0.ra_in1k"),
}
