"""Programs on real gloo over loopback, with a thread for each rank."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch

from trainbed.core.errors import RunError
from trainbed.hostagent.interpreter import Interpreter
from trainbed.hostagent.transports import payloads
from trainbed.hostagent.transports.gloo import GlooTransport
from trainbed.workloads.program import Job, Kind, Step

KINDS = [kind for kind in Kind if kind.is_collective]


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


def on_every_rank(programs, folder, work, connections=1):
    job = Job("a", "test", tuple(f"h{rank}" for rank in range(len(programs))), programs, 2, connections=connections)
    with ThreadPoolExecutor(len(programs)) as pool:
        ranks = range(len(programs))
        transports = list(pool.map(lambda rank: GlooTransport(job, rank, "lo", folder / "store"), ranks))
        return list(pool.map(lambda rank: work(job, rank, transports[rank]), ranks))


def step_by_step(job, rank, transport):
    for iteration in range(2):
        for index, step in enumerate(job.programs[rank]):
            operation = transport.post(step, index, iteration)
            operation.wait()
            operation.check()


def test_every_kind_and_type_gives_the_right_values_on_any_group(tmp_path):
    def steps(group):
        sizes = {"fp32": 4, "fp16": 300_002, "bf16": 1001}
        return [
            Step(kind, bytes=size, group=group, dtype=dtype, root=2 if kind is Kind.BROADCAST else None)
            for dtype, size in sizes.items()
            for kind in KINDS
        ]

    pair, everyone = steps((0, 2)), steps(None)
    alone = [Step(kind, bytes=8, group=(1,)) for kind in KINDS]
    on_every_rank(((*pair, *everyone), (*alone, *everyone), (*pair, *everyone)), tmp_path, step_by_step, connections=2)


@pytest.mark.parametrize("kind", KINDS)
def test_one_wrong_number_from_a_peer_is_caught(tmp_path, kind):
    def work(job, rank, transport):
        if rank == 0:
            memory, _ = transport._buffers[0]
            memory[1 if kind is Kind.ALLGATHER else 7] ^= 0x40
        operation = transport.post(job.programs[rank][0], 0, 0)
        operation.wait()
        if rank == 1:
            with pytest.raises(RunError, match=f"{kind} of iteration 0 gave wrong values"):
                operation.check()

    on_every_rank(((Step(kind, bytes=8, dtype="bf16"),),) * 2, tmp_path, work)


def test_a_group_does_not_wait_for_another(tmp_path):
    """Rank 0 lists the late group first."""
    late, prompt = Step(Kind.ALLREDUCE, bytes=8, group=(0, 1)), Step(Kind.ALLREDUCE, bytes=8, group=(0, 2))

    def work(job, rank, transport):
        observer = mock.Mock()
        Interpreter(job, rank, transport, observer).run_iterations(time.monotonic_ns(), [0])
        return [call.args[0].step for call in observer.transfer_ended.call_args_list]

    programs = (late, prompt), (Step(Kind.COMPUTE, duration=1_000_000_000), late), (prompt,)
    assert on_every_rank(programs, tmp_path, work)[0] == [prompt, late]


@pytest.mark.parametrize(("dtype", "torch_type"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
def test_sixteen_bit_sums_are_exact_on_many_ranks(dtype, torch_type):
    parts = (torch.from_numpy(payloads.summand(5, place, 300, dtype)).view(torch_type) for place in range(300))
    assert np.array_equal(sum(parts).float().numpy(), payloads.period_from(5))
