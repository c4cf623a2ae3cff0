"""Castor and its baselines against the checker, brute force, queueing theory and torch."""

import math
import random
from dataclasses import replace
from functools import cache

import pytest
from schedule_checker import check_same_past, check_schedule

from trainbed.schedulers.cluster.baselines import Tiresias
from trainbed.schedulers.cluster.castor import Castor
from trainbed.schedulers.cluster.comparing import POLICIES
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job, make_job
from trainbed.schedulers.cluster.pair_rule import mean_if_sharing, mean_if_waiting
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.simulator import simulate
from trainbed.schedulers.cluster.speeds import Sharer, Speeds, gpu_memory
from trainbed.schedulers.cluster.world import World

MODELS = ("resnet18", 64), ("resnet50", 128), ("bert", 96), ("vgg16", 32), ("yolov3", 32)


def run(jobs, gpus, policy, slowdown=1.5, restart_s=30.0, **options):
    policy = POLICIES[policy]() if isinstance(policy, str) else policy
    return simulate(jobs, [Pool("c", "V100", gpus, 4)], World(restart_s, slowdown), policy, **options)


def with_pairs(jobs, slowdowns):
    """The same jobs, with `slowdowns(one, other)` as the measured figures of every pair of sub-batches."""
    sharers = sorted(
        {Sharer(j.model, j.sub_batch(j.gpus, s), j.gpus) for j in jobs for s in j.step_choices("V100", j.gpus)}
    )
    pairs = {}
    for index, one in enumerate(sharers):
        for other in sharers[index + 1 :]:
            if found := slowdowns(one, other):
                pairs["V100", one, other], pairs["V100", other, one] = found, found[::-1]
    speeds = {job.speeds: Speeds(job.speeds.facts, job.batch, pairs=pairs) for job in jobs}
    return [replace(job, speeds=speeds[job.speeds]) for job in jobs]


@cache  # jobs keep the speeds that have been worked out for them
def random_case(seed, count=40):
    chance = random.Random(seed)
    gpus, jobs, arrival = chance.choice((1, 3, 8, 14)), [], 0.0
    for index in range(count):
        # Round figures make arrivals, ends and timers fall on the same instant.
        arrival += chance.choice((0, 100, chance.expovariate(1 / 300)))
        size, (model, sub_batch) = min(gpus, chance.choice((1, 1, 1, 2, 4, 6))), chance.choice(MODELS)
        duration = chance.choice((100, 3600, chance.lognormvariate(6, 2)))
        jobs.append(make_job(f"j{index}", arrival, size, duration, model=model, batch=sub_batch * size))
    if seed % 2:
        jobs = with_pairs(jobs, lambda *_: chance.random() < 0.3 and (chance.uniform(1, 3), chance.uniform(1, 3)))
    return jobs, gpus, chance.choice((1.0, 1.2, 1.5, 2.2))


@pytest.mark.parametrize("policy", POLICIES)
def test_the_checker_passes_every_schedule_and_the_future_changes_nothing(policy):
    shares = policy in ("castor", "castor-pair", "sjf-ffs")
    shared = accumulated = restarts = 0
    for seed in range(16):
        jobs, gpus, slowdown = random_case(seed)
        schedule = run(jobs, gpus, policy, slowdown)
        rules = {"jobs_a_gpu": 1 + shares, "slowdown": slowdown, "restart_s": 30, "preemptive": policy == "tiresias"}
        check_schedule(schedule, jobs, **rules)
        assert not schedule.refused
        cut = jobs[random.Random(seed).randrange(10, 40)].arrival
        check_same_past(schedule, run([job for job in jobs if job.arrival < cut], gpus, policy, slowdown), cut)
        for outcome in schedule.outcomes:
            shared += any(segment.partners for segment in outcome.segments)
            accumulated += len({segment.steps for segment in outcome.segments}) > 1
            restarts += outcome.restarts
    assert (shared > 0, accumulated > 0, restarts > 0) == (shares, shares, policy == "tiresias")


class Erratic(Policy):
    def __init__(self, seed):
        self.chance = random.Random(seed)

    def schedule(self, state):
        for job in state.running:
            if self.chance.random() < 0.2:
                state.stop(job)
        for job in state.waiting:
            pool, count = self.chance.choice(state.pools), self.chance.randint(1, 3)
            if count <= state.free_count(pool):
                state.start(job, count, pool=pool)
        if state.waiting:
            state.wake_at(state.now + 500)


