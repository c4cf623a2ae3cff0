"""The `model` and `gpu` of a pipeline job."""

from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from trainbed.core.errors import SettingError, suggest
from trainbed.experiment.fields import AnySize, Portion, Section, Size, Time, key_error
from trainbed.schedulers.pipeline.layers import Device, Layer
from trainbed.schedulers.pipeline.sailor import read_profile
from trainbed.schedulers.pipeline.transformer import GPUS, SHAPES, Gpu, Shape, estimate_layers

_MOST_LAYERS = 1024
_USUAL_EFFICIENCY = 0.5
_SHAPE_KEYS = ("name", "layers", "hidden", "sequence", "vocabulary", "recompute")


class GpuSection(Section):
    type: str = Field(description=f"{', '.join(GPUS)}, or a name of your own")
    memory: Size | None = Field(None, description="of one GPU, all of it usable\nDefault: the type's")
    tflops: Annotated[float, Field(ge=0.001, le=1e6, description="its peak\nDefault: the type's")] | None = None
    efficiency: Portion | None = Field(None, description="the share of the peak that it sustains\nDefault: 50%")

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _from_the_table(self) -> Self:
        self.type = next((name for name in GPUS if name.lower() == self.type.lower()), self.type)
        if self.type not in GPUS and not self.memory:
            own = f"For another, write {{type: {self.type}, memory: 80GiB, tflops: 300}}."
            raise ValueError(f"unknown GPU '{self.type}'. Choose from: {', '.join(GPUS)}. {own}")
        if self.efficiency == 0:
            raise key_error("efficiency", "at 0% nothing would ever be computed. Use a share such as 50%.")
        return self

    def speed_keys(self) -> list[str]:
        return [key for key in ("tflops", "efficiency") if getattr(self, key)]

    def figures(self) -> Gpu:
        """What it sustains. The type's are not written into the section, where they would outlast a change of type."""
        usual = GPUS.get(self.type, Gpu(0, 0))
        return Gpu((self.tflops or usual.tflops) * (self.efficiency or _USUAL_EFFICIENCY), self.memory or usual.memory)


class LayerSection(Section):
    count: Annotated[int, Field(ge=1, le=_MOST_LAYERS, description="of such layers in a row")] = 1
    forward: Time = Field(description="for one microbatch")
    backward: Time = Field(description="for one microbatch")
    state: AnySize = Field(description="weights, gradients and the optimiser's state")
    gradients: AnySize = Field("0B", description="what replicas sum")  # type: ignore[assignment]
    activations: AnySize = Field(description="kept for each microbatch, from its forward pass to its backward one")
    output: Size = Field(description="sent to the next layer for each microbatch")


class ModelSection(Section):
    name: str | None = Field(None, description=", ".join(SHAPES))
    layers: Annotated[int, Field(ge=2, le=_MOST_LAYERS, description="transformer blocks")] | None = None
    hidden: Annotated[int, Field(ge=1, le=10**6, description="the width of a block")] | None = None
    sequence: Annotated[int, Field(ge=1, le=10**7, description="tokens a sample\nDefault: 2048")] | None = None
    vocabulary: Annotated[int, Field(ge=0, le=10**7, description="words\nDefault: 50257")] | None = None
    recompute: bool | None = Field(None, description="keep only each block's input, and repeat its forward pass")
    microbatch_size: Annotated[int, Field(ge=1, le=10**5, description="samples a microbatch\nDefault: 1")] | None = None
    tensor_parallel: Annotated[int, Field(ge=1, le=1024, description="GPUs in each host")] = 1
    profile: str | None = Field(None, description="a folder of measured times, in Sailor's layout")
    layers_on: dict[str, Annotated[list[LayerSection], Field(min_length=1)]] | None = Field(
        None, description="your own measurements, for each type of GPU"
    )

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _described_one_way(self) -> Self:
        if self.profile or self.layers_on:
            source = "profile" if self.profile else "layers_on"
            others = (*_SHAPE_KEYS, *(["layers_on"] if self.profile else ["microbatch_size"]))
            if clash := next((key for key in others if getattr(self, key) is not None), None):
                raise key_error(clash, f"`{source}` already describes the layers. Keep one of the two.")
            return self
        if self.name and self.name.lower() not in SHAPES:
            raise key_error("name", f"unknown model '{self.name}'. {suggest(self.name, SHAPES)}")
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

    def on(self, gpu: GpuSection) -> Device:
        name = gpu.type if self.tensor_parallel == 1 else f"{self.tensor_parallel} x {gpu.type}"
        return Device(name, gpu.figures().memory * self.tensor_parallel, self._layers_on(gpu))

    def _layers_on(self, gpu: GpuSection) -> list[Layer]:
        if self.layers_on is not None:
            rows = next((rows for name, rows in self.layers_on.items() if name.lower() == gpu.type.lower()), None)
            if rows is None:
                raise SettingError(("model", "layers_on"), f"it has no entry for the GPU '{gpu.type}'. Add one.")
            return [Layer(*(getattr(row, key) for key in Layer._fields)) for row in rows for _ in range(row.count)]
        if not gpu.figures().tflops:
            raise SettingError(("gpu",), f"the speed of '{gpu.type}' is not known. Add its `tflops`.")
        layers, hidden = SHAPES.get((self.name or "").lower(), (0, 0))
        words = 50257 if self.vocabulary is None else self.vocabulary
        sizes = self.layers or layers, self.hidden or hidden, self.sequence or 2048, words, self.microbatch_size or 1
        return estimate_layers(Shape(*sizes, bool(self.recompute)), 1e12 * gpu.figures().tflops * self.tensor_parallel)
