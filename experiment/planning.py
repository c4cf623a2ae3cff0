"""From a valid experiment to its plan, with the checks that need more than one key."""

from collections.abc import Iterator
from dataclasses import replace

from trainbed.controller.schemes import load_scheme
from trainbed.core.errors import InputError, KeyPath, SettingError, suggest
from trainbed.core.scheme import Scheme
from trainbed.core.units import format_rate, format_size, format_time
from trainbed.experiment.schema import Experiment
from trainbed.experiment.topology_schema import MAX_HOSTS
from trainbed.model.plan import Clock, Plan, SchemeSettings, TcpSettings, describe_cluster
from trainbed.model.stages import delay_stage, shaping_error
from trainbed.topologies.builders import Draft
from trainbed.topologies.network import Link, LinkSettings, Network
from trainbed.topologies.sizing import with_queue_sizes

_MAX_SHAPING_ERROR = 0.01


def make_plan(experiment: Experiment, clock: Clock) -> tuple[Plan, list[str]]:
    """The plan, and notes on settings that it will not honour."""
    network = _network(experiment)
    _check_jobs(experiment, network)
    for index, host in enumerate(experiment.capture):
        _check_host(host, network, ("capture", index))
    jobs = tuple(job.compile() for job in experiment.jobs)
    try:
        scheme = load_scheme(experiment.scheme, describe_cluster(network, jobs, experiment.seed))
    except InputError as error:
        raise SettingError(("scheme",), str(error)) from None
    plan = Plan(
        network=network,
        jobs=jobs,
        scheme=SchemeSettings(experiment.scheme, scheme.congestion_control, bool(scheme.ecn), tuple(scheme.queues)),
        tcp=TcpSettings(**dict(experiment.tcp)),
        clock=clock,
        seed=experiment.seed,
        noise=experiment.noise,
        batch_reads=experiment.batch_reads and clock == "virtual",
        control_delay=experiment.control_delay,
        duration=experiment.duration,
        sample_interval=experiment.sample_interval,
        captures=tuple(dict.fromkeys(experiment.capture)),
    )
    return plan, list(_notes(plan, scheme))


def _network(experiment: Experiment) -> Network:
    topology = experiment.topology
    if topology.host_count() > MAX_HOSTS:
        raise SettingError(("topology",), f"it has {topology.host_count()} hosts. Use at most {MAX_HOSTS}.")
    draft = Draft()
    topology.build(draft, LinkSettings(**topology.given()))
    network = draft.finish()
    for host in experiment.hosts:
        _check_host(host, network, ("hosts", host))
    links = tuple(
        replace(link, settings=experiment.hosts[link.a].over(link.settings)) if link.a in experiment.hosts else link
        for link in network.links
    )
    network = with_queue_sizes(replace(network, links=links))
    for link in network.links:
        for key, problem in _link_problems(link):
            section = ("hosts", link.a) if link.a in experiment.hosts else ("topology",)
            raise SettingError((*section, key), f"on the link between {link.a} and {link.b}, {problem}")
    return network


def _link_problems(link: Link) -> Iterator[tuple[str, str]]:
    s = link.settings
    if s.buffer < s.frame_bytes:
        yield "buffer", f"{format_size(s.buffer)} cannot hold a frame. Use at least {s.frame_bytes}B."
    if s.ecn >= s.buffer:
        yield "ecn", f"a buffer of {format_size(s.buffer)} drops before {format_size(s.ecn)} marks. Lower `ecn`."
    if s.jitter > s.delay:
        yield "jitter", f"{format_time(s.jitter)} is more than the delay, {format_time(s.delay)}. Lower `jitter`."
    if s.rate < 10**5:
        yield "oversubscription", f"it leaves only {format_rate(s.rate)}. Lower it, or raise `rate`."
    if shaping_error(s) > _MAX_SHAPING_ERROR:
        yield (
            "rate",
            f"a frame at {format_rate(s.rate)} lasts {s.frame_ns:.2f} ns, and Linux shapes in whole nanoseconds: the "
            f"rate would be {shaping_error(s):.1%} off. Raise `mtu`, or lower `rate`.",
        )


def _check_jobs(experiment: Experiment, network: Network) -> None:
    names = set()
    for index, job in enumerate(experiment.jobs):
        if job.name in names:
            raise SettingError(("jobs", index, "name"), f"two jobs are called '{job.name}'. Rename one.")
        names.add(job.name)
        for rank, host in enumerate(job.hosts):
            _check_host(host, network, ("jobs", index, "hosts", rank))
            if host in job.hosts[:rank]:
                raise SettingError(("jobs", index, "hosts", rank), f"'{host}' is listed twice. Use one rank a host.")
        if job.iterations is None and experiment.duration is None:
            raise SettingError(("jobs", index), "`iterations` is missing. Add it, or a top-level `duration`.")
        if experiment.duration is not None and job.start >= experiment.duration:
            raise SettingError(("jobs", index, "start"), "the run is over by then. Lower it, or raise `duration`.")


def _check_host(host: str, network: Network, path: KeyPath) -> None:
    if host not in network.host_sites:
        nearest = suggest(host, network.hosts)
        hint = f" {nearest}" if nearest.startswith("Did") else ""
        raise SettingError(path, f"unknown host '{host}'. This topology has h0 to {network.hosts[-1]}.{hint}")


def _notes(plan: Plan, scheme: Scheme) -> Iterator[str]:
    if not scheme.uses_priority and any(job.priority for job in plan.jobs):
        yield f"Scheme '{plan.scheme.reference}' ignores the jobs' priority. Scheme 'priority' uses it."
    worst = max(plan.network.links, key=lambda link: shaping_error(link.settings))
    if (error := shaping_error(worst.settings)) > _MAX_SHAPING_ERROR / 2:
        yield f"Linux shapes in whole nanoseconds, so {worst.a}:{worst.b} is {error:.1%} off its rate. Raise `mtu`."
    raised = {
        port: delay
        for port in plan.network.switch_ports
        if (delay := delay_stage(plan, port).delay) > port.settings.delay
    }
    if raised:
        port = max(raised, key=raised.__getitem__)
        yield (
            f"Timing noise makes a link's mean delay at least half a frame: {format_time(raised[port])} on "
            f"{port.name}, not {format_time(port.settings.delay)}. Lower `mtu` for less, or set `noise: false`."
        )