class Priced(World):
    def price(self, pool, start_s, end_s):
        return (end_s - start_s) * (0.002 if pool.gpu_type == "A100" else 0.001)

    def transfer(self, job, last_cluster, cluster, now):
        return 70.0, 0.5


def test_jobs_that_move_between_clusters_pay_for_it():
    pools = [Pool("east", "V100", 4), Pool("east", "A100", 3), Pool("west", "V100", 5, 2)]
    for seed in range(10):
        jobs = random_case(seed, 20)[0]
        schedule = simulate(jobs, pools, Priced(restart_s=45), Erratic(seed))
        check_schedule(
            schedule,
            jobs,
            jobs_a_gpu=1,
            restart_s=45,
            transfer_s=lambda job, cluster: 70,
            price=lambda s: (s.end_s - s.start_s) * len(s.gpus) * {"A100": 0.002, "V100": 0.001}[s.gpu_type],
        )
        with pytest.raises(AssertionError, match="budget"):
            check_schedule(schedule, jobs, budget=schedule.cost - 0.01)


@pytest.mark.parametrize(
    ("change", "rules", "fault"),
    [
        ({"gpus": (0,)}, {"jobs_a_gpu": 1}, "over-committed"),
        ({"gpus": (2,)}, {}, "does not exist"),
        ({"end_s": 190.0}, {}, "work lost"),
        ({"end_s": 210.0}, {}, "work lost or invented"),
        ({"iterations_per_s": 20.0, "end_s": 150.0}, {}, "wrong speed"),
        ({"start_s": 50.0, "end_s": 150.0}, {}, "before it arrives"),
        ({"sub_batch": 16}, {}, "batch is changed"),
        ({"cost": 1.0}, {"price": lambda segment: 0}, "charged wrongly"),
        ({}, {"transfer_s": lambda job, cluster: 5}, "before its data"),
    ],
)
def test_the_checker_finds_faults(change, rules, fault):
    jobs = [make_job("a", 0, 1, 1000), make_job("b", 100, 1, 100)]
    schedule = run(jobs, 2, "fifo")
    a, b = schedule.outcomes
    broken = replace(schedule, outcomes=(a, replace(b, segments=(replace(b.segments[0], **change),))))
    with pytest.raises(AssertionError, match=fault):
        check_schedule(broken, jobs, **rules)


def test_the_checker_sees_a_restart_in_place_and_idling():
    class Blinks(Policy):
        def schedule(self, state):
            for job in state.running:
                state.stop(job)
            for job in state.waiting:
                state.start(job)

    jobs = [make_job("a", 0, 1, 1000), make_job("b", 100, 1, 2000)]
    schedule = run(jobs, 2, Blinks(), restart_s=30, placer=lambda state, job, pool, count: [jobs.index(job)])
    check_schedule(schedule, jobs, restart_s=30)
    with pytest.raises(AssertionError, match="preempted"):
        check_schedule(schedule, jobs, restart_s=30, preemptive=False)
    with pytest.raises(AssertionError, match="idles"):
        check_schedule(schedule, jobs, restart_s=29)


def test_the_checker_holds_speeds_to_the_trace(monkeypatch):
    monkeypatch.setattr(Job, "rate", lambda *_: 2.0)
    jobs = [make_job("a", 0, 1, 1000, iterations=1000)]
    with pytest.raises(AssertionError, match="trace's speed"):
        check_schedule(run(jobs, 1, "fifo"), jobs)


def test_tiresias_preempts_at_its_threshold_and_the_checker_sees_it():
    jobs = [make_job("long", 0, 2, 5000), make_job("short", 100, 1, 200)]
    schedule = run(jobs, 2, Tiresias(threshold=1000), restart_s=40)
    assert [outcome.end_s for outcome in schedule.outcomes] == pytest.approx([5240, 700])
    with pytest.raises(AssertionError, match="preempted"):
        check_schedule(schedule, jobs, preemptive=False)
    with pytest.raises(AssertionError, match="for free"):
        check_schedule(schedule, jobs, restart_s=41)
    with pytest.raises(AssertionError, match="changed the past"):
        check_same_past(schedule, run(jobs, 2, "fifo"), 600)


def test_fifo_on_one_gpu_follows_lindleys_recursion():
    jobs = [replace(job, gpus=1) for job in random_case(2)[0]]
    end = 0.0
    for job, outcome in zip(jobs, run(jobs, 1, "fifo").outcomes, strict=True):
        end = max(end, job.arrival) + job.duration
        assert outcome.end_s == pytest.approx(end)


