"""Judges rates by the definition of max-min fairness. It shares no logic with the code that finds them."""

import math

CLOSE = 1e-9


def check_max_min(rates, links, limits=None):
    """`links` are (capacity, {flow: cost}). No link is overfull, and each flow that is below its limit has a
    bottleneck: a full link on which no flow is faster."""
    with_bottleneck = set()
    for capacity, costs in links:
        load = sum(rates[flow] * cost for flow, cost in costs.items())
        assert load <= capacity * (1 + CLOSE), "a link is overfull"
        if load >= capacity * (1 - CLOSE):
            fastest = max(rates[flow] for flow in costs)
            with_bottleneck |= {flow for flow in costs if rates[flow] >= fastest * (1 - CLOSE)}
    for flow, rate in rates.items():
        limit = (limits or {}).get(flow, math.inf)
        assert rate <= limit * (1 + CLOSE), f"flow {flow} is over its limit"
        assert rate >= limit * (1 - CLOSE) or flow in with_bottleneck, f"flow {flow} could go faster"
