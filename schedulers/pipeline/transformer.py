"""A transformer's layers, worked out from its shape. These are estimates: a measured profile is better."""

from collections.abc import Sequence

from trainbed.core.units import SECOND
from trainbed.schedulers.pipeline.layers import Layer
from trainbed.workloads.models.transformer import Transformer

STATE_BYTES = 16  # a parameter under Adam, in 16-bit mixed precision and in 32-bit alike
# In elements for a token and hidden unit, without attention's scores: 34 bytes in 16 bits (Korthikanti et al., 2022).
_ACTIVATIONS = 17


def estimate_layers(shape: Transformer, microbatch_size: int, flops: float, element_bytes: int = 2) -> list[Layer]:
    """`flops` is what a host's GPUs sustain together."""
    tokens = shape.sequence * microbatch_size
    output = element_bytes * tokens * shape.hidden

    def layer(operations: int, parameters: int, kept: int, recomputed: bool = False) -> Layer:
        forward = round(microbatch_size * operations / flops * SECOND)
        sizes = STATE_BYTES * parameters, element_bytes * parameters, kept, output
        backward = 3 * forward if recomputed else 2 * forward
        return Layer(forward, backward, *sizes)

    modules, end = shape.block(0), shape.head()
    block = layer(
        sum(module.operations for module in modules),
        sum(module.elements for module in modules),
        output if shape.recompute else _ACTIVATIONS * output,
        shape.recompute,
    )
    embedding = layer(0, sum(module.elements for module in shape.embeddings()), 0)
    if shape.is_encoder:
        head = layer(end.operations, end.elements, 0)
    else:  # the last stage has its own copy of the words' embedding
        head = layer(end.operations, shape.vocabulary * shape.hidden, 4 * tokens * shape.vocabulary)
    return with_ends_folded([embedding, *[block] * shape.layers, head])


def with_ends_folded(layers: Sequence[Layer]) -> list[Layer]:
    """The embedding stays with the first block and the head with the last, so that only blocks are counted."""
    embedding, *blocks, head = layers
    for index, end in ((0, embedding), (-1, head)):
        summed = Layer(*map(sum, zip(blocks[index], end, strict=True)))
        blocks[index] = summed._replace(output=blocks[index].output)
    return blocks
