"""What is assumed about GPUs and models where no trace or table says. The manual lists it all."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from trainbed.workloads.models.gpus import GPUS, SAME_GPU, Gpu, find_gpu, stated_memory

USUAL_GPU = "V100"
OVERLAP = 2.0
FIXED_SHARE = 0.15  # of a pass at the usual sub-batch: the part that does not shrink with it
ALLREDUCE_RATE = 5e9  # bytes a second
ALLREDUCE_ROUND_S = 1e-3  # for each doubling of the GPUs
RUNTIME_BYTES = 1e9
UNKNOWN_GPU_BYTES = 16 * 2**30

GPU_TYPES = {name: gpu for name, gpu in GPUS.items() if name not in SAME_GPU}


@lru_cache(maxsize=4096)
def gpu_name(spelling: str) -> str:
    """One name for each GPU type, so V100 for V100-16. An unknown type keeps its own, in capitals."""
    known = find_gpu(spelling)
    if known:
        return SAME_GPU.get(known, known)
    return re.sub(r"^(NVIDIA|TESLA|[-_\s])+", "", spelling.strip().upper())


@lru_cache(maxsize=4096)
def gpu_type(gpu: str) -> Gpu:
    """An unknown type's speed is a mere unit: `unknown_gpus` refuses whatever would rest on it."""
    return GPU_TYPES.get(gpu) or Gpu(0, stated_memory(gpu) or UNKNOWN_GPU_BYTES)


class ModelFacts(NamedTuple):
    parameters: float
    sub_batch: int  # the usual samples a GPU
    samples_per_s: float  # on one V100, at that sub-batch
    sample_bytes: float  # GPU memory for each sample of a pass
    data_bytes: float


UNKNOWN_MODEL = ModelFacts(50e6, 32, 160, 125e6, 20e9)
MODELS = {
    "alexnet": ModelFacts(61e6, 128, 2500, 10e6, 150e9),
    "googlenet": ModelFacts(7e6, 64, 700, 50e6, 150e9),
    "inception3": ModelFacts(24e6, 32, 160, 100e6, 150e9),
    "inception4": ModelFacts(43e6, 32, 90, 180e6, 150e9),
    "mobilenet2": ModelFacts(3.5e6, 64, 700, 80e6, 150e9),
    "resnet18": ModelFacts(11e6, 64, 1500, 6e6, 0.2e9),
    "resnet50": ModelFacts(26e6, 32, 250, 85e6, 150e9),
    "resnet101": ModelFacts(45e6, 32, 160, 130e6, 150e9),
    "resnet152": ModelFacts(60e6, 32, 110, 180e6, 150e9),
    "vgg11": ModelFacts(133e6, 32, 300, 60e6, 150e9),
    "vgg16": ModelFacts(138e6, 32, 160, 100e6, 150e9),
    "vgg19": ModelFacts(144e6, 32, 140, 110e6, 150e9),
    "bert": ModelFacts(110e6, 32, 160, 110e6, 1e9),
    "gpt2": ModelFacts(124e6, 64, 400, 70e6, 1e9),
    "deepspeech2": ModelFacts(50e6, 32, 70, 180e6, 10e9),
    # Pollux's applications. Its BERT reads far longer sequences than ElasticFlow's.
    "bertsquad": ModelFacts(110e6, 12, 32, 1100e6, 0.1e9),
    "cifar10": ModelFacts(11e6, 256, 3400, 6e6, 0.2e9),
    "imagenet": ModelFacts(26e6, 200, 540, 78e6, 150e9),
    "ncf": ModelFacts(2e6, 32768, 3.8e6, 1e4, 0.1e9),
    "yolov3": ModelFacts(62e6, 16, 70, 900e6, 3e9),
    # Gavel's job types.
    "a3c": ModelFacts(3e6, 1, 7, 500e6, 0),
    "cyclegan": ModelFacts(28e6, 1, 4.5, 3000e6, 0.3e9),
    "lm": ModelFacts(14e6, 20, 1300, 20e6, 0.1e9),
    "recommendation": ModelFacts(20e6, 2048, 15000, 0.5e6, 0.5e9),
    "transformer": ModelFacts(50e6, 64, 550, 25e6, 0.1e9),
}

# Samples in a whole job, for traces that give neither a duration nor iterations.
JOB_SAMPLES = {"bertsquad": 1.8e5, "cifar10": 7e6, "deepspeech2": 8e5, "imagenet": 1.4e8, "ncf": 5e7, "yolov3": 9e5}
JOB_ITERATIONS = 10_000  # of any other model


@lru_cache(maxsize=4096)
def model_key(spelling: str) -> str:
    """The same for ResNet-50 and resnet50, and for inception_v3 and inception3."""
    plain = re.sub(r"[^\w.]|_|\.(?!\d)", "", unicodedata.normalize("NFKC", spelling).lower())
    return re.sub(r"^(inception|mobilenet)v(?=\d)", r"\1", plain)
