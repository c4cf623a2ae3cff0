"""Jitter, stragglers, placement, copies and background arrivals, before any packet is sent."""

import random
from collections import Counter
from itertools import combinations, islice, pairwise
from statistics import mean, stdev

import pytest
from harness import ROOT, job, write_experiment

from trainbed import InputError
from trainbed.experiment.config.loading import load
from trainbed.model.demands import longest_silence, rough_iteration_time
from trainbed.report.folder.settings import as_yaml
from trainbed.workloads.placement import place

FAT_TREE = {"kind": "fat-tree", "k": 4}
RING = {"kind": "allreduce", "bytes": "1MB", "compute": "10ms", "iterations": 2}


@pytest.fixture
def read(tmp_path):
    def loaded(*jobs, topology=FAT_TREE, sets=(), **keys):
        return load(write_experiment(tmp_path, topology=topology, jobs=jobs, **keys), sets=sets)

    return loaded


def numbers(loaded):
    return [[int(host[1:]) for host in item.hosts] for item in loaded.plan.jobs]


def test_the_slowest_of_n_jittered_ranks_is_as_slow_as_theory_says(read):
    (ring,) = read({"name": "a", "ranks": 8, "jitter": "10%", **RING}).plan.jobs
    rounds = [[ring.step_duration(rank, iteration, 0) for rank in range(8)] for iteration in range(2000)]
    assert 9e6 <= min(map(min, rounds)) < max(map(max, rounds)) <= 11e6
    assert mean(map(mean, rounds)) == pytest.approx(10e6, rel=0.002)
    assert mean(map(max, rounds)) == pytest.approx(9e6 + 2e6 * 8 / 9, rel=0.002)


def test_draws_follow_the_seed_and_not_the_scheme_or_other_jobs(read):
    ring = {"name": "a", "ranks": 2, "jitter": "10%", "stragglers": {"slowdown": 2, "chance": "50%"}, **RING}

    def draws(*jobs, **keys):
        return [read(*jobs, **keys).plan.jobs[-1].step_duration(1, iteration, 0) for iteration in range(3)]

    assert draws(ring) == draws(ring | {"name": "b"}, ring, scheme="cubic") != draws(ring, seed=2)


def test_stragglers_are_slow_always_or_by_chance_and_for_a_whole_iteration(read):
    stragglers = [{"rank": 1, "slowdown": "1.5x"}, {"slowdown": 3, "chance": "5%"}]
    stages = {"microbatches": 2, "forward": "1s", "backward": "1s", "activation": "1kB", "iterations": 1}
    plan = read(job("a", "pipeline", [0, 1], stragglers=stragglers, **stages)).plan
    (pipeline,) = plan.jobs

    def seconds(rank, iteration):
        steps = (index for index, step in enumerate(pipeline.programs[rank]) if step.duration)
        (only,) = {pipeline.step_duration(rank, iteration, index) / 1e9 for index in steps}
        return only

    seen = Counter((seconds(0, iteration), seconds(1, iteration)) for iteration in range(4000))
    expected = {(1, 1.5): 0.95**2, (3, 1.5): 0.95 * 0.05, (1, 4.5): 0.95 * 0.05, (3, 4.5): 0.05**2}
    assert {key: count / 4000 for key, count in seen.items()} == pytest.approx(expected, abs=0.01)
    assert longest_silence(plan) >= 4 * 4.5e9


@pytest.mark.parametrize(("policy", "best"), [("packed", min), ("spread", max)])
def test_placement_matches_brute_force(policy, best):
    chance = random.Random(1)
    for _ in range(150):
        where = sorted(tuple(chance.randrange(2) for _ in range(3)) for _ in range(9))
        positions = {f"h{number}": position for number, position in enumerate(where)}
        use, ranks = Counter({host: chance.choice([0, 0, 1, 2]) for host in positions}), chance.randint(2, 7)

        def groups(hosts, positions=positions):
            return [len({positions[host][:depth] for host in hosts}) for depth in (1, 2, 3)]

        loads = {hosts: sum(use[host] for host in hosts) for hosts in combinations(positions, ranks)}
        least = min(loads.values())
        chosen = place(policy, ranks, positions, use, None)
        assert loads[tuple(chosen)] == least
        assert groups(chosen) == best(groups(hosts) for hosts, total in loads.items() if total == least)


