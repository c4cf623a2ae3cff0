"""From a valid experiment to its plan, with the checks that need more than one key."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from trainbed.controller.schemes import make_scheme
from trainbed.core.errors import InputError, KeyPath, SettingError, suggest
from trainbed.core.findings import Finding, note
from trainbed.core.progress import Progress
from trainbed.core.scheme import Cluster, Scheme
from trainbed.core.units import format_rate, format_size, format_time
from trainbed.experiment.config.caveats import caveats, oversized_queues
from trainbed.experiment.config.congestion import choose_congestion_controls
from trainbed.experiment.config.events import event_findings, plan_faults
from trainbed.experiment.config.job_expansion import Expanded, arrival_findings, expand_jobs, sharing_findings
from trainbed.experiment.config.job_limits import check_job_limits
from trainbed.experiment.config.reordering import reorder_jobs
from trainbed.experiment.config.scaling import scaled, scaling_findings
from trainbed.experiment.config.schema import Experiment
from trainbed.experiment.config.scheme_choice import SchemeChoice
from trainbed.experiment.config.several_links import check_rate_rules, several_link_findings
from trainbed.experiment.config.topology_files import topology_notes
from trainbed.experiment.jobs.base import ComputingJob
from trainbed.experiment.jobs.gnn.keys import GnnJob
from trainbed.experiment.jobs.gnn.machines import Machines
from trainbed.experiment.jobs.gnn.planner_schemes import as_planned, planner_findings
from trainbed.experiment.jobs.kinds import BackgroundJob
from trainbed.experiment.jobs.script import CommandJob
from trainbed.experiment.sections.hosts import RESOURCE_KEYS
from trainbed.experiment.sections.topology import MAX_HOSTS, LinkSection
from trainbed.model.demands import rough_flow_count
from trainbed.model.plan import Clock, Plan, SchemeSettings, TcpSettings, describe_cluster
from trainbed.model.scaling import scale_amount
from trainbed.model.stages import MAX_SHAPING_ERROR, shaping_error
from trainbed.report.wireshark.kit import portable_kit
from trainbed.testbed.capture.targets import find_target
from trainbed.topologies.builders import Draft
from trainbed.topologies.connectivity import routing_problem
from trainbed.topologies.network import SLOWEST_RATE, Link, LinkSettings, Network
from trainbed.topologies.sizing import with_queue_sizes
from trainbed.workloads.program import Job

_MAX_FLOWS = 10**7


def make_plan(
    experiment: Experiment, choice: SchemeChoice, clock: Clock, progress: Progress
) -> tuple[Experiment, Plan, list[Finding], Plan]:
    """The experiment with its jobs expanded, its plan, what to know of that, and the plan at full size."""
    network = make_network(experiment)
    check_job_limits(experiment, len(network.host_sites))
    check_jobs(experiment, network)
    for index, name in enumerate(experiment.capture):
        try:
            find_target(name, network)
        except InputError as error:
            raise SettingError(("capture", index), str(error)) from None
    expanded = expand_jobs(experiment, network)
    machines = Machines(network, experiment.hosts)
    planned = (entry._replace(job=as_planned(entry.job, choice.kind, choice.values)) for entry in expanded)
    jobs = tuple(_compile(entry, experiment.seed, machines, progress) for entry in planned)
    control_delay = 0 if choice.kind.instant else experiment.control_delay
    scheme = _make_scheme(choice, choice.values, describe_cluster(network, jobs, experiment.seed, control_delay))
    try:
        jobs, findings = reorder_jobs(jobs, expanded, scheme, network, experiment.scale)
    except InputError as error:
        raise SettingError(choice.place, str(error)) from None
    controls = choose_congestion_controls(experiment, scheme, clock)
    chosen = {job.name: controls.by_job.get(experiment.jobs[entry].name) for entry, job in expanded}
    plan = full_size = Plan(
        network=network,
        jobs=tuple(replace(job, congestion_control=chosen[job.name]) for job in jobs),
        scheme=SchemeSettings(
            choice.label,
            choice.reference,
            choice.values,
            controls.default,
            bool(scheme.ecn),
            tuple(scheme.queues),
            bool(scheme.chooses_paths),
        ),
        modules=controls.modules,
        tcp=TcpSettings(**dict(experiment.tcp)),
        clock=clock,
        seed=experiment.seed,
        noise=experiment.noise,
        batch_reads=experiment.batch_reads and clock == "virtual",
        control_delay=control_delay,
        duration=experiment.duration,
        sample_interval=experiment.sample_interval,
        captures=tuple(dict.fromkeys(experiment.capture)),
        capture_length=experiment.capture_length,
        capture_limit=experiment.capture_limit,
        capture_kit=portable_kit() if experiment.capture else {},
        faults=plan_faults(experiment, network, jobs),
    )
    for (entry, _), job in zip(expanded, jobs, strict=True):
        if (count := rough_flow_count(plan, job)) > _MAX_FLOWS:
            problem = f"that is about {count:,.0f} flows, and the limit is {_MAX_FLOWS:,}."
            raise SettingError(("jobs", entry, "load"), f"{problem} Lower it, use larger flows, or shorten the run.")
    check_rate_rules(plan, expanded)
    findings += several_link_findings(experiment, plan, expanded)
    findings += oversized_queues(plan) if experiment.topology.kind == "file" else ()
    if experiment.scale > 1:
        plan = scaled(full_size, choice.kind, experiment.scale)
        scheme = _make_scheme(choice, plan.scheme.parameters, plan.cluster)
        plan = replace(plan, scheme=replace(plan.scheme, ecn=bool(scheme.ecn), queues=tuple(scheme.queues)))
        findings += scaling_findings(full_size, plan)
    findings = [
        *(note("topology-file", text) for text in topology_notes(experiment.topology)),
        *findings,
        *caveats(plan, scheme),
        *event_findings(plan),
        *(finding for job in jobs for finding in job.findings),
        *arrival_findings(experiment, expanded),
        *sharing_findings(experiment, expanded),
        *_idle_resources(experiment),
        *planner_findings(experiment, plan, choice.kind),
    ]
    return experiment.model_copy(update={"jobs": [job for _, job in expanded]}), plan, findings, full_size


def _idle_resources(experiment: Experiment) -> Iterator[Finding]:
    given = [key for key in RESOURCE_KEYS if any(getattr(host, key) is not None for host in experiment.hosts.values())]
    if given and not any(isinstance(job, GnnJob) for job in experiment.jobs):
        yield note(
            "unused-setting",
            f"Only jobs of kind gnn go by a host's {', '.join(f'`{key}`' for key in given)}, and there is none.",
        )


def _make_scheme(choice: SchemeChoice, values: Mapping[str, object], cluster: Cluster) -> Scheme:
    try:
        return make_scheme(choice.kind, values, cluster)
    except InputError as error:
        scaling = " `scale` has divided its sizes and rates." * (values != choice.values)
        raise SettingError(choice.place, f"{error}{scaling}") from None


def _compile(expanded: Expanded, seed: int, machines: Machines, progress: Progress) -> Job:
    try:
        if isinstance(expanded.job, GnnJob):
            from trainbed.experiment.jobs.gnn.compiling import compile_gnn  # other jobs do without its imports

            return compile_gnn(expanded.job, seed, machines, progress)
        job = expanded.job.compile(seed, machines.network)
    except SettingError as error:
        raise SettingError(("jobs", expanded.entry, *error.path), error.message) from None
    if len(set(job.hosts)) == 1 and any(job.programs) and not any(map(job.compute_time, range(len(job.hosts)))):
        problem = f"all its ranks are on {job.hosts[0]} and none computes, so an iteration would take no time."
        raise SettingError(("jobs", expanded.entry), f"{problem} Give it compute time, or a second host.")
    return job


def make_network(experiment: Experiment) -> Network:
    topology = experiment.topology
    if topology.host_count() > MAX_HOSTS:
        raise SettingError(("topology",), f"it has {topology.host_count()} hosts. Use at most {MAX_HOSTS}.")
    draft = Draft()
    topology.build(draft, LinkSettings(**topology.given()))
    network = draft.finish()
    if unroutable := routing_problem(network):
        raise SettingError(("topology",), unroutable)
    for host in experiment.hosts:
        _check_host(host, network, ("hosts", host))
    links = tuple(
        replace(link, settings=experiment.hosts[link.a].over(link.settings)) if link.a in experiment.hosts else link
        for link in network.links
    )
    network = with_queue_sizes(replace(network, links=links))
    for link in reversed(network.links):  # WAN links before the gateway links that inherit from them
        for key, problem in _link_problems(link, experiment.scale):
            sections = list(_link_sections(topology, ("topology",)))
            if link.a in experiment.hosts:
                sections.append((("hosts", link.a), experiment.hosts[link.a]))
            setters = [path for path, section in sections if getattr(section, key) == getattr(link.settings, key)]
            path = (*setters[-1], key) if setters else ("topology",)
            raise SettingError(path, f"on the link between {link.a} and {link.b}, {problem}")
    return network


def _link_sections(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, LinkSection]]:
    """Outer ones first."""
    if isinstance(value, LinkSection):
        yield path, value
    for key, inner in value if isinstance(value, LinkSection) else enumerate(value if isinstance(value, list) else ()):
        yield from _link_sections(inner, (*path, key))


def _link_problems(link: Link, scale: int) -> Iterator[tuple[str, str]]:
    s = link.settings
    if s.buffer < s.frame_bytes:
        yield "buffer", f"{format_size(s.buffer)} cannot hold a frame. Use at least {s.frame_bytes}B."
    if s.ecn >= s.buffer:
        yield "ecn", f"a buffer of {format_size(s.buffer)} drops before {format_size(s.ecn)} marks. Lower `ecn`."
    if s.jitter > s.delay:
        yield "jitter", f"{format_time(s.jitter)} is more than the delay, {format_time(s.delay)}. Lower `jitter`."
    if s.rate < SLOWEST_RATE:
        yield "rate", f"only {format_rate(s.rate)} is left. Lower `oversubscription`, or raise `rate`."
    s = replace(s, rate=scale_amount(s.rate, scale))  # only that is ever shaped
    if shaping_error(s) > MAX_SHAPING_ERROR:
        yield (
            "rate",
            f"a frame at {format_rate(s.rate)} lasts {s.frame_ns:.2f} ns, and Linux shapes in whole nanoseconds: the "
            f"rate would be {shaping_error(s):.1%} off. Raise `mtu`, or lower `rate`.",
        )


def check_jobs(experiment: Experiment, network: Network) -> None:
    names = set()
    for index, job in enumerate(experiment.jobs):
        if job.name in names:
            raise SettingError(("jobs", index, "name"), f"two jobs are called '{job.name}'. Rename one.")
        names.add(job.name)
        for rank, host in enumerate(job.hosts):
            _check_host(host, network, ("jobs", index, "hosts", rank))
        for position, straggler in enumerate(job.stragglers or () if isinstance(job, ComputingJob) else ()):
            if (straggler.rank or 0) >= job.size:
                problem = f"the job has no rank {straggler.rank}. Use 0 to {job.size - 1}."
                raise SettingError(("jobs", index, "stragglers", position, "rank"), problem)
        if isinstance(job, GnnJob) and job.train and experiment.scale > 1:
            raise SettingError(
                ("scale",), f"it cannot shrink the real tensors of job '{job.name}'. Remove it, or `train`."
            )
        if isinstance(job, CommandJob) and experiment.scale > 1:
            problem = f"it cannot shrink the real tensors of job '{job.name}'."
            raise SettingError(("scale",), f"{problem} Remove it, or profile the script and use 'kind: replay'.")
        if job.iterations is None and experiment.duration is None and not isinstance(job, BackgroundJob | CommandJob):
            raise SettingError(("jobs", index), "`iterations` is missing. Add it, or a top-level `duration`.")
        if experiment.duration is not None and job.start >= experiment.duration:
            raise SettingError(("jobs", index, "start"), "the run is over by then. Lower it, or raise `duration`.")
    if experiment.duration is None and all(isinstance(job, BackgroundJob) for job in experiment.jobs):
        raise SettingError(("jobs", 0), "nothing would end these flows. Add a top-level `duration`, or another job.")


def _check_host(host: str, network: Network, path: KeyPath) -> None:
    if host not in network.host_sites:
        nearest = suggest(host, network.hosts)
        hint = f" {nearest}" if nearest.startswith("Did") else ""
        raise SettingError(path, f"unknown host '{host}'. This topology has h0 to {network.hosts[-1]}.{hint}")