def mean_when_starting_at(start, a, b, xa, xb):
    """Played out piece by piece, with none of the rule's algebra."""
    if start >= b:
        return (b + start + a) / 2
    together = min(a * xa, (b - start) * xb)
    ends = (start + together + (left - together / slowdown) for left, slowdown in ((a, xa), (b - start, xb)))
    return sum(ends) / 2


def test_the_pair_rule_matches_brute_force_over_start_times():
    chance = random.Random(1)
    for _ in range(400):
        a, b, xa, xb = (*(chance.lognormvariate(5, 1.5) for _ in "ab"), *(chance.uniform(1, 3) for _ in "ab"))
        means = [mean_when_starting_at(b * step / 100, a, b, xa, xb) for step in range(121)]
        assert (mean_if_sharing(a, b, xa, xb), mean_if_waiting(a, b)) == pytest.approx((means[0], means[100]))
        assert min(mean_if_sharing(a, b, xa, xb), mean_if_waiting(a, b)) == pytest.approx(min(means))


class StartsAt(Policy):
    def __init__(self, time_s, steps, host_steps=None):
        self.time_s, self.steps, self.host_steps = time_s, steps, host_steps

    def schedule(self, state):
        for job in state.waiting:
            if state.free_count():
                state.start(job)
            elif state.now >= self.time_s:
                state.set_steps(state.running[0], self.host_steps)
                state.start(job, [0], steps=self.steps)
            else:
                state.wake_at(self.time_s)
        if state.ended and state.running:
            state.set_steps(state.running[0])


@pytest.mark.parametrize(("policy", "cuts_host"), [("castor", True), ("castor-pair", False)])
def test_castor_finds_the_best_start_and_sub_batches_of_two_jobs(policy, cuts_host):
    chosen, hosts_cut = set(), 0
    for seed in range(40):
        chance = random.Random(seed)
        host = make_job("b", 0, 1, chance.uniform(200, 3000), model="resnet50", batch=chance.choice((32, 100, 140)))
        guest = make_job("a", 100, 1, chance.uniform(50, 2000), model="vgg16", batch=chance.choice((16, 64, 96)))
        slowdown = chance.uniform(1, 2)
        fitting = [
            (own, its)
            for own in guest.step_choices("V100", 1)
            for its in (host.step_choices("V100", 1)[:3] if cuts_host else [1])
            if guest.memory(1, own) + host.memory(1, its) <= gpu_memory("V100")
        ]
        starts = [100 + (host.duration - 100) * step / 8 for step in range(8)]
        plans = [(1e9, None), *((start, *steps) for start in starts for steps in fitting)]
        best = min(run([host, guest], 1, StartsAt(*plan), slowdown).mean_jct_s for plan in plans)
        schedule = run([host, guest], 1, policy, slowdown)
        assert schedule.mean_jct_s == pytest.approx(best)
        first = schedule.outcomes[1].segments[0]
        chosen.add((bool(first.partners), first.steps > 1))
        hosts_cut += any(segment.steps > 1 for segment in schedule.outcomes[0].segments)
    assert chosen == {(False, False), (True, False), (True, True)} and bool(hosts_cut) == cuts_host


def test_castor_picks_the_partner_and_sub_batch_that_were_measured_to_suit():
    jobs = [
        make_job("clashes", 0, 1, 1000, model="vgg16"),
        make_job("suits", 0, 1, 1000, model="resnet50"),
        make_job("guest", 10, 1, 900, model="resnet18", batch=64),
    ]
    jobs = with_pairs(
        jobs,
        lambda one, other: (1.05, 1.05) if (one[:2], other.model) == (("resnet18", 32), "resnet50") else (2.5, 2.5),
    )
    castor, first_fit = (run(jobs, 2, policy).outcomes[2].segments[0] for policy in ("castor", "sjf-ffs"))
    assert (castor.partners, castor.sub_batch, castor.slowdown_measured) == (("suits",), 32, True)
    assert (first_fit.partners, first_fit.sub_batch) == (("clashes",), 64)


def test_a_smaller_sub_batch_does_not_escape_a_measured_slowdown():
    jobs = [make_job("a", 0, 1, 9000, model="resnet50", batch=16), make_job("b", 1, 1, 900, model="vgg16", batch=16)]
    jobs = with_pairs(jobs, lambda one, other: one.sub_batch == other.sub_batch == 16 and (3.0, 3.0))
    guest = run(jobs, 1, "castor").outcomes[1].segments[0]
    assert (guest.sub_batch, guest.slowdown) == (16, 3)


