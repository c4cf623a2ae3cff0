"""Users' own scripts, unmodified, between a fat-tree in one site and a star in another."""

import json
import sys
from statistics import median

import pytest
from harness import ROOT, job, run_experiment, trainbed
from torchrun import losses_in, losses_under_torchrun

DDP, PIPELINE = (str(ROOT / "examples" / f"train_{name}.py") for name in ("ddp", "pipeline"))
NETWORK = {
    "kind": "cross-dc",
    "sites": [{"kind": "fat-tree", "k": 2}, {"kind": "star", "hosts": 4}],
    "rate": "10Gbit/s",
    "wan": {"rate": "2Gbit/s", "delay": "500us"},
}
# No optimiser, a group made after the start, each way of moving a tensor, and forked workers.
BY_HAND = """
import os, socket, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
print(rank, size, os.environ["LOCAL_RANK"], socket.gethostname(), os.environ["MASTER_ADDR"], os.environ["WORD"])
pair = dist.new_group([0, 2])
if rank != 1:
    dist.all_reduce(torch.ones(250_000), group=pair)
share = torch.empty(2)
dist.reduce_scatter_tensor(share, torch.arange(6.0) * (rank + 1))
assert share.tolist() == [12.0 * rank, 12.0 * rank + 6]
if rank == 0:
    assert dist.recv(share) == 2 and share.tolist() == [24.0, 30.0]
elif rank == 2:
    dist.send(share, 0)
dist.broadcast(share, 2, group=pair) if rank != 1 else None
draws = [None] * size
dist.all_gather_object(draws, torch.rand(1).item())
assert len(set(draws)) == size
loader = torch.utils.data.DataLoader(range(8), batch_size=4, num_workers=2)
assert [batch.sum().item() for batch in loader] == [6, 22]
open(f"written{rank}", "w").close()
dist.barrier()
"""
# A packet socket's ring is one block of the kernel's pages, which a fork copies in one step.
FORK_A_BLOCK = """
import mmap, os, socket, struct
SOL_PACKET, PACKET_TX_RING, PAGES = 263, 13, 16
size = PAGES * mmap.PAGESIZE
ring = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
ring.setsockopt(SOL_PACKET, PACKET_TX_RING, struct.pack("4I", size, 1, mmap.PAGESIZE, PAGES))
block = mmap.mmap(ring.fileno(), size)
block[100 :: mmap.PAGESIZE] = bytes(range(PAGES))
if os.fork() == 0:
    print(*block[100 :: mmap.PAGESIZE], flush=True)
    os._exit(0)
os.wait()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("own scripts")


@pytest.fixture(scope="module")
def profile(folder):
    done = trainbed("profile", "--ranks", 2, "--out", folder / "ddp.json", "--", sys.executable, DDP)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "ddp.json").read_text())


@pytest.fixture(scope="module")
def run(folder, profile):
    (folder / "by_hand.py").write_text(BY_HAND)
    (folder / "fork.py").write_text(FORK_A_BLOCK)
    jobs = [
        job("ddp", "command", [0, 2], command=[sys.executable, DDP], profile="ddp.json"),
        job("replay", "replay", [0, 2], profile="ddp.json", iterations=10, start="0.4s"),
        job(
            "stages",
            "command",
            [1, 3],
            command=[sys.executable, PIPELINE, "--steps=99"],
            gpu={"type": "mine", "tflops": 0.2},
        ),
        job("by/hand", "command", [1, 1, 4], command="python by_hand.py", env={"WORD": "$HOME"}, compute="30ms"),
        job("shell", "command", [4, 5], command=["sh", "-c", "echo $RANK $(hostname) $(getent hosts h5)"]),
        job("fork", "command", [5, 5], command=[sys.executable, "fork.py"]),
    ]
    jobs[2] |= {"start": "0.8s", "iterations": 6}  # as many as it does by default
    jobs[3] |= {"start": "1.2s"}
    return run_experiment(
        folder, "untrustworthy", topology=NETWORK, scheme="gsched", jobs=jobs, sample_interval="100ms"
    )


def output(run, name):
    return [(run.folder / path).read_text() for path in run.summary["jobs"][name]["script"]["output"]]


def test_losses_equal_those_under_torchrun(run, tmp_path):
    ddp, stages = (losses_in("".join(output(run, name))) for name in ("ddp", "stages"))
    assert (len(ddp), len(stages)) == (20, 6)
    assert [ddp, stages] == losses_under_torchrun([DDP, PIPELINE], 2, tmp_path)


def test_only_the_job_whose_ranks_send_nothing_is_doubted(run):
    doubts = [found for found in run.summary["findings"] if found["severity"] == "untrustworthy"]
    assert [(found["code"], found["job"]) for found in doubts] == [("silent-job", "shell")]
    assert "sent each other nothing" in (run.folder / "report.html").read_text()


def test_a_replay_agrees_with_its_script(run):
    assert median(run.times("replay")[2:]) == pytest.approx(median(run.times("ddp")[2:]), rel=0.05)
    sent = run.table("connections").groupby("job").bytes_acked.sum()
    weights = 4 * (4 * 513 * 512 + 513 * 10)
    assert sent["replay"] == pytest.approx(10 * 2 * weights, rel=0.01)
    assert sent["replay"] == pytest.approx(sent["ddp"] - weights, rel=0.01)  # DDP first broadcasts its weights


def test_buckets_leave_while_the_backward_pass_goes_on(run):
    steps = run.table("steps").query("job == 'ddp' and rank == 0 and iteration == 5")
    buckets, backward = steps[steps.kind == "allreduce"], steps[steps.label == "backward"]
    assert len(buckets) == 4
    assert buckets.start_s.min() < backward.start_s.iloc[1] + 1e-3 < buckets.end_s.max()


def test_counted_flops_follow_from_the_layers(run):
    steps = run.table("steps").query("job == 'stages' and kind == 'compute' and iteration == 3")
    charged = (steps.end_s - steps.start_s).groupby(steps["rank"]).sum()
    wide, narrow = 2 * 512 * 256 * 256, 2 * 512 * 256 * 10
    # Each layer has one product forward and two backward, but the first needs no gradient for its input.
    assert list(charged) == pytest.approx([5 * wide / 1e11, 3 * (wide + narrow) / 1e11], rel=1e-3)
    assert run.summary["jobs"]["stages"]["compute"] == {"source": "flops"}


def test_ranks_get_what_torchrun_gives(run, folder):
    first_lines = [text.splitlines()[0] for text in output(run, "by/hand")]
    assert first_lines == ["0 3 0 h1 h1 $HOME", "1 3 1 h1 h1 $HOME", "2 3 0 h4 h1 $HOME"]
    assert len(list(folder.glob("written?"))) == 3
    assert [text.split()[:2] + text.split()[3:] for text in output(run, "shell")] == [
        ["0", "h4", "h5"],
        ["1", "h5", "h5"],
    ]


def test_a_script_without_an_optimiser_is_one_iteration(run):
    (time,) = run.times("by/hand")
    assert 0.030 + 8e6 / 2e9 < time < 0.070
    assert any("'by/hand' never reached" in note for note in run.summary["notes"])
    assert run.summary["jobs"]["by/hand"]["verified"] is None


def test_a_broadcast_names_its_root_as_a_rank_of_the_job(run):
    steps = run.table("steps").query("job == 'by/hand' and kind == 'broadcast'")
    assert dict(zip(steps["rank"], steps.peer, strict=True)) == {0: 2, 2: 2}


def test_the_scheme_governs_a_group_made_after_the_start(run):
    sockets = run.table("connections").query("job == 'by/hand' and source == 0 and target == 2")
    assert sorted(sockets.bytes_acked > 1_000_000) == [False, True]
    assert set(sockets.congestion_control) == {"dctcp"}
    assert {"ddp", "stages", "by/hand"} <= set(run.table("decisions").job)


def test_a_script_that_wants_a_gpu_is_told_what_to_do(tmp_path):
    source = "import torch.distributed as dist; dist.init_process_group('nccl')"
    jobs = [job("a", "command", [0, 1], command=["python", "-c", source])]
    run = run_experiment(tmp_path, status="failed", topology={"kind": "star", "hosts": 2}, jobs=jobs)
    assert "asks for NCCL or CUDA" in run.process.stderr
    assert "logs/a.rank" in run.process.stderr


def test_a_forked_child_sees_each_page_of_a_block_in_its_place(run):
    assert output(run, "fork")[0].split() == [str(page) for page in range(16)]
