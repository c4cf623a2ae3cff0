"""The `model`, `gpu` and `dtype` of a job."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Annotated, ClassVar, Self, cast

from pydantic import BeforeValidator, Field, field_validator, model_validator

from trainbed.core.errors import SettingError
from trainbed.experiment.sections.fields import AnySize, Portion, Section, Size, Time, forbid, key_error
from trainbed.schedulers.pipeline.layers import Device, Layer
from trainbed.schedulers.pipeline.sailor import MOST_MEASURED_LAYERS, read_profile
from trainbed.schedulers.pipeline.transformer import estimate_layers
from trainbed.workloads.models.architecture import Architecture, Efficiency
from trainbed.workloads.models.catalogue import CONVOLUTIONAL, MODELS, TRANSFORMERS, find_model
from trainbed.workloads.models.gpus import GPUS, Gpu, find_gpu
from trainbed.workloads.models.transformer import Transformer
from trainbed.workloads.program import ELEMENT_BYTES
from trainbed.workloads.training import Precision

_MOST_LAYERS = 1024
_SHAPE_KEYS = ("layers", "hidden", "sequence", "vocabulary", "feedforward", "heads", "recompute")
DTYPE_SPELLINGS = {"float32": "fp32", "float": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"}


def plain_dtype(spelling: object) -> Precision:
    word = str(spelling).lower().removeprefix("torch.")
    dtype = DTYPE_SPELLINGS.get(word, word)
    if dtype not in ELEMENT_BYTES:
        raise ValueError(f"unknown dtype '{spelling}'. Choose from: {', '.join(ELEMENT_BYTES)}.")
    return cast(Precision, dtype)


Dtype = Annotated[Precision, BeforeValidator(plain_dtype)]


class GpuSection(Section):
    _short_for: ClassVar[str] = "type"
    type: str = Field(description=f"{', '.join(GPUS)}, or a name of your own")
    memory: Size | None = Field(None, description="of one GPU, all of it usable\nDefault: the type's")
    tflops: Annotated[float, Field(ge=0.001, le=1e6)] | None = Field(
        None, description="its peak, in the job's dtype\nDefault: the type's"
    )
    efficiency: Portion | None = Field(None, description="the share of the peak that it sustains\nDefault: the model's")

    @model_validator(mode="after")
    def _from_the_table(self) -> Self:
        known = find_gpu(self.type)
        if known and (not self.memory or known.lower() == self.type.lower()):
            self.type = known  # with its own `memory` it keeps its name, by which `layers_on` may tell it apart
        if self.type not in GPUS and not (self.memory or self.tflops):
            own = f"For another, write {{type: {self.type}, memory: 80GiB, tflops: 300}}."
            raise ValueError(f"unknown GPU '{self.type}'. Choose from: {', '.join(GPUS)}. {own}")
        if self.efficiency is not None and self.efficiency < 1e-4:
            raise key_error("efficiency", "under 0.01% nothing would ever be computed. Use a share such as 50%.")
        return self

    def is_called(self, name: str) -> bool:
        return (find_gpu(name) or name).lower() == (find_gpu(self.type) or self.type).lower()

    def figures(self) -> Gpu:
        """The type's are not written into the section, where they would outlast a change of type."""
        usual = GPUS.get(find_gpu(self.type) or self.type, Gpu(0, 0))
        return usual._replace(memory=self.memory or usual.memory)

    def peak(self, dtype: Precision) -> float:
        tflops = self.tflops or self.figures().peak(dtype)
        if not tflops:
            raise SettingError(("gpu",), f"the speed of '{self.type}' is not known. Add its `tflops`.")
        return tflops

    def remark_on(self, dtype: Precision | None) -> str | None:
        if dtype == "bf16" and not self.figures().has_bf16 and not self.tflops:
            return f"A {self.type} has no bf16 arithmetic, so it computes at its fp32 rate: fp16 is faster."
        return None

    def share(self, dtype: Precision, usual: Efficiency) -> float:
        return self.efficiency or (usual.half if self.figures().is_fast_in(dtype) else usual.fp32)


class LayerSection(Section):
    count: Annotated[int, Field(ge=1, le=_MOST_LAYERS, description="of such layers in a row")] = 1
    forward: Time = Field(description="for one microbatch")
    backward: Time = Field(description="for one microbatch")
    state: AnySize = Field(description="weights, gradients and the optimiser's state")
    gradients: AnySize = Field("0B", description="what replicas sum")  # type: ignore[assignment]
    activations: AnySize = Field(description="kept for each microbatch, from its forward pass to its backward one")
    output: Size = Field(description="sent to the next layer for each microbatch")