def test_placement_on_real_topologies_avoids_explicit_jobs_and_notes_sharing(read):
    placed, fixed = {"name": "a", "ranks": 4, **RING}, job("b", "ping", [0, 1], iterations=1)
    assert numbers(read(placed, fixed))[0] == [4, 5, 6, 7]
    assert numbers(read(placed | {"placement": "spread"}, fixed))[0] == [2, 4, 8, 12]
    sites = {
        "kind": "cross-dc",
        "sites": 2,
        "site": {"kind": "star", "hosts": 5},
        "wan": {"rate": "1G", "delay": "1ms"},
    }
    assert numbers(read(placed, fixed, topology=sites))[0] == [5, 6, 7, 8]
    full, over = (read(placed | {"count": count, "placement": "random"}) for count in (4, 5))
    assert sorted(host for hosts in numbers(full) for host in hosts) == list(range(16))
    assert not any("share hosts" in note for note in full.notes) and any("'a-4'" in note for note in over.notes)
    assert numbers(full) == numbers(over)[:4] != numbers(read(placed | {"count": 4, "placement": "random"}, seed=2))


def test_copies_arrive_at_a_fixed_gap_or_as_a_poisson_process(read):
    many = job("a", "ping", [0, 1], iterations=1, start="5ms", gap="2ms", count=3, cc="reno")
    jobs = read(many, sets=["jobs.a.gap=1ms"]).plan.jobs
    assert [(j.name, j.start, j.congestion_control) for j in jobs] == [
        (f"a-{n}", (5 + n) * 10**6, "reno") for n in range(3)
    ]
    starts = [item.start for item in read(many | {"count": 1000, "arrivals": "poisson"}).plan.jobs]
    gaps = [after - before for before, after in pairwise(starts)]
    assert (starts[0], mean(gaps), stdev(gaps)) == pytest.approx((5e6, 2e6, 2e6), rel=0.15)


def test_random_arrivals_after_the_end_are_left_out_with_a_note(read):
    many = job("a", "ping", [0, 1], gap="100ms", count=50, arrivals="poisson")
    loaded, longer = read(many, duration="1s"), read(many, duration="1min")
    assert loaded.plan.jobs == tuple(item for item in longer.plan.jobs if item.start < 10**9)
    assert f"Only {len(loaded.plan.jobs)} of the 50 copies" in " ".join(loaded.notes)


def test_the_resolved_file_has_plain_jobs_that_run_the_same_together_or_alone(tmp_path):
    loaded = load(ROOT / "examples/busy-cluster.yaml", seed=7, sets=["jobs.train.placement=random"])
    resolved, saved = loaded.experiment.resolved(), tmp_path / "saved.yaml"
    assert not {"ranks", "placement", "count", "gap", "arrivals"} & {key for item in resolved["jobs"] for key in item}
    saved.write_text(as_yaml(resolved))
    assert load(saved).plan == loaded.plan and load(saved).experiment.resolved() == resolved
    saved.write_text(as_yaml(resolved | {"jobs": [resolved["jobs"][1]]}))
    assert load(saved).plan.jobs == (loaded.plan.jobs[1],)


def test_background_flows_are_poisson_at_the_stated_load_with_the_stated_sizes(read):
    cdf = [["1kB", "20%"], ["11kB", "70%"], ["101kB", "70%"], ["201kB", "100%"]]
    (flows,) = read(job("a", "background", range(3), load="2Gbit/s", size_cdf=cdf), duration="1s").plan.jobs
    sample = list(islice(flows.flows(2, 0), 20_000))
    assert 8e9 * sum(flow.bytes for flow in sample) / sample[-1].arrival == pytest.approx(1e9, rel=0.03)
    gaps = [after.arrival - before.arrival for before, after in pairwise(sample)]
    assert stdev(gaps) == pytest.approx(mean(gaps), rel=0.03)
    for size, share in ((999, 0), (1000, 0.2), (6000, 0.45), (100_000, 0.7), (151_000, 0.85), (201_000, 1)):
        assert mean(flow.bytes <= size for flow in sample) == pytest.approx(share, abs=0.01)


def test_estimates_allow_for_an_incast_and_for_rare_flows(read):
    plan = read(job("a", "incast", range(11), bytes="1MB", iterations=1)).plan
    assert rough_iteration_time(plan, plan.jobs[0]) == pytest.approx(8e6, rel=0.05)
    plan = read(job("a", "background", [0, 1], bytes="1MB", load="80kbit/s"), duration="60min").plan
    assert longest_silence(plan) > 500e9  # ten mean gaps


