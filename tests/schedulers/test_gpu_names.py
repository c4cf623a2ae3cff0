"""A GPU's name gives that GPU or none, and no result rests on a guess at an unknown one's speed."""

import pytest

import trainbed
from trainbed.core.errors import InputError
from trainbed.experiment.sections.models import GpuSection
from trainbed.schedulers.cluster.defaults import gpu_name, gpu_type
from trainbed.schedulers.traces.loading import load_trace
from trainbed.workloads.models.gpus import GPUS, find_gpu


@pytest.mark.parametrize(
    ("spelling", "tflops", "gib"),
    [
        ("NVIDIA A10G", 70, 24),
        ("A10-24G", 125, 24),
        ("nvidia_h100_80gb_hbm3", 989, 80),
        ("NVIDIA H100 PCIe", 756, 80),
        ("nvidia_h100_nvl", 835, 94),
        ("nvidia_a100_80gb_pcie", 312, 80),
        ("A100-PCIE-40GB", 312, 40),
        ("nvidia_a100-sxm4-80gb", 312, 80),
        ("a100sxm80gb", 312, 80),
        ("tesla_v100-pcie-32gb", 112, 32),
        ("Tesla V100S-PCIE-32GB", 130, 32),
        ("nvidia_b200", 2250, 180),
        ("nvidia_h800", 989, 80),
        ("nvidia_h20", 148, 96),
        ("nvidia_h200", 989, 141),
        ("l40", 181, 48),
        ("nvidia_geforce_rtx_4090", 165, 24),
        ("2080ti", 54, 11),
        ("a6000", 155, 48),
        ("rtx8000", 130, 48),
        ("NVIDIA RTX 6000 Ada Generation", 364, 48),
    ],
)
def test_a_gpu_is_the_same_in_slurms_records_and_an_experiment(tmp_path, spelling, tflops, gib):
    file = tmp_path / "sacct.txt"
    file.write_text(f"JobID|Submit|Elapsed|AllocTRES\n1|1767225600|05:00|gres/gpu:{spelling}=1,gres/gpu=1\n")
    for gpu in gpu_type(load_trace(file).gpu), GpuSection(type=spelling).figures():
        assert (gpu.tflops, gpu.memory) == (pytest.approx(tflops, rel=0.01), gib * 2**30)


def test_no_name_in_the_table_hides_another():
    assert [find_gpu(name) for name in GPUS] == list(GPUS)


@pytest.mark.parametrize(
    "spelling",
    [
        "A100G",
        "T4G",
        "A1000",
        "A100-64GB",
        "a100_3g.20gb",
        "H200 PCIe",
        "H20-3e",
        "rtx6000",
        "RTX 4090 D",
        "RTX 3090 Ti",
    ],
)
def test_a_name_that_is_only_near_is_not_known(spelling):
    assert find_gpu(spelling) is None
    with pytest.raises(ValueError, match="unknown GPU"):
        GpuSection(type=spelling)


@pytest.fixture
def trace(tmp_path):
    (file := tmp_path / "t.csv").write_text("arrival,gpus,duration,model,batch,gpu_type\n0,1,600,bert,32,mi210\n")
    return file


def test_jobs_keep_their_durations_on_an_unknown_gpu_and_its_memory_may_be_given(trace):
    summary = trainbed.cluster(trace, 1, "fifo").summary
    assert (summary["gpu_type"], summary["mean_jct_s"]) == ("MI210", pytest.approx(600))
    assert any("'MI210-64GB'" in note for note in summary["notes"])
    assert [gpu_type(gpu_name(name)).memory >> 30 for name in ("MI210-64GB", "a100_3g.20gb")] == [64, 20]


def test_an_unknown_gpus_speed_is_never_guessed(trace):
    refusal = "the speed of the GPU 'MI210' is not known"
    with pytest.raises(InputError, match=refusal):
        trainbed.cluster(trace, 1, "fifo", gpu_type="H100")
    with pytest.raises(InputError, match=refusal):
        trainbed.broker(trace)
    trace.write_text(trace.read_text().replace("duration", "iterations"))
    with pytest.raises(InputError, match=f"t.csv:2: {refusal}"):
        load_trace(trace)
    trace.write_text("arrival,gpus,duration\n0,1,600\n")
    (clusters := trace.with_name("c.yaml")).write_text(
        "clusters: [{name: a, gpus: [{type: MI210, count: 1, price: 1}]}]"
    )
    with pytest.raises(InputError, match=refusal):
        trainbed.broker(trace, clusters=clusters)


def test_a_table_gives_an_unknown_gpu_its_speed(trace):
    table = trace.with_name("speeds.csv")
    table.write_text("model,gpu_type,gpus,batch,iterations_per_s\nbert,MI210,1,32,10\nbert,H100,1,32,30\n")
    summary = trainbed.cluster(trace, 1, "fifo", gpu_type="H100", profiles=table).summary
    assert summary["mean_jct_s"] == pytest.approx(200)
    with pytest.raises(InputError, match="'MI210' is not known"):
        trainbed.cluster(trace, 1, "fifo", gpu_type="T4", profiles=table)
