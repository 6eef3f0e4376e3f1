"""Text, image and speech models from the transformers library, and their published ONNX files."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .recording import LARGE_MODEL_SAMPLES, SAMPLES, Recipe, Tensors, copy_onnx, export_torch, noise, token_ids

BATCH = {0: "batch"}
SEQUENCE = {0: "batch", 1: "sequence"}


def _load(kind: str, name: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(name, attn_implementation="eager")


def _calling(model: Any, call: Callable[..., Any]) -> Any:
    """A module that owns `model`'s weights and takes plain tensors, as tracing needs."""
    import torch

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Any) -> Any:
            return call(*tensors)

    return Wrapper()


def _sentences(lengths: Sequence[int]) -> list[Tensors]:
    """Every second sentence ends in padding, so that the mask matters."""
    feeds = []
    for seed, length in enumerate(lengths):
        ids = token_ids(length, seed)
        mask = np.ones_like(ids)
        mask[:, length - (seed % 2) * (length // 4) :] = 0
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    return feeds


def minilm(file: str, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    copy_onnx(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), folder, _sentences([128, 128, 64, 64, 32, 17, 7, 128]))


def bert_base(folder: Path) -> None:
    model = _load("BertModel", "google-bert/bert-base-uncased")
    module = _calling(model, lambda ids, mask, types: model(ids, attention_mask=mask, token_type_ids=types).to_tuple())
    feeds = _sentences([128] * SAMPLES)
    export_torch(module, folder, feeds, ["last_hidden_state", "pooler_output"], dict.fromkeys(feeds[0], SEQUENCE))


def _images(height: int, width: int) -> list[Tensors]:
    return [{"pixel_values": noise(1, 3, height, width, seed=seed)} for seed in range(LARGE_MODEL_SAMPLES)]


def vit(folder: Path) -> None:
    model = _load("ViTForImageClassification", "google/vit-base-patch16-224")
    export_torch(
        _calling(model, lambda pixels: model(pixels).logits),
        folder,
        _images(224, 224),
        ["logits"],
        {"pixel_values": BATCH},
    )


def detr(folder: Path) -> None:
    model = _load("DetrForObjectDetection", "facebook/detr-resnet-50")
    module = _calling(model, lambda pixels: model(pixels)[:2])
    export_torch(module, folder, _images(256, 320), ["logits", "pred_boxes"], {"pixel_values": BATCH})


def distilgpt2(folder: Path) -> None:
    """One decoding step: the keys and values of earlier tokens go in, and come out longer."""
    from transformers import DynamicCache

    model = _load("GPT2LMHeadModel", "distilbert/distilgpt2")
    slots = [f"{layer}.{part}" for layer in range(model.config.n_layer) for part in ("key", "value")]

    def step(ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def feed(seen: int, fresh: int) -> Tensors:
        return {
            "input_ids": token_ids(fresh, seen),
            "attention_mask": np.ones((1, seen + fresh), np.int64),
            "position_ids": np.arange(seen, seen + fresh)[None],
        } | {f"past.{slot}": noise(1, 12, seen, 64, seed=seed) for seed, slot in enumerate(slots)}

    free_axes = {"input_ids": SEQUENCE, "attention_mask": {0: "batch", 1: "total"}, "position_ids": SEQUENCE}
    free_axes |= {f"past.{slot}": {0: "batch", 2: "past"} for slot in slots}
    outputs = ["logits", *(f"present.{slot}" for slot in slots)]
    export_torch(_calling(model, step), folder, [feed(5, 3), feed(9, 1)], outputs, free_axes)


def t5(folder: Path) -> None:
    model = _load("T5ForConditionalGeneration", "google-t5/t5-small")
    module = _calling(model, lambda ids, target: model(ids, decoder_input_ids=target, use_cache=False).logits)
    feeds = [
        {"input_ids": token_ids(source, 0), "decoder_input_ids": token_ids(target, 1)}
        for source, target in ((12, 5), (20, 3))
    ]
    export_torch(
        module, folder, feeds, ["logits"], {"input_ids": SEQUENCE, "decoder_input_ids": {0: "batch", 1: "target"}}
    )


def whisper_encoder(folder: Path) -> None:
    encoder = _load("WhisperModel", "openai/whisper-tiny").encoder
    feeds = [{"input_features": noise(1, 80, 3000, seed=seed)} for seed in range(LARGE_MODEL_SAMPLES)]
    module = _calling(encoder, lambda features: encoder(features).last_hidden_state)
    export_torch(module, folder, feeds, ["last_hidden_state"], {"input_features": BATCH})


def whisper_decoder(folder: Path) -> None:
    model = _load("WhisperForConditionalGeneration", "openai/whisper-tiny")

    def decode(ids: Any, audio: Any) -> Any:
        mask = ids.new_ones(ids.shape)  # Without one, the library calls an op that the exporter lacks.
        return model(
            decoder_input_ids=ids, decoder_attention_mask=mask, encoder_outputs=(audio,), use_cache=False
        ).logits

    module = _calling(model, decode)
    feeds = [
        {"input_ids": token_ids(length, length), "encoder_hidden_states": noise(1, 1500, 384, seed=length)}
        for length in (4, 7)
    ]
    export_torch(module, folder, feeds, ["logits"], {"input_ids": SEQUENCE, "encoder_hidden_states": BATCH})


def wav2vec2(folder: Path) -> None:
    model = _load("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h")
    feeds = [{"input_values": noise(1, length, seed=length)} for length in (16000, 9000)]
    export_torch(
        _calling(model, lambda audio: model(audio).logits), folder, feeds, ["logits"], {"input_values": SEQUENCE}
    )


RECIPES: dict[str, Recipe] = {
    "minilm": partial(minilm, "onnx/model.onnx"),
    "minilm_int8": partial(minilm, "onnx/model_quantized.onnx"),
    "bert_base": bert_base,
    "vit": vit,
    "detr": detr,
    "distilgpt2": distilgpt2,
    "t5": t5,
    "whisper_encoder": whisper_encoder,
    "whisper_decoder": whisper_decoder,
    "wav2vec2": wav2vec2,
}
