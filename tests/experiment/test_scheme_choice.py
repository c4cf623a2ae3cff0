"""The keys `scheme` and `schemes`: parameters, variants and installed schemes, as a user writes them."""

import json
import os
import re
import shutil

import pytest
from harness import GENERAL_SCHEMES, ROOT, job, trainbed, write_experiment

from trainbed.core.errors import InputError
from trainbed.experiment.config.bundle import write_files
from trainbed.experiment.config.loading import load
from trainbed.studies.batch.point import make_point

KEYS = {"topology": {"kind": "star", "hosts": 2}, "jobs": [job("a", "bulk", [0, 1], bytes="1MB", iterations=1)]}
TYPED = """
    from typing import Literal

    class Mine(Scheme):
        class Parameters:
            wait: Seconds = 0.005
            size: Bytes = 1000
            rate: BitsPerSecond = 10**9
            mode: Literal["a", "b"] = "a"
            steps: list[Seconds] = []
            strict: bool = False
"""


def test_parameters_arrive_typed_and_are_shown_with_units(tmp_path):
    given = {"wait": "250us", "size": "2MiB", "mode": "b", "steps": ["1s", "2ms"], "strict": "true"}
    file = write_experiment(tmp_path, TYPED, schemes={"./mine.py:Mine": given}, **KEYS)
    loaded = load(file, sets=["schemes../mine.py:Mine.rate=25G"])
    wanted = {"wait": 250e-6, "size": 2**21, "rate": 25 * 10**9, "mode": "b", "steps": [1, 0.002], "strict": True}
    assert loaded.plan.scheme.parameters == wanted | {"ecn_scale": 1, "paced": True}
    (shown,) = loaded.experiment.resolved()["schemes"].values()
    assert (shown["wait"], shown["rate"]) == ("250us", "25Gbit/s")


def test_a_variant_inherits_from_its_base_and_keeps_its_label(tmp_path):
    schemes = {"Gsched": {"ageing": 1, "lead": "1ms"}, "calm": {"base": "gsched", "ageing": 0}}
    file = write_experiment(tmp_path, schemes=schemes, **KEYS)
    scheme = load(file, scheme="calm", sets=["schemes.gsched.queues=4"]).plan.scheme
    assert (scheme.label, scheme.reference, len(scheme.queues)) == ("calm", "gsched", 4)
    assert (scheme.parameters["ageing"], scheme.parameters["lead"]) == (0, 0.001)
    assert load(file, scheme="gsched").plan.scheme.parameters["ageing"] == 1


def test_a_run_is_named_by_its_own_parameters_only(tmp_path):
    file = write_experiment(tmp_path, scheme="pias", **KEYS)

    def name(*sets):
        return make_point("", load(file, sets=sets)).name

    assert name() == name("schemes.aalo.factor=2") == name("schemes.pias.paced=true")
    assert name() != name("schemes.pias.paced=false")


@pytest.mark.parametrize("scheme", [*GENERAL_SCHEMES, "demote.py:Demote", "late"])
def test_a_saved_experiment_means_the_same_in_another_folder(tmp_path, scheme):
    schemes = {"demote.py:Demote": {"after": "2ms"}, "late": {"base": "demote.py:Demote", "after": "9ms"}}
    file = write_experiment(tmp_path / "first", scheme=scheme, schemes=schemes, **KEYS)
    shutil.copy(ROOT / "examples/demote.py", file.parent)
    first = load(file)
    point = make_point("", first)
    shutil.rmtree(file.parent)
    write_files(tmp_path, dict(point.files))
    again = load(tmp_path / "experiment.yaml")
    assert (again.plan.scheme.label, again.plan.scheme.parameters) == (scheme, first.plan.scheme.parameters)
    assert make_point("", again).name == point.name


@pytest.mark.parametrize(
    ("schemes", "words"),
    [
        ({"gsched": {"aging": 1}}, "schemes.gsched.aging: unknown key. Did you mean 'ageing'?"),
        ({"gsched": {"lead": 2}}, "schemes.gsched.lead: '2' has no unit"),
        ({"gsched": {"queues": 9}}, "schemes.gsched.queues: '9' is out of range"),
        ({"aalo": {"interval": "1us"}}, "0.00001 seconds"),
        ({"pias": {"thresholds": "1MB"}}, "schemes.pias.thresholds: '1MB' is not a list"),
        ({"pias": {"thresholds": ["2MB", "1MB"]}}, "schemes.pias: the `thresholds` of PIAS are not in rising order"),
        ({"cubic": {"beta": 1}}, "schemes.cubic.beta: unknown key. Choose from: ecn_scale, paced."),
        ({"gshed": {"ageing": 1}}, "unknown scheme 'gshed'. Did you mean 'gsched'?"),
        ({"x": {"base": "y"}, "y": {"base": "x"}}, "its own base"),
        ({"crux": {"base": "pias"}}, "Give the variant a label of its own"),
        ({"pias": {}, "PIAS": {}}, "'pias' is the same scheme"),
    ],
)
def test_a_wrong_entry_is_refused_at_its_line(tmp_path, schemes, words):
    with pytest.raises(InputError, match=r"experiment.yaml:\d+: .*" + re.escape(words)):
        load(write_experiment(tmp_path, scheme="pias", schemes=schemes, **KEYS))


@pytest.mark.parametrize(
    ("line", "words"),
    [("limit = 3", "`limit` has no type"), ("limit: Seconds = '5ms'", "does not fit"), ("limit: int", "is missing")],
)
def test_a_wrong_declaration_is_refused(tmp_path, line, words):
    file = write_experiment(tmp_path, f"class Mine(Scheme):\n class Parameters:\n  {line}", **KEYS)
    with pytest.raises(InputError, match=words):
        load(file)


def test_parameters_for_one_file_do_not_reach_another_of_its_name(tmp_path):
    file = write_experiment(tmp_path, TYPED, schemes={"other/mine.py:Mine": {"wait": "1s"}}, **KEYS)
    write_experiment(tmp_path / "other", TYPED)
    assert load(file).plan.scheme.parameters["wait"] == 0.005


def test_an_installed_package_adds_a_scheme(tmp_path):
    file = write_experiment(tmp_path, TYPED, **KEYS)
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[trainbed.schemes]\nours = mine:Mine\n")
    arguments = "check", file, "--json", "--scheme", "ours", "--set", "schemes.ours.size=2kB"
    report = json.loads(trainbed(*arguments, env=os.environ | {"PYTHONPATH": str(tmp_path)}).stdout)
    assert report["experiment"]["schemes"]["ours"]["size"] == "2kB"
