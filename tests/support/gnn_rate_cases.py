"""A GNN job of three flows, whose rates under each rule are worked by hand.

Stores are on hosts A and B, and samplers on C and B. So A sends C 2 MB an iteration, and A sends B and B sends C a
quarter of that each. All else is local or tiny.
"""

from typing import NamedTuple

from harness import goodput, job

A_TO_C, B_TO_C, A_TO_B = FLOWS = (0, 2), (1, 2), (0, 3)  # ranks
UNIT = goodput(100e6, 1500)


class Case(NamedTuple):
    cards: tuple[float, float, float]  # of A, B and C, in units
    rates: tuple[float, float, float]  # of FLOWS, until the first ends


CASES = {
    # A's flow to C has only half of A's card, though B cannot take the other half. Its fair share is 0.75.
    "dgtp": Case((1, 0.25, 1), (0.5, 0.25, 0.25)),
    # The two flows to C share its card by their sizes. Their fair shares are 0.5.
    "coflow": Case((4, 1, 1), (0.8, 0.2, 1)),
    # The short flow to C goes first, and the long one has only its floor: 30 frames in 2 MB. Again 0.5 is fair.
    "lrtf": Case((4, 1, 1), (0.0225, 0.9775, 1)),
}


def three_flows(name, first_host=0, **keys):
    b, c = f"h{first_host + 1}", f"h{first_host + 2}"
    return job(
        name,
        "gnn",
        range(first_host, first_host + 3),
        **{
            "graph": {"profile": "ogbn-products", "locality": "80%"},
            "stores": 2,
            "workers": 2,
            "samplers": 1,
            "fanouts": [25, 25],
            "batch": 12,
            "hidden": 1,
            "times": dict.fromkeys(("store", "sampler", "worker", "server"), "1ms"),
            "task_hosts": {"samplers": [c, b], "workers": [c, b], "servers": [c]},
            "iterations": 3,
            **keys,
        },
    )


def experiment(rules, **keys):
    """A job for each rule, named after it, on hosts of its own."""
    cards = [card for rule in rules for card in CASES[rule].cards]
    return {
        "topology": {"kind": "star", "hosts": len(cards), "rate": "100Mbit/s", "delay": "10us", "mtu": 1500},
        "hosts": {f"h{number}": {"rate": f"{100 * card:g}Mbit/s"} for number, card in enumerate(cards)},
        "jobs": [three_flows(rule, 3 * number, **{"rates": rule, **keys}) for number, rule in enumerate(rules)],
    }
