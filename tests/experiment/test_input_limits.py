"""What is too large is refused before the work begins, and what is merely large is not."""

import pytest
from harness import write_experiment

from trainbed.core.documents import parse_yaml
from trainbed.core.errors import InputError
from trainbed.core.json_text import parse_json
from trainbed.experiment.config.loading import load

PIPELINE = {"kind": "pipeline", "forward": "1ms", "backward": "2ms", "activation": "1MB"}
TENSOR = {"kind": "allreduce", "bytes": "4MB", "compute": "1ms"}
BUCKETS = {"model": "gpt3-175b", "bucket": "1B"}


def growing(first, repeat, levels):
    """Each anchor holds 30 aliases of the one before."""
    lines = (f"a{n}: &a{n} {repeat % ', '.join([f'*a{n - 1}'] * 30)}" for n in range(1, levels))
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (growing("[x]", "[%s]", 9), "each alias counted"),
        (growing("{x: 1}", "{<<: [%s]}", 9), "each alias counted"),
        (growing("x" * 10_000, "[%s]", 3), "each alias counted"),
        ("a: &a [*a]", "inside its own anchor"),
        ("a: &a {<<: *a}", "inside its own anchor"),
        ("[" * 31 + "]" * 31, "over 30 levels"),
        ("[" * 100_000, "over 30 levels"),
        ("- " * 1000, "over 30 levels"),
        ("- 1\n" * 200_001, "over 200,000 values"),
    ],
    ids=range(9),
)
def test_yaml_that_is_too_large_or_deep_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_yaml(text, "file")


def test_aliases_merge_with_the_first_and_the_mappings_own_keys_winning():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2, w: 2}\nc: {<<: [*a, *b], w: 3}"
    assert parse_yaml(text, "file").data["c"] == {"x": "1", "y": "1", "z": "2", "w": "3"}


def test_json_that_is_too_deep_is_refused():
    with pytest.raises(InputError, match="levels deep"):
        parse_json("[" * 100_000, "file")


def loaded(folder, job, hosts=128, **keys):
    jobs = [{"name": "a", "iterations": 1, "ranks": 128} | job]
    return load(write_experiment(folder, jobs=jobs, topology={"kind": "star", "hosts": hosts}, **keys))


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (TENSOR | {"ranks": 10**30}, "ranks, and the limit"),
        (TENSOR | {"count": 1000}, "128,000 ranks"),
        (TENSOR | {"accumulation": 10_000, "count": 10}, "steps an iteration"),
        (PIPELINE | {"microbatches": 1024, "count": 20}, "steps an iteration"),
        (BUCKETS | {"kind": "allreduce", "ranks": 8192, "ranks_per_host": 64}, "steps an iteration"),
        (BUCKETS | {"kind": "allreduce", "sharding": "fsdp", "count": 100}, "steps an iteration"),
        (BUCKETS | {"kind": "parameter-server", "servers": 64}, "steps an iteration"),
        ({"kind": "alltoall", "bytes": "1MB", "count": 40}, "pairs of ranks"),
        ({"kind": "gnn", "graph": "reddit", "ranks": 2, "count": 101}, "jobs of kind gnn"),
    ],
)
def test_jobs_that_would_take_minutes_to_compile_are_refused(tmp_path, job, cause):
    with pytest.raises(InputError, match=rf"jobs\[0\]: .*{cause}"):
        loaded(tmp_path, job)


def test_a_placement_that_would_take_minutes_is_refused(tmp_path):
    with pytest.raises(InputError, match="hosts to place"):
        loaded(tmp_path, TENSOR | {"ranks": 500, "count": 100}, hosts=500)


@pytest.mark.parametrize(
    "job",
    [
        TENSOR | {"accumulation": 5},
        PIPELINE | {"microbatches": 8},
        PIPELINE | {"microbatches": 8, "tensor_parallel": 2, "blocks": 3},
        {"kind": "allreduce", "model": "gpt2"},
        {"kind": "allreduce", "model": "gpt2", "sharding": "zero2"},
        {"kind": "allreduce", "model": "gpt2", "sharding": "fsdp"},
        {"kind": "parameter-server", "model": "resnet50", "servers": 3},
    ],
)
def test_the_estimate_of_steps_is_near_what_is_compiled(tmp_path, job):
    found = loaded(tmp_path, job | {"ranks": 8}, hosts=8)
    steps = sum(map(len, found.plan.jobs[0].programs))
    assert found.experiment.jobs[0].cost().steps == pytest.approx(steps, rel=0.25)