class ArchitectureSection(Section):
    _short_for: ClassVar[str] = "name"
    name: str | None = Field(None, description=", ".join(MODELS))
    layers: Annotated[int, Field(ge=2, le=_MOST_LAYERS, description="transformer blocks")] | None = None
    hidden: Annotated[int, Field(ge=1, le=10**6, description="the width of a block")] | None = None
    sequence: Annotated[int, Field(ge=1, le=10**7)] | None = Field(
        None, description="tokens a sample\nDefault: the named model's, or 2048"
    )
    vocabulary: Annotated[int, Field(ge=0, le=10**7)] | None = Field(
        None, description="words\nDefault: the named model's, or 50257"
    )
    feedforward: Annotated[int, Field(ge=1, le=10**7)] | None = Field(
        None, description="the inner width of a block's perceptron\nDefault: 4 times hidden"
    )
    heads: Annotated[int, Field(ge=1, le=10**4)] | None = Field(
        None, description="of attention; only `trainbed profile` depends on it\nDefault: hidden / 64"
    )
    recompute: bool | None = Field(None, description="keep only each block's input, and repeat its forward pass")

    @field_validator("name")
    @classmethod
    def _known_name(cls, spelling: str | None) -> str | None:
        if spelling is None:
            return None
        name = find_model(spelling)
        if name:
            return name
        own = "Or give a transformer's shape, as in {layers: 24, hidden: 1024}."
        raise ValueError(f"unknown model '{spelling}'. The names are {', '.join(MODELS)}. {own}")

    @model_validator(mode="after")
    def _described(self) -> Self:
        if self.name in CONVOLUTIONAL:
            forbid(self, *_SHAPE_KEYS, because=f"it is for transformers, and {self.name} is none. Remove it.")
        elif not self.name and not (self.layers and self.hidden):
            raise ValueError("give its `name`, as in resnet50, or a shape, as in {layers: 24, hidden: 1024}.")
        elif self.heads and self.transformer().hidden % self.heads:
            hidden = self.transformer().hidden
            raise key_error("heads", f"{self.heads} heads cannot share a width of {hidden}. Use a divisor of it.")
        return self

    def transformer(self) -> Transformer:
        changes = {key: getattr(self, key) for key in _SHAPE_KEYS if getattr(self, key) is not None}
        if not self.name:
            return Transformer(**changes)
        named = TRANSFORMERS[self.name]
        resized = [f"{key} {value}" for key, value in changes.items() if key not in ("sequence", "heads", "recompute")]
        return replace(named, **changes, name=f"{self.name} with {', '.join(resized)}" if resized else self.name)

    def architecture(self) -> Architecture:
        return CONVOLUTIONAL[self.name]() if self.name in CONVOLUTIONAL else self.transformer().architecture()


class ModelSection(ArchitectureSection):
    """Of a pipeline."""

    microbatch_size: Annotated[int, Field(ge=1, le=10**5, description="samples a microbatch\nDefault: 1")] | None = None
    tensor_parallel: Annotated[int, Field(ge=1, le=1024, description="GPUs in each host")] = 1
    profile: str | None = Field(None, description="a folder of measured times, in Sailor's layout")
    layers_on: dict[str, Annotated[list[LayerSection], Field(min_length=1)]] | None = Field(
        None, description="your own measurements, for each type of GPU"
    )

    @model_validator(mode="after")
    def _described(self) -> Self:
        if self.profile or self.layers_on:
            source = "profile" if self.profile else "layers_on"
            others = ("name", *_SHAPE_KEYS, *(["layers_on"] if self.profile else ["microbatch_size"]))
            forbid(self, *others, because=f"`{source}` already describes the layers. Keep one of the two.")
            if any(sum(row.count for row in rows) > MOST_MEASURED_LAYERS for rows in (self.layers_on or {}).values()):
                raise key_error("layers_on", f"that is over {MOST_MEASURED_LAYERS:,} layers. Join some.")
            return self
        if self.name in CONVOLUTIONAL:
            raise key_error("name", f"a pipeline divides a transformer's blocks. For {self.name} use kind: allreduce.")
        if not self.name and not (self.layers and self.hidden):
            raise ValueError("give its shape, as in {layers: 24, hidden: 1024}, or a `name`, `profile` or `layers_on`.")
        return self

    @property
    def is_measured(self) -> bool:
        return bool(self.profile or self.layers_on)

    def read_profile(self, folder: Path, gpus: list[GpuSection], shards: int = 1) -> None:
        """Its figures take its place, so that a result's experiment needs no other file."""
        size, self.microbatch_size, self.profile, self.layers_on = self.microbatch_size or 1, None, None, {}
        for gpu in gpus:
            layers = read_profile(folder, gpu.type, size, self.tensor_parallel * shards)
            self.layers_on[gpu.type] = [
                LayerSection.model_construct(count=len(list(equal)), **layer._asdict())
                for layer, equal in groupby(layers)
            ]

    def on(self, gpu: GpuSection, dtype: Precision | None = None) -> Device:
        """Without a dtype it is in 16 bits."""
        if not gpu.figures().memory:
            raise SettingError(("gpu",), f"the memory of '{gpu.type}' is not known. Add its `memory`.")
        name = gpu.type if self.tensor_parallel == 1 else f"{self.tensor_parallel} x {gpu.type}"
        return Device(name, gpu.figures().memory * self.tensor_parallel, self._layers_on(gpu, dtype or "fp16"))

    def _layers_on(self, gpu: GpuSection, dtype: Precision) -> list[Layer]:
        if self.layers_on is not None:
            exact_first = sorted(self.layers_on.items(), key=lambda item: item[0].lower() != gpu.type.lower())
            rows = next((rows for name, rows in exact_first if gpu.is_called(name)), None)
            if rows is None:
                raise SettingError(("model", "layers_on"), f"it has no entry for the GPU '{gpu.type}'. Add one.")
            return [Layer(*(getattr(row, key) for key in Layer._fields)) for row in rows for _ in range(row.count)]
        flops = 1e12 * (gpu.peak(dtype) * gpu.share(dtype, Efficiency())) * self.tensor_parallel
        return estimate_layers(self.transformer(), self.microbatch_size or 1, flops, ELEMENT_BYTES[dtype])
