"""Jobs whose ranks sum gradients."""

from typing import Self

from pydantic import Field, model_validator

from trainbed.core.errors import SettingError
from trainbed.experiment.jobs.common.training import ModelJob
from trainbed.experiment.sections.fields import Size, Time, key_error
from trainbed.workloads.program import ELEMENT_BYTES
from trainbed.workloads.training import TrainingStep, ddp_buckets


class GradientJob(ModelJob):
    """Its ranks exchange one tensor of `bytes`, or a model's gradients in buckets."""

    bytes: Size | None = None
    compute: Time | None = None
    bucket: Size | None = Field(None, description="of gradients, as DDP's bucket_cap_mb\nDefault: 1MiB, then 25MiB")

    @model_validator(mode="after")
    def _sized_one_way(self) -> Self:
        if self.trains:
            clash = self.first_given("bytes", "compute")
            if clash:
                other = ", or set `gpu: {type: A100, efficiency: 30%}`" if clash == "compute" and self.model else ""
                raise key_error(clash, f"it follows from `{self.first_given('model', 'profile')}`. Remove one{other}.")
            return self
        if self.bytes is None:
            raise ValueError("`bytes` is missing. Add it, as in 'bytes: 20MB', or a `model`, as in 'model: resnet50'.")
        if self.bucket:
            raise key_error("bucket", "`bytes` is one tensor, summed after `compute`. Remove it, or name a `model`.")
        lack = -self.bytes % ELEMENT_BYTES[self.dtype or "fp32"]
        if lack:
            raise key_error("bytes", f"a tensor of {self.dtype} cannot be {self.bytes}B. Use {self.bytes + lack}B.")
        self.compute = self.compute or 0
        return self

    def rough_bucket_count(self) -> int:
        if not self.trains:
            return 1
        try:
            return self._bucket_count(self.training_step())
        except SettingError:
            return 1  # compiling says what is wrong

    def _bucket_count(self, step: TrainingStep) -> int:
        return len(ddp_buckets(step, self.bucket))
