"""Findings on settings that are valid, but will not act quite as they read."""

from collections.abc import Iterator

from trainbed.core.findings import Finding, note, untrustworthy, warning
from trainbed.core.scheme import Scheme
from trainbed.core.units import format_time
from trainbed.core.wording import first_few
from trainbed.model.plan import LARGEST_TCP_WINDOW, USUAL_INITIAL_WINDOW, Plan
from trainbed.model.stages import shaping_error
from trainbed.topologies.sizing import MAX_BUFFER, THRESHOLD_FRAMES, longest_round_trips
from trainbed.workloads.program import Kind

_NOTABLE_SHAPING_ERROR = 0.005
_MOST_JOBS = 4
_FAR_LONGER = 10


def caveats(plan: Plan, scheme: Scheme) -> Iterator[Finding]:
    if scheme.note:
        yield note("scheme", str(scheme.note))
    if scheme.instant:
        text = f"Scheme '{plan.scheme.label}' pays no control delay, so it is a reference and not a rival."
        yield note("no-control-delay", text)
    yield from _on_congestion_control(plan, scheme)
    if not scheme.uses_priority and any(job.priority for job in plan.jobs):
        text = f"Scheme '{plan.scheme.label}' ignores the jobs' priority. Scheme 'priority' uses it."
        yield note("unused-setting", text)
    if not plan.scheme.ecn and plan.scheme.parameters["ecn_scale"] != 1:
        yield note("unused-setting", f"No queue marks under scheme '{plan.scheme.label}', so `ecn_scale` does nothing.")
    yield from _on_jobs(plan)
    yield from _on_shared_hosts(plan)
    yield from _on_links(plan)
    yield from _on_windows(plan)
    yield from _on_several_links(plan)


def _on_congestion_control(plan: Plan, scheme: Scheme) -> Iterator[Finding]:
    used = {job.name: job.congestion_control or plan.scheme.congestion_control for job in plan.jobs}
    others = [f"'{job}' uses {name}" for job, name in used.items() if name != scheme.congestion_control]
    if others:
        differing = first_few(others, _MOST_JOBS, rest=", and {} more differ")
        own = f"the {scheme.congestion_control} of scheme '{plan.scheme.label}'"
        yield note("cc-override", f"`cc` overrides {own}: {differing}.")


def _on_jobs(plan: Plan) -> Iterator[Finding]:
    if any(step.kind is Kind.REDUCE_SCATTER for job in plan.jobs for step in job.programs[0]):
        text = "gloo does a reduce-scatter as an all-reduce, so it sends twice what NCCL would."
        yield note("gloo-reduce-scatter", text)
    for job in plan.jobs:
        is_known = any(job.programs)  # only the run tells what a script sends
        if is_known and len(set(job.hosts)) > 1 and not any(job.crossings.values()):
            problem = f"job '{job.name}' is on several hosts, but its ranks send each other nothing"
            yield untrustworthy("silent-job", problem, job.name)


def _on_shared_hosts(plan: Plan) -> Iterator[Finding]:
    names = [f"'{job.name}'" for job in plan.jobs if len(set(job.hosts)) < len(job.hosts)]
    if names:
        cost = "takes no time" if plan.clock == "virtual" else "takes only the time of this machine's loopback"
        text = (
            f"Ranks of {first_few(names, _MOST_JOBS)} share hosts. Traffic inside a host {cost}, and is in no "
            "counter or capture: NVLink and PCIe are not modelled."
        )
        yield warning("free-inside-host", text)


def _on_links(plan: Plan) -> Iterator[Finding]:
    ports = plan.network.switch_ports
    port = max(ports, key=lambda port: shaping_error(port.settings))
    error = shaping_error(port.settings)
    if error > _NOTABLE_SHAPING_ERROR:
        text = f"Linux shapes in whole nanoseconds, so {port.name} is {error:.1%} off its rate. Raise `mtu`."
        yield warning("rate-rounded", text)
    port = max(ports, key=lambda port: port.settings.jitter / port.settings.frame_ns)
    if port.settings.jitter > port.settings.frame_ns:
        text = (
            f"Packets stay in order under `jitter`, so while {port.name} is busy they wait for the slowest: its delay "
            f"then stays near {format_time(port.settings.delay + port.settings.jitter)}, and varies little."
        )
        yield warning("jitter-in-order", text)
    port_name = next((port.name for port in ports if port.settings.buffer == MAX_BUFFER), None)
    if port_name:
        text = f"The default buffer of {port_name} is cut to 2 GiB, the most that a queue can hold."
        yield note("buffer-cut", text)


def oversized_queues(plan: Plan) -> Iterator[Finding]:
    """A user's own network is one site, so its longest round trip sizes even the queues that only near hosts share."""
    longest = longest_round_trips(plan.network)[0]
    for path in (path for job in plan.cluster.jobs.values() for path in job.paths.values()):
        own, last = plan.routes.round_trip(path[0], path[-1]), plan.routes.ports_on(path)[-1].settings
        in_flight = last.bytes_in(longest)
        is_derived = last.buffer == in_flight or last.ecn == in_flight // 4
        if _FAR_LONGER * own < longest and is_derived and last.ecn > THRESHOLD_FRAMES * last.mtu:
            text = (
                f"Default queue sizes follow from the network's longest round trip, {format_time(longest)}, and that "
                f"of {path[0]} and {path[-1]} is {format_time(own)}. Set `buffer` and `ecn` for shorter queues there."
            )
            yield warning("oversized-queues", text)
            return


def _on_windows(plan: Plan) -> Iterator[Finding]:
    if plan.tcp.initial_window < USUAL_INITIAL_WINDOW and any(job.uses_gloo for job in plan.jobs):
        text = "gloo's own set-up can grow so small an `initial_window` by a few segments before the job starts."
        yield note("initial-window", text)
    for job in plan.cluster.jobs.values():
        for path in job.paths.values():
            slowest = min((port.settings for port in plan.routes.ports_on(path)), key=lambda link: link.rate)
            in_flight = slowest.bytes_in(plan.routes.round_trip(path[0], path[-1]))
            if in_flight > LARGEST_TCP_WINDOW:
                share = LARGEST_TCP_WINDOW / in_flight
                text = f"TCP's window ends at 1 GiB, so one connection fills {share:.0%} of {path[0]} to {path[-1]}."
                yield warning("window-limit", text)
                return


def _on_several_links(plan: Plan) -> Iterator[Finding]:
    for host in plan.ranks_by_host:
        if len(plan.network.nics(host)) == 1:
            continue
        for peer in plan.peers(host):
            if len(plan.routes.next_ports(host, peer)) > 1:
                text = (
                    f"Several links of {host} are equally near to {peer}. A host sends to each other host over one "
                    f"link, here {plan.routes.exit(host, peer).name}, whatever the seed or the scheme."
                )
                yield note("several-links", text)
                return
