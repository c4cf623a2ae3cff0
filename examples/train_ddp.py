"""An ordinary DistributedDataParallel script, which knows nothing of Trainbed.

torchrun --nproc-per-node 4 train_ddp.py
"""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--batch", type=int, default=64)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    width = options.width
    hidden = [layer for _ in range(4) for layer in (nn.Linear(width, width), nn.ReLU())]
    model = DistributedDataParallel(nn.Sequential(*hidden, nn.Linear(width, 10)), bucket_cap_mb=1)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    teacher = torch.randn(width, 10)
    torch.manual_seed(1 + dist.get_rank())
    inputs = torch.randn(options.batch, width)
    labels = (inputs @ teacher).argmax(dim=1)

    for step in range(options.steps):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimiser.step()
        print(f"rank {dist.get_rank()} step {step} loss {loss.item()!r}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
