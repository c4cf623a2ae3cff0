"""An ordinary torch.distributed.pipelining script, one stage a rank, which knows nothing of Trainbed.

torchrun --nproc-per-node 4 train_pipeline.py
"""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--batch", type=int, default=512)
    parser.add_argument("--microbatches", type=int, default=8)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    rank, stages, width = dist.get_rank(), dist.get_world_size(), options.width
    is_last = rank == stages - 1
    torch.manual_seed(0)
    inputs = torch.randn(options.batch, width)
    labels = (inputs @ torch.randn(width, 10)).argmax(dim=1)
    torch.manual_seed(1 + rank)
    layers = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10 if is_last else width))
    stage = PipelineStage(layers, rank, stages, torch.device("cpu"))
    schedule = Schedule1F1B(stage, options.microbatches, loss_fn=nn.functional.cross_entropy)
    optimiser = torch.optim.Adam(layers.parameters(), lr=0.001)

    for step in range(options.steps):
        optimiser.zero_grad()
        losses: list[torch.Tensor] = []
        if is_last:
            schedule.step(target=labels, losses=losses)
        else:
            schedule.step(*[inputs] * (rank == 0))
        optimiser.step()
        if is_last:
            print(f"rank {rank} step {step} loss {torch.stack(losses).mean().item()!r}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
