import pytest
from harness import job

from trainbed.core.errors import InputError
from trainbed.testbed.supervision.watchdog import Watchdog

STAR = {"kind": "star", "hosts": 2, "rate": "1Gbit/s"}
SCRIPT = [job("a", "command", [0, 1], command=["true"], compute="1ms")]


def seconds_to_verdict(plan, progress, kernel_entries, step_s=1):
    watchdog = Watchdog(plan)
    for second in range(1000):
        watchdog.observe(progress(second), kernel_entries(second), step_s)
        if watchdog.verdict():
            return second
    return None


@pytest.mark.parametrize(
    ("progress", "kernel_entries", "expected"),
    [
        (lambda second: second // 100, lambda second: second + 1, None),  # slow, but alive
        (lambda _: 0, lambda second: second + 1, 307),  # busy, and getting nowhere
        (lambda _: 0, lambda _: 5, 63),  # spinning
        (lambda _: 0, lambda _: 0, 307),  # a machine that does not count
        (lambda _: 0, lambda _: None, 307),  # no guest
    ],
)
def test_the_limits_are_those_of_the_manual(plan_of, monkeypatch, progress, kernel_entries, expected):
    monkeypatch.delenv("TRAINBED_WATCHDOG_S", raising=False)
    assert seconds_to_verdict(plan_of(STAR, jobs=SCRIPT), progress, kernel_entries) == expected


def test_the_users_limit_replaces_both_and_a_suspension_does_not_use_it_up(plan_of, monkeypatch):
    monkeypatch.setenv("TRAINBED_WATCHDOG_S", "900")
    assert seconds_to_verdict(plan_of(STAR), lambda _: 0, lambda _: 5) == 901
    assert seconds_to_verdict(plan_of(STAR), lambda _: 0, lambda _: 5, step_s=3600) > 100


@pytest.mark.parametrize("text", ["10min", "0", "-1", "nan", "inf"])
def test_a_limit_that_is_no_number_of_seconds_is_refused(plan_of, monkeypatch, text):
    monkeypatch.setenv("TRAINBED_WATCHDOG_S", text)
    with pytest.raises(InputError, match=f"TRAINBED_WATCHDOG_S is '{text}'"):
        Watchdog(plan_of(STAR))
