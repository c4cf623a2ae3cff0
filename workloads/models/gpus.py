"""GPUs as their maker's data sheets give them: the SXM form where there is one, and dense arithmetic.

A name without a size is the variant that came out first.
"""

import re
from typing import NamedTuple

_GIB = 2**30


class Gpu(NamedTuple):
    tflops: float  # 16-bit, on tensor cores where it has any
    memory: int
    fp32_tflops: float = 0
    memory_rate: float = 0  # bytes a second
    has_bf16: bool = True
    speed: float = 1  # assumed: in a trace's jobs, as a multiple of a V100's

    def is_fast_in(self, dtype: str) -> bool:
        return dtype == "fp16" or (dtype == "bf16" and self.has_bf16)

    def peak(self, dtype: str) -> float:
        return self.tflops if self.is_fast_in(dtype) else self.fp32_tflops


_V100 = Gpu(125, 16 * _GIB, 15.7, 900e9, has_bf16=False)
_A100 = Gpu(312, 40 * _GIB, 19.5, 1555e9, speed=2)
GPUS = {
    "K80": Gpu(4.4, 12 * _GIB, 4.4, 240e9, has_bf16=False, speed=0.2),  # one of a board's two
    "T4": Gpu(65, 16 * _GIB, 8.1, 320e9, has_bf16=False, speed=0.4),
    "L4": Gpu(121, 24 * _GIB, 30.3, 300e9, speed=0.7),
    "P100": Gpu(21.2, 16 * _GIB, 10.6, 732e9, has_bf16=False, speed=0.6),
    "V100": _V100,
    "V100-16": _V100,
    "V100-32": _V100._replace(memory=32 * _GIB),
    "A10": Gpu(125, 24 * _GIB, 31.2, 600e9, speed=1.1),
    "A40": Gpu(150, 48 * _GIB, 37.4, 696e9, speed=1.2),
    "L40S": Gpu(362, 48 * _GIB, 91.6, 864e9, speed=2),
    "A100": _A100,
    "A100-40": _A100,
    "A100-80": _A100._replace(memory=80 * _GIB, memory_rate=2039e9),
    "H100": Gpu(989, 80 * _GIB, 67, 3350e9, speed=4),
    "H200": Gpu(989, 141 * _GIB, 67, 4800e9, speed=4.5),
}
USUAL_GPU = "A100-80"


def find_gpu(spelling: str) -> str | None:
    """Also as nvidia-smi names it: NVIDIA A100-SXM4-40GB."""
    words = re.split(r"[-_\s]+", re.sub(r"nvidia|tesla|sxm\d?|hbm\de?|(?<=\d)\s*gi?b?\b", "", spelling.lower()))
    wanted = "-".join(filter(None, words))
    spellings = {name: (name.lower(), f"{name.lower()}-{gpu.memory // _GIB}") for name, gpu in GPUS.items()}
    return next((name for form in (0, 1) for name in GPUS if spellings[name][form] == wanted), None)