def test_a_measured_pair_does_not_show_that_larger_sub_batches_fit():
    a, b = with_pairs(
        [make_job("a", 0, 1, 9, model="resnet50", batch=128), make_job("b", 0, 1, 9, model="vgg16", batch=96)],
        lambda one, other: max(one.sub_batch, other.sub_batch) < 4 and (3.0, 3.0),
    )
    pair = a, 1, b, 1, Pool("c", "V100", 1)
    assert (World().slowdown(*pair), World().fit(*pair)) == (3, False)


class PlainPairRule(Policy):
    """For jobs of one GPU: the rules as written, looking at everything at every event."""

    def schedule(self, state):
        for job in state.running:
            if not state.partners(job) and state.steps(job) != job.step_choices("V100", 1)[0]:
                state.set_steps(job)
        for job in sorted(state.waiting, key=state.seconds_left):
            if state.free_count():
                state.start(job)
            elif offers := list(self.offers(state, job)):
                _, gpus, steps = min(offers)
                state.start(job, gpus, steps=steps)

    def offers(self, state, job):
        world, pool = state.world, state.pools[0]
        for host in (host for host in state.running if not state.partners(host)):
            a, b, its = state.seconds_left(job), state.seconds_left(host), state.steps(host)
            for steps in (s for s in job.step_choices("V100", 1) if world.fit(job, s, host, its, pool)):
                xa = world.slowdown(job, steps, host, its, pool) * job.rate("V100", 1) / job.rate("V100", 1, steps)
                mean = mean_when_starting_at(0, a, b, xa, world.slowdown(host, its, job, steps, pool))
                if mean < mean_when_starting_at(b, a, b, 1, 1) * (1 - 1e-9):
                    yield mean, state.gpus_of(host), steps


def test_the_pair_rules_short_cuts_change_no_decision():
    for seed in range(6):
        chance = random.Random(seed)
        jobs = [
            make_job(f"j{i}", chance.uniform(0, 3000), 1, chance.lognormvariate(6, 1), model=model, batch=batch)
            for i, (model, batch) in enumerate(chance.choices(MODELS, k=50))
        ]
        jobs = with_pairs(jobs, lambda *_, c=chance: c.random() < 0.2 and (c.uniform(1, 3), c.uniform(1, 3)))
        slowdown = chance.uniform(1.1, 2.2)
        plain = run(jobs, 4, PlainPairRule(), slowdown)
        assert run(jobs, 4, "castor-pair", slowdown).jcts_s == pytest.approx(plain.jcts_s)


def small(name, arrival, gpus, duration):
    return make_job(name, arrival, gpus, duration, model="resnet18")


def starts(jobs, gpus, policy, slowdown=1.5):
    return {o.job.name: o.segments[0] for o in run(jobs, gpus, policy, slowdown).outcomes}


def test_castor_waits_for_a_gpu_that_is_free_sooner_than_its_partners():
    jobs = [small("long", 0, 1, 9000), small("ending", 0, 1, 110), small("guest", 100, 1, 1000)]
    guest = starts(jobs, 2, "castor", 1.8)["guest"]
    assert (guest.start_s, guest.partners) == (pytest.approx(110), ())
    assert starts(jobs, 2, "castor-pair", 1.8)["guest"].partners == ("long",)


@pytest.mark.parametrize(("slowdown", "shares"), [(1.5, True), (2.2, False)])
def test_castor_shares_for_the_queues_sake_only_where_that_adds_throughput(slowdown, shares):
    jobs = [small("host", 0, 1, 1000), *(small(f"j{i}", 1, 1, 2000) for i in range(8))]
    castor, pair, sjf = (run(jobs, 1, policy, slowdown).mean_jct_s for policy in ("castor", "castor-pair", "sjf"))
    assert bool(starts(jobs, 1, "castor", slowdown)["j0"].partners) == shares
    assert pair == pytest.approx(sjf) and (castor < 0.9 * sjf if shares else castor == pytest.approx(sjf))


def test_castor_lets_a_job_pass_a_wide_one_only_if_it_ends_in_the_gap():
    jobs = [small("host", 0, 1, 1000), small("wide", 1, 2, 900), small("long", 2, 1, 5000), small("brief", 3, 1, 50)]
    found = starts(jobs, 2, "castor", 3)
    assert [found[name].start_s for name in ("brief", "wide", "long")] == pytest.approx([3, 1000, 1900])