FILE = """\
topology: {kind: star, hosts: 4}
duration: 1s
jobs:
  - {name: a, kind: ping, ranks: 2, count: 3}
  - name: b
    kind: %s
    %s
    %s
"""
FLOWS = "background\n    ranks: 2"
INCAST = "incast\n    bytes: 1kB"


@pytest.mark.parametrize(
    ("kind", "first", "second", "words"),
    [
        ("ping", "", "", ":5: jobs[1]: `hosts` is missing"),
        ("ping", "ranks: 3", "", ":7: jobs[1].ranks: 3 is too many"),
        ("ping", "hosts: [h0, h1]", "ranks: 2", ":8: jobs[1].ranks: `hosts` already places"),
        ("ping", "ranks: 2", "placement: spred", ":8: jobs[1].placement: 'spred' is not a choice here. Did you mean"),
        ("ping", "ranks: 2", "gap: 1ms", ":8: jobs[1].gap: it spaces out the copies"),
        ("ping", "ranks: 2", "cc: nonsense", ":8: jobs[1].cc: the guest has no"),
        ("ping\n    ranks: 2", "count: 3", "gap: 0.5s", ":9: jobs[1].gap: 'b-2' would arrive at 1s"),
        ("ping\n    ranks: 2", "count: 3", "arrivals: poisson", ":9: jobs[1].arrivals: `gap` is missing"),
        ("ping", "ranks: 2", "count: 998", ":8: jobs[1].count: that makes over 1000 jobs"),
        ("ping\n    ranks: 2", "", "\n  - {name: a-1, kind: ping, ranks: 2}", ":10: jobs[2].name: two jobs are called"),
        (INCAST, "ranks: 5", "", ":8: jobs[1].ranks: the topology has only 4 hosts"),
        (INCAST, "ranks: 2", "jitter: 5", ":9: jobs[1].jitter: '5' has no unit. Did you mean '5%'?"),
        (INCAST, "ranks: 2", "stragglers: [{rank: 2, slowdown: 2}]", ":9: jobs[1].stragglers[0].rank: the job has no"),
        (INCAST, "ranks: 2", "stragglers: {slowdown: 0.5}", ":9: jobs[1].stragglers"),
        (FLOWS, "bytes: 1kB", "load: 0.3", ":9: jobs[1].load: '0.3' has no unit"),
        (FLOWS, "bytes: 1kB", "load: 0%", ":9: jobs[1].load: '0%' is out of range"),
        (FLOWS, "bytes: 1B", "load: 50%", ":9: jobs[1].load: that is about"),
        (FLOWS, "load: 5%", "", ":5: jobs[1]: `bytes` is missing"),
        (FLOWS, "load: 5%", "iterations: 3", ":9: jobs[1].iterations: background flows last until"),
        (FLOWS, "load: 5%", "size_cdf: [[1kB, 90%], [1MB, 10%]]", ":9: jobs[1].size_cdf: [1MB, 10%] is below"),
        (FLOWS, "load: 5%", "size_cdf: [[1kB, 50%], [1MB, 50%]]", ":9: jobs[1].size_cdf: it ends at 50%"),
        (FLOWS, "load: 5%", "size_cdf: [[1kB, 0.5], [1MB, 1]]", ":9: jobs[1].size_cdf[0][1]: '0.5' has no unit"),
        (FLOWS, "load: 5%", "size_cdf: [1kB, 100%]", ":9: jobs[1].size_cdf: it is not a file or a list of [size,"),
        (FLOWS, "load: 5%\n    bytes: 1kB", "size_unit: 1kB", ":10: jobs[1].size_unit: it is for the sizes in a file"),
    ],
)
def test_errors_name_the_entry_as_it_was_written(tmp_path, kind, first, second, words):
    (tmp_path / "e.yaml").write_text(FILE % (kind, first, second))
    with pytest.raises(InputError) as error:
        load(tmp_path / "e.yaml", clock="virtual")
    assert f"e.yaml{words}" in str(error.value)


def test_background_flows_need_something_to_end_them(read):
    with pytest.raises(InputError, match="nothing would end these flows"):
        read(job("a", "background", [0, 1], bytes="1MB", load="5%"))
