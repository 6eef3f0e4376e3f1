#!/usr/bin/env python3
"""Makes the demo zoo: three sound cases and one faulty conversion, with references from ONNX Runtime."""

import shutil
from pathlib import Path

import onnx
from recipes import synthetic as net
from recipes.recording import noise, record_onnx
from recipes.synthetic import Block

DEMO = Path(__file__).parent / "demo"
SAMPLES = 3


def transformer(gelu: str = "") -> list[Block]:
    attend = [Block(net.LAYER_NORM), Block(net.ATTENTION, is_residual=True)]
    return [*attend, Block(net.LAYER_NORM), Block(net.DENSE), Block(net.GELU, gelu), Block(net.DENSE)]


def make_case(name: str, shape: tuple[int, ...], blocks: list[Block]) -> Path:
    folder = DEMO / name
    folder.mkdir(parents=True)
    onnx.save(net.network(shape, blocks)[0], folder / "model.onnx")
    record_onnx(folder, ({"x": noise(*shape, seed=seed)} for seed in range(SAMPLES)))
    return folder


def main() -> None:
    shutil.rmtree(DEMO, ignore_errors=True)
    convolve = [Block(net.CONV_NORM), Block(net.LEAKY), Block(net.CONV_NORM, is_residual=True)]
    make_case("sound/cnn", net.IMAGE, [*convolve, Block(net.SWISH), Block(net.AVERAGE)])
    make_case("sound/transformer", net.SEQUENCE, transformer())
    make_case("sound/loop", net.SEQUENCE, [Block(net.DENSE), Block(net.RECURRENCE)])

    # The reference is the source's. The conversion renames every node, and approximates the GELU.
    faulty = make_case("faulty/transformer_gelu", net.SEQUENCE, transformer())
    (faulty / "model.onnx").rename(faulty / "source.onnx")
    onnx.save(net.network(net.SEQUENCE, transformer("tanh approximation"), named=False)[0], faulty / "model.onnx")


if __name__ == "__main__":
    main()