def test_castor_joins_a_job_that_is_slowed_already():
    hosts = [small("narrow", 0, 1, 5000), small("wide", 0, 3, 9000)]
    found = starts([*hosts, small("first", 1, 2, 500), small("second", 3, 1, 400)], 4, "castor")
    assert found["first"].partners == found["second"].partners == ("wide",)


def test_castors_index_of_running_jobs_agrees_with_the_cluster():
    class Audited(Castor):
        def schedule(self, state):
            super().schedule(state)
            busy = filter(None, map(state.jobs_on, range(state.pools[0].gpus)))
            assert self._free_from == sorted(max(map(state.expected_end, jobs)) for jobs in busy)
            listed = {one.job: (one.ends_s, one.unshared, one.steps) for ones in self._groups.values() for one in ones}
            assert listed == {
                job: (state.expected_end(job), unshared, state.steps(job))
                for job in state.running
                if (unshared := state.unshared_gpus(job))
            }

    for seed in range(12):
        jobs, gpus, slowdown = random_case(seed)
        run(jobs, gpus, Audited(), slowdown)


@pytest.mark.parametrize("policy", ["castor-pair", "sjf-ffs"])
def test_remembering_searches_changes_no_schedule(policy):
    class Forgetful(dict):
        def __setitem__(self, key, value):
            pass

    for seed in range(12):
        jobs, gpus, slowdown = random_case(seed)
        forgetful = POLICIES[policy]()
        forgetful._searches = Forgetful()
        assert run(jobs, gpus, policy, slowdown).jcts_s == run(jobs, gpus, forgetful, slowdown).jcts_s


def test_jobs_are_packed_on_few_nodes_unless_a_placer_chooses():
    jobs = [make_job(name, 0, gpus, 100) for name, gpus in (("a", 3), ("b", 2), ("c", 1), ("d", 6))]
    placed = [outcome.segments[0].gpus for outcome in run(jobs, 12, "fifo").outcomes]
    assert placed == [(0, 1, 2), (4, 5), (3,), (6, 7, 8, 9, 10, 11)]
    last = run(jobs, 12, "castor", placer=lambda state, job, pool, count: state.free_gpus(pool)[-count:])
    # Castor starts them by GPU-time: c, b, a, d.
    assert [outcome.segments[0].gpus for outcome in last.outcomes] == [(6, 7, 8), (9, 10), (11,), (0, 1, 2, 3, 4, 5)]


@pytest.mark.parametrize(("policy", "batch"), [("castor", 192), ("castor-pair", 192), ("castor-pair", 200)])
def test_torch_learns_the_same_weights_from_castors_sub_batches(policy, batch):
    import torch

    jobs = [
        make_job("b", 0, 2, 9000, model="resnet50", batch=240),
        make_job("a", 1, 2, 500, model="vgg16", batch=batch),
    ]
    outcomes = run(jobs, 2, policy, 1.1).outcomes
    # Castor cuts the running job's sub-batch here, and the pair rule the waiting job's.
    ((batch, chosen),) = [(o.job.batch, s) for o in outcomes for s in o.segments if s.partners and s.steps > 1]

    def train(ranks, sub_batch, steps):
        torch.manual_seed(0)
        layers = torch.nn.Linear(8, 16), torch.nn.LayerNorm(16), torch.nn.Tanh(), torch.nn.Linear(16, 3)
        model = torch.nn.Sequential(*layers).double()
        for _ in range(8):
            inputs, labels = torch.randn(batch, 8).double(), torch.randint(3, (batch,))
            model.zero_grad()
            for share in torch.arange(batch).chunk(ranks):
                passes = share.split(sub_batch)
                assert len(passes) == steps
                for rows in passes:
                    # Summed, so that a short last pass weighs no more than its samples.
                    loss = torch.nn.functional.cross_entropy(model(inputs[rows]), labels[rows], reduction="sum")
                    (loss / batch).backward()
            with torch.no_grad():
                for weights in model.parameters():
                    weights -= 0.5 * weights.grad
        return torch.nn.utils.parameters_to_vector(model.parameters())

    accumulated = train(len(chosen.gpus), chosen.sub_batch, chosen.steps)
    assert math.isclose((accumulated - train(1, batch, 1)).abs().max().item(), 0, abs_tol=1e-12)
