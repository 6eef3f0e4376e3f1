#!/usr/bin/env python3
"""Makes cases from published models: each a folder with the model and a reference from its own framework.

NAME_ir is the case NAME as OpenVINO converts it. Cases that exist are kept, so each may be made from
whichever Python environment has its framework.
"""

import argparse
import tempfile
from pathlib import Path

from recipes import keras_cnn, packaged, transformer, vision
from recipes.recording import convert_to_ir

RECIPES = vision.RECIPES | transformer.RECIPES | packaged.RECIPES | keras_cnn.RECIPES
IR_SUFFIX = "_ir"


def make(name: str, zoo: Path) -> Path:
    case = zoo / name
    if case.exists():
        return case
    # An interrupted run must not leave half a case behind.
    with tempfile.TemporaryDirectory(dir=zoo, prefix=".") as scratch:
        draft = Path(scratch) / name
        draft.mkdir()
        if name in RECIPES:
            RECIPES[name](draft)
        else:
            convert_to_ir(make(name.removesuffix(IR_SUFFIX), zoo), draft)
        draft.rename(case)
    print(case, flush=True)
    return case


def main() -> None:
    names = [*RECIPES, *(name + IR_SUFFIX for name in RECIPES if not name.endswith("_frozen"))]
    parser = argparse.ArgumentParser(description=__doc__, epilog="names: " + " ".join(names))
    parser.add_argument("names", nargs="+", choices=[*names, "all"], metavar="NAME", help="a case to make, or 'all'")
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "real", help="default: %(default)s")
    arguments = parser.parse_args()
    arguments.into.mkdir(parents=True, exist_ok=True)
    for name in names if "all" in arguments.names else arguments.names:
        make(name, arguments.into)


if __name__ == "__main__":
    main()
