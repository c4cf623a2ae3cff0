"""CADDS and its baselines on the simulator, checked from the schedules alone."""

import itertools
import math
import random
from dataclasses import replace

import pytest
from schedule_checker import check_same_past, check_schedule

from trainbed.schedulers.broker import planning
from trainbed.schedulers.broker.booking_policy import Terms
from trainbed.schedulers.broker.brokering import POLICIES, run_broker
from trainbed.schedulers.broker.cadds import Cadds
from trainbed.schedulers.broker.market import Market, Offer, Site
from trainbed.schedulers.broker.prices import Prices
from trainbed.schedulers.broker.quotes import answer
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import make_job

HOUR = 3600
RESTLESS = """
from trainbed.schedulers.cluster.policy import Policy

class Restless(Policy):
    '''Moves every job to another pool whenever one arrives, and never looks at a price.'''
    turn = 0

    def schedule(self, state):
        for job in state.running if state.arrived else ():
            state.stop(job)
        for job in state.waiting:
            self.turn += 1
            pool = state.pools[self.turn % len(state.pools)]
            if state.free_count(pool):
                state.start(job, min(job.gpus, state.free_count(pool)), pool=pool)
"""


class Case:
    """A seeded market and trace. It keeps its own price lists, an entry an hour."""

    def __init__(self, seed, jobs=12):
        draw = random.Random(seed)
        self.hourly, sites = {}, []
        for name in "abc":
            offers = []
            for gpu in draw.sample(["T4", "V100", "A100"], draw.randint(1, 2)):
                hourly = self.hourly[name, gpu] = [draw.uniform(0.5, 4) for _ in range(draw.choice([1, 3]))]
                prices = Prices([(hour * HOUR, price) for hour, price in enumerate(hourly)], len(hourly) * HOUR)
                offers.append(Offer(Pool(name, gpu, draw.choice([2, 4, 6]), 4), prices))
            sites.append(Site(name, name, tuple(offers), 1e9, 0.05))
        self.market = Market(tuple(sites), draw.choice([0, 30, 400]), "a", None)
        self.budget = draw.choice([None, 15, 40, 100])
        self.jobs, arrival = [], 0.0
        for index in range(jobs):
            arrival += draw.choice([0, draw.expovariate(1 / 900)])
            duration = draw.uniform(200, 6000)
            terms = {"deadline": arrival + duration * draw.uniform(0.4, 4), "budget": draw.choice([None, None, 2, 8])}
            model, gpus = draw.choice(["resnet50", "bert", "vgg16"]), draw.choice([1, 2, 3, 4])
            self.jobs.append(make_job(f"j{index}", arrival, gpus, duration, model=model, data_bytes=8e9, **terms))

    def run(self, policy, jobs=None):
        return run_broker(jobs or self.jobs, policy, Terms(self.market, self.budget))

    def rent(self, cluster, gpu, start, end):
        hourly = self.hourly[cluster, gpu]
        hours = range(int(start // HOUR), int(end // HOUR) + 1)
        return sum((min(end / HOUR, h + 1) - max(start / HOUR, h)) * hourly[h % len(hourly)] for h in hours)

    def check(self, schedule):
        check_schedule(
            schedule,
            self.jobs,
            jobs_a_gpu=1,
            restart_s=self.market.restart_s,
            transfer_s=lambda job, cluster: 64 * (cluster != "a"),
            budget=self.budget,
            job_budgets=True,
        )
        total = 0.0
        for outcome in schedule.outcomes:
            cost = sum(len(s.gpus) * self.rent(s.cluster, s.gpu_type, s.start_s, s.end_s) for s in outcome.segments)
            for transfer in outcome.transfers:
                gigabytes = (transfer.end_s - transfer.start_s) / 8
                assert round(gigabytes, 4) in (8, round(8 + outcome.job.checkpoint_bytes / 1e9, 4))
                cost += 0.05 * gigabytes
            assert outcome.cost == pytest.approx(cost)
            assert cost <= (outcome.job.budget or math.inf) + 1e-8
            total += cost
        assert total <= (self.budget or math.inf) + 1e-8


@pytest.mark.parametrize("policy", POLICIES)
def test_schedules_are_sound_within_budget_and_on_time(policy):
    met = refused = 0
    for seed in range(12):
        case = Case(seed)
        run = case.run(policy)
        case.check(run.schedule)
        assert all(each.end_s <= each.job.deadline + 1e-6 for each in run.schedule.finished), seed
        assert all(each.cost == 0 and ": " in each.refusal for each in run.schedule.refused), seed
        assert run.on_time == len(run.schedule.finished)
        met, refused = met + run.on_time, refused + len(run.schedule.refused)
    assert min(met, refused) > 20


def test_schedules_stay_sound_when_cadds_moves_bookings_and_looks_again(monkeypatch):
    seen, accept = set(), Cadds._accept

    def watch(policy, state, proposal):
        for job in proposal.plans:
            if job in policy.plans:
                seen.add("running" if job in state.running else "waiting")
            elif job.arrival < state.now:
                seen.add("put off")
        accept(policy, state, proposal)

    monkeypatch.setattr(Cadds, "_accept", watch)
    for seed in range(50, 60):
        case = Case(seed, 25)
        schedule = case.run("cadds").schedule
        case.check(schedule)
        assert all(each.end_s <= each.job.deadline + 1e-6 for each in schedule.finished), seed
    assert seen == {"running", "waiting", "put off"}


def test_a_users_policy_is_held_to_the_budgets(tmp_path):
    (tmp_path / "mine.py").write_text(RESTLESS)
    reasons = set()
    for seed in range(12):
        case = Case(seed)
        run = case.run(f"{tmp_path}/mine.py:Restless")
        case.check(run.schedule)
        reasons |= set(run.refusals)
    assert reasons == {"over its own budget", "over the shared budget"}


@pytest.mark.parametrize("policy", POLICIES)
def test_later_arrivals_change_nothing_before_them(policy):
    for seed in range(4):
        case = Case(seed)
        cut = max(job.arrival for job in case.jobs[:8]) + 1e-3
        early = [job for job in case.jobs if job.arrival < cut]
        check_same_past(case.run(policy).schedule, case.run(policy, early).schedule, cut)


def cheapest_by_brute_force(case, job):
    """Over every cluster, and every choice for each third of the time and each price within it."""
    best = math.inf
    for site in case.market.sites:
        ready, fee = (0, 0) if site.name == "a" else (64, 0.4)
        shapes = [
            (pool.gpu_type, gpus)
            for pool, _ in site.offers
            for gpus in (1, 2, 4)
            if gpus <= pool.gpus and job.rate(pool.gpu_type, gpus)
        ]
        edges = {ready + (job.deadline - ready) * third / 3 for third in range(4)}
        if job.deadline > HOUR and any(len(case.hourly[site.name, gpu]) > 1 for gpu, _ in shapes):
            edges.add(HOUR)
        slots = list(itertools.pairwise(sorted(edges)))
        rates = {shape: job.rate(*shape) for shape in shapes}
        for choice in itertools.product([None, *shapes], repeat=len(slots)):
            left, cost, trains_from = job.iterations, fee, None
            for (start, end), before, shape in zip(slots, (None, *choice), choice, strict=False):
                if shape:
                    if shape != before:
                        trains_from = start + (0 if trains_from is None else case.market.restart_s)
                    finish = max(start, trains_from) + left / rates[shape]
                    cost += shape[1] * case.rent(site.name, shape[0], start, min(end, finish))
                    if finish <= end:
                        best = min(best, cost)
                        break
                    left -= max(0, end - max(start, trains_from)) * rates[shape]
    return best


def test_one_jobs_plan_is_the_cheapest_there_is(monkeypatch):
    monkeypatch.setattr(planning, "EVEN_SLOTS", 3)
    changed = 0
    for seed in range(12):
        case, draw = Case(seed), random.Random(seed)
        case.budget = None
        job = make_job("one", 0, 2, draw.uniform(2000, 9000), deadline=draw.uniform(2500, 7000), data_bytes=8e9)
        run, best = case.run("cadds", [job]), cheapest_by_brute_force(case, job)
        assert (run.schedule.cost if run.on_time else math.inf) == pytest.approx(best), seed
        changed += run.schedule.outcomes[0].restarts > 0
    assert changed >= 2


def test_the_nearest_deadline_and_budget_work_and_nothing_less_does():
    offered = 0
    for seed in range(8):
        case = Case(seed)
        job = case.jobs[3]
        job = replace(
            job, deadline=job.arrival + job.duration * [0.05, 0.7][seed % 2], budget=[None, 0.01, 3][seed % 3]
        )
        found = answer(job, case.market)

        def met(seconds, budget, job=job, case=case):
            return run_broker(
                [replace(job, deadline=job.arrival + seconds, budget=budget)], "cadds", Terms(case.market)
            )

        assert bool(found.plan) == bool(met(job.deadline - job.arrival, job.budget).on_time) != bool(found.alternatives)
        for seconds, budget, cluster in found.alternatives:
            run = met(seconds, budget)
            assert run.on_time
            assert run.schedule.outcomes[0].segments[0].cluster == cluster
            assert not met(seconds, budget - 0.01).on_time
            limit = None if seconds == found.alternatives[0].deadline_s else budget
            assert seconds - 1 < job.deadline - job.arrival or not met(seconds - 1, limit).on_time
            offered += 1
    assert offered >= 8


def one_cluster(gpus, steps=((0, 1.0),)):
    return Market((Site("a", "a", (Offer(Pool("a", "V100", gpus), Prices(steps)),), 1e9, 0),), 30, "a", None)


@pytest.mark.parametrize(("place", "hours"), [(0, 18), (6, 9)])
def test_one_costly_job_does_not_displace_many_cheap_ones(place, hours):
    sizes = [1] * 20
    sizes.insert(place, hours)
    jobs = [make_job(f"j{i}", i * 60, 1, size * HOUR, deadline=50 * HOUR) for i, size in enumerate(sizes)]
    cadds, fifo = (run_broker(jobs, name, Terms(one_cluster(32), 20)) for name in ("cadds", "fifo"))
    assert (cadds.on_time, fifo.on_time) == (20, 21 - hours)
    assert cadds.refusals == {"would displace cheaper jobs": 1}


def test_a_known_period_frees_the_money_near_its_end():
    """The last job has no time to wait and see whether others come."""
    jobs = [make_job(f"j{i}", i * HOUR, 1, size * HOUR, deadline=10 * HOUR) for i, size in enumerate([1] * 6 + [4])]
    met = [run_broker(jobs, "cadds", Terms(one_cluster(8), 10.01, period)).on_time for period in (None, 6 * HOUR)]
    assert met == [6, 7]


def test_cadds_pauses_through_a_dear_hour():
    market = one_cluster(1, [(0, 1.0), (HOUR, 9.0), (2 * HOUR, 1.0)])
    run = run_broker([make_job("j", 0, 1, 1.5 * HOUR, deadline=3 * HOUR)], "cadds", Terms(market))
    assert run.schedule.cost == pytest.approx(1.5 + 30 / HOUR)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_deadline_and_budget_with_nothing_to_spare_are_met(policy):
    jobs = [make_job(f"j{i}", 0.1, 1, HOUR, deadline=0.1 + (i + 1) * HOUR, budget=1) for i in range(3)]
    assert run_broker(jobs, policy, Terms(one_cluster(1), 3)).on_time == 3
