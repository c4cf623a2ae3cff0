"""What `cc` and MLTCP's parameters may be, and what a machine needs to build them."""

import platform
import re

import pytest
from harness import ROOT, job, write_experiment

from trainbed.core.errors import InputError, MachineError
from trainbed.core.progress import no_progress
from trainbed.experiment.config.loading import load
from trainbed.hostagent.tcp.settings import first_congestion_control
from trainbed.testbed.setup.module_build import build_modules

AIMD = (ROOT / "examples/aimd.c").read_text()


def plan_of(folder, source=AIMD, **keys):
    (folder / "mine.c").write_text(source)
    (folder / "copy.c").write_text(source)
    keys = {"topology": {"kind": "star", "hosts": 3, "rate": "1Gbit/s"}, "clock": "virtual", "duration": "1s"} | keys
    return load(write_experiment(folder, **{"jobs": [job("a", "ping", [0, 1])]} | keys)).plan


def scheme_with(settings):
    return {"scheme_source": f"class Mine(Scheme): {settings}"}


def mltcp(**parameters):
    return {"scheme": "mltcp", "schemes": {"mltcp": parameters}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cc": "mltpc"}, "Did you mean 'mltcp'?"),
        ({"cc": "absent.c"}, "absent.c"),
        ({"cc": "dctcp", "scheme": "cubic"}, "DCTCP is Reno unless queues mark"),
        ({"cc": "mltcp", "scheme": "cubic"}, "'mltcp' needs ECN"),
        ({"cc": "mine.c", "source": f"/*{AIMD.replace('*/', '')}*/"}, "must define one"),
        ({"cc": "mine.c", "source": AIMD.replace('"aimd"', '"My AIMD"')}, "Use up to 15 small letters"),
        ({"cc": "mine.c", "source": AIMD.replace('"aimd"', '"cubic"')}, "which is taken"),
        ({"cc": "mine.c", "source": AIMD.replace('"aimd"', '"mltcp"')}, "which is taken"),
        ({"cc": "mine.c", "source": AIMD.replace("module_exit", "//"), "clock": "real"}, "never be unloaded"),
        ({"cc": "mine.c", "jobs": [job("a", "ping", [0, 1], cc="copy.c")]}, "also calls itself 'aimd'"),
        (scheme_with("congestion_control = 'mine.c'"), "Name that in the experiment"),
        (scheme_with("module_parameters = {'keep': 0.5}"), "Map C names to whole numbers"),
        (scheme_with("module_parameters = {'keep': 50}") | {"cc": "mine.c"}, "cannot reach cubic"),
        (
            scheme_with("congestion_control, module_parameters = 'aimb', {'keep': 50}") | {"cc": "mine.c"},
            "no `cc` file has that `.name`",
        ),
        (mltcp(slope=-4), "would scale growth by -3.75"),
        (mltcp(intercept=0), "would scale growth by 0"),
        (mltcp(decrease=1), "between -1 and 1"),
        (mltcp(gap="0s"), "`gap` is 0s"),
        (mltcp(restart_window=-1), "`restart_window` is -1"),
    ],
)
def test_a_choice_that_would_not_act_as_it_reads_is_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=re.escape(message)) as refusal:
        plan_of(tmp_path, **keys)
    assert "experiment.yaml" in str(refusal.value)


def test_mltcp_as_a_cc_has_the_defaults_of_the_scheme(tmp_path):
    (module,) = plan_of(tmp_path, scheme="mltcp").modules
    declared = re.findall(r"^static (?:int|uint|bool) (\w+)(?: = (\w+))?;", module.source.decode(), re.MULTILINE)
    assert {name: int(value.replace("true", "1") or 0) for name, value in declared} == module.parameters


def test_no_connection_opens_with_the_bbr_of_another_job(tmp_path):
    jobs = [job("a", "ping", [0, 1]), job("b", "ping", [0, 1], cc="cubic"), job("c", "ping", [0, 2], cc="cubic")]
    plan = plan_of(tmp_path, scheme="bbr", jobs=jobs)
    assert [first_congestion_control(plan, "h0", peer) for peer in ("h1", "h2")] == ["reno", "cubic"]


def test_missing_headers_are_named_with_their_package(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "release", lambda: "6.1.0-0-absent")
    with pytest.raises(MachineError, match=r"apt-get install linux-headers-6\.1\.0-0-absent"):
        build_modules(plan_of(tmp_path, cc="mine.c").modules, None, no_progress)
