"""GPUs as their maker's data sheets give them: the SXM form where there is one, and dense arithmetic."""

import re
from typing import NamedTuple

_GIB = 2**30


class Gpu(NamedTuple):
    tflops: float  # 16-bit, on tensor cores
    memory: int
    fp32_tflops: float = 0
    memory_rate: float = 0  # bytes a second
    has_bf16: bool = True

    def is_fast_in(self, dtype: str) -> bool:
        return dtype == "fp16" or (dtype == "bf16" and self.has_bf16)

    def peak(self, dtype: str) -> float:
        return self.tflops if self.is_fast_in(dtype) else self.fp32_tflops


_V100 = Gpu(125, 32 * _GIB, 15.7, 900e9, has_bf16=False)
_A100 = Gpu(312, 80 * _GIB, 19.5, 2039e9)
GPUS = {
    "T4": Gpu(65, 16 * _GIB, 8.1, 320e9, has_bf16=False),
    "V100": _V100,
    "V100-16": _V100._replace(memory=16 * _GIB),
    "V100-32": _V100,
    "A10": Gpu(125, 24 * _GIB, 31.2, 600e9),
    "A100": _A100,
    "A100-40": _A100._replace(memory=40 * _GIB, memory_rate=1555e9),
    "A100-80": _A100,
    "H100": Gpu(989, 80 * _GIB, 67, 3350e9),
    "H200": Gpu(989, 141 * _GIB, 67, 4800e9),
}
USUAL_GPU = "A100"


def find_gpu(spelling: str) -> str | None:
    """Also as nvidia-smi names it: NVIDIA A100-SXM4-40GB."""
    words = re.split(r"[-_\s]+", re.sub(r"nvidia|tesla|sxm\d?|hbm\de?|(?<=\d)\s*gi?b?\b", "", spelling.lower()))
    wanted = "-".join(filter(None, words))
    spellings = {name: (name.lower(), f"{name.lower()}-{gpu.memory // _GIB}") for name, gpu in GPUS.items()}
    return next((name for form in (0, 1) for name in GPUS if spellings[name][form] == wanted), None)
