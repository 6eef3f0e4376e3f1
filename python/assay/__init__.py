"""Did converting or optimizing this neural network change its numbers, and if so, where?"""

# First, so that in a conda environment its newer C++ library is the one loaded, which PyTorch there needs.
import numpy  # noqa: F401

from assay._core import Error, producer, set_threads
from assay.arguments import Model, Options, Sample, load
from assay.commands import assert_equivalent, check, convert, diff
from assay.recording import record
from assay.results import Conversion, Culprit, ModelResult, Report, TensorResult

__version__ = producer.split()[-1]
__all__ = [
    "Conversion",
    "Culprit",
    "Error",
    "Model",
    "ModelResult",
    "Options",
    "Report",
    "Sample",
    "TensorResult",
    "assert_equivalent",
    "check",
    "convert",
    "diff",
    "load",
    "record",
    "set_threads",
]
