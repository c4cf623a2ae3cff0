"""The checks that stand between a fault and a wrong number can themselves fail."""

import numpy as np
import pytest

from trainbed import SetPacing, SetPath, SetQueue, SetThreshold, SetTimer, SetWeight, TrainbedError
from trainbed.core.decision_checks import check_decision
from trainbed.hostagent.transports import payloads
from trainbed.system.starvation import Window, starvation


@pytest.mark.parametrize("position", [0, payloads.PERIOD, 199_999])
def test_one_wrong_value_is_noticed(position):
    data, period = payloads.allocate(200_000, np.uint8), payloads.period_from(7)
    payloads.fill(data, period)
    assert payloads.holds(data, period) and not payloads.holds(data, payloads.period_from(8))
    data[position] ^= 1
    assert not payloads.holds(data, period)


@pytest.mark.parametrize(
    ("decision", "words"),
    [
        (SetQueue("b", 0), "no such job"),
        (SetQueue("a", 2), "numbered 0 to 1"),
        (SetQueue("a", 0, source=5), "no connection"),
        (SetThreshold(1000, port="s0:s9"), "no such switch port"),
        (SetThreshold(1000), "ecn = True"),
        (SetWeight(0, 0), "from 1 to"),
        (SetPacing("a", float("nan")), "pacing rate"),
        (SetPath("a", 0, 1, ("h0", "h1")), "not a shortest path"),
        (SetTimer(0), "at least a nanosecond"),
        ("faster", "not a decision"),
    ],
)
def test_a_decision_that_cannot_be_carried_out_is_refused(plan_of, decision, words):
    with pytest.raises(TrainbedError, match=words):
        check_decision(decision, plan_of({"kind": "star", "hosts": 2}).cluster, queues=2, ecn=False)


def test_starvation_is_judged_while_traffic_moves():
    idle, on_time = [Window(0.05, 0)] * 99, [0] * 500
    assert starvation([*idle, Window(0.4, 10**6)], on_time) is None
    assert starvation([Window(1.0, 0), Window(0.4, 10**6)], on_time) is None
    assert "100% of its traffic" in starvation([*idle, Window(0.95, 10**6)], on_time)
    assert "20% of timers" in starvation(idle, [0] * 8 + [5_000_000] * 2)
