"""Transformers by their shape: decoders built like GPT-2, and encoders built like BERT."""

from collections.abc import Iterator
from dataclasses import dataclass

from trainbed.workloads.models.architecture import Architecture, Efficiency, Module, linear, norm

_HEAD_WIDTH = 64


@dataclass(frozen=True)
class Transformer:
    layers: int
    hidden: int
    sequence: int = 2048
    vocabulary: int = 50257
    positions: int = 0  # that it has embeddings for, if more than `sequence`
    segments: int = 0  # token types. Only an encoder has them, and it ends in a pooler, not in a head over the words
    feedforward: int | None = None
    heads: int | None = None
    recompute: bool = False
    batch: int = 1  # the usual one
    name: str | None = None

    @property
    def is_encoder(self) -> bool:
        return self.segments > 0

    @property
    def inner(self) -> int:
        return self.feedforward or 4 * self.hidden

    @property
    def context(self) -> int:
        return max(self.positions, self.sequence)

    @property
    def head_count(self) -> int:
        return self.heads or (1 if self.hidden % _HEAD_WIDTH else self.hidden // _HEAD_WIDTH)

    def architecture(self) -> Architecture:
        blocks = (module for index in range(self.layers) for module in self.block(index))
        modules = *self.embeddings(), *blocks, self.head()
        name = self.name or f"a transformer of {self.layers} x {self.hidden}"
        return Architecture(name, modules, f"sequences of {self.sequence} tokens", self.batch, "adam", Efficiency())

    def embeddings(self) -> Iterator[Module]:
        for name, rows in ("words", self.vocabulary), ("segments", self.segments), ("positions", self.context):
            if rows:
                yield Module(name, {"weight": (rows, self.hidden)}, outputs=self.sequence * self.hidden)
        if self.is_encoder:
            yield norm("norm", self.hidden, self.sequence)

    def block(self, index: int) -> list[Module]:
        hidden, tokens = self.hidden, self.sequence
        if self.is_encoder:
            inputs = [linear(name, hidden, hidden, tokens) for name in ("query", "key", "value")]
        else:
            inputs = [linear("qkv", hidden, 3 * hidden, tokens)]
        inputs[-1] = inputs[-1]._replace(operations=inputs[-1].operations + 4 * tokens**2 * hidden)
        attention = [*inputs, linear("mix", hidden, hidden, tokens)]
        mlp = [linear("up", hidden, self.inner, tokens), linear("down", self.inner, hidden, tokens)]
        first, second = (norm(name, hidden, tokens) for name in ("norm1", "norm2"))
        modules = [*attention, first, *mlp, second] if self.is_encoder else [first, *attention, second, *mlp]
        return [module._replace(name=f"blocks.{index}.{module.name}", recomputed=self.recompute) for module in modules]

    def head(self) -> Module:
        """A decoder's scores come from the words' embedding, so only its last normalisation has parameters."""
        if self.is_encoder:
            return linear("pooler", self.hidden, self.hidden)
        scores = self.sequence * self.vocabulary
        return norm("norm", self.hidden, self.sequence)._replace(operations=2 * self.hidden * scores, outputs=scores)
