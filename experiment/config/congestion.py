"""Which congestion control each job uses, and which of them must be built from source."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from trainbed.controller import schemes
from trainbed.core.documents import Document, read_text
from trainbed.core.errors import KeyPath, SettingError, blamed_on, suggest
from trainbed.core.scheme import Scheme
from trainbed.experiment.config.schema import Experiment
from trainbed.model.plan import Clock, CongestionModule
from trainbed.testbed.guest.kernel import CONGESTION_CONTROLS

SHIPPED = {path.stem: path for path in Path(schemes.__file__).parent.glob("*.c")}
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_NAME = re.compile(r"struct\s+tcp_congestion_ops\b[^;{]*\{[^;]*?\.name\s*=\s*\"([^\"]*)\"")


class CongestionControls(NamedTuple):
    default: str
    by_entry: Mapping[int, str]  # by its index in `jobs`
    modules: tuple[CongestionModule, ...]


def locate_sources(experiment: Experiment, document: Document) -> None:
    """Makes each `cc` a name in lower case, or a whole path."""

    def located(value: str | None, key: KeyPath) -> str | None:
        return value and (str(document.locate(Path(value), key)) if is_source(value) else value.lower())

    experiment.cc = located(experiment.cc, ("cc",))
    for index, job in enumerate(experiment.jobs):
        job.cc = located(job.cc, ("jobs", index, "cc"))


def is_source(value: str) -> bool:
    return value.lower().endswith(".c")


def choose_congestion_controls(experiment: Experiment, scheme: Scheme, clock: Clock) -> CongestionControls:
    modules: dict[str, CongestionModule] = {}

    def choose(value: str, key: KeyPath) -> str:
        if value == "dctcp" and not scheme.ecn:
            raise SettingError(key, "DCTCP is Reno unless queues mark, and this scheme's do not. Use 'scheme: dctcp'.")
        if is_source(value) or value in SHIPPED:
            module = _module(SHIPPED.get(value, Path(value)), scheme, clock, key)
            other = modules.setdefault(module.name, module)
            if not other.file.samefile(module.file):
                raise SettingError(key, f"{other.file} also calls itself '{module.name}'. Change one `.name`.")
            return module.name
        if clock == "virtual" and value not in CONGESTION_CONTROLS:
            choices = suggest(value, [*CONGESTION_CONTROLS, *SHIPPED])
            raise SettingError(key, f"the guest has no congestion control '{value}'. {choices} Or name a C file.")
        return value

    if is_source(scheme.congestion_control):
        raise SettingError(("scheme",), "its `congestion_control` is a file. Name that in the experiment, as `cc`.")
    _check_parameters(scheme)
    default = choose(experiment.cc, ("cc",)) if experiment.cc else choose(scheme.congestion_control, ("scheme",))
    by_entry = {index: choose(job.cc, ("jobs", index, "cc")) for index, job in enumerate(experiment.jobs) if job.cc}
    if scheme.module_parameters and scheme.congestion_control not in {*modules, *SHIPPED}:
        problem = f"its `module_parameters` are for '{scheme.congestion_control}', and no `cc` file has that `.name`."
        raise SettingError(("scheme",), f"{problem} Name that file in `cc`.")
    return CongestionControls(default, by_entry, tuple(modules.values()))


def _check_parameters(scheme: Scheme) -> None:
    parameters = scheme.module_parameters
    if not isinstance(parameters, Mapping) or not all(
        isinstance(name, str) and name.isidentifier() and isinstance(value, int) for name, value in parameters.items()
    ):
        raise SettingError(("scheme",), f"its `module_parameters` are {parameters!r}. Map C names to whole numbers.")
    if parameters and scheme.congestion_control in CONGESTION_CONTROLS:
        raise SettingError(
            ("scheme",),
            f"its `module_parameters` cannot reach {scheme.congestion_control}, which is part of the kernel. "
            "Set its `congestion_control` to the `.name` in your C file.",
        )


def _module(file: Path, scheme: Scheme, clock: Clock, key: KeyPath) -> CongestionModule:
    with blamed_on(*key):
        text = read_text(file)
    code = _COMMENT.sub("", text)
    names = _NAME.findall(code)
    if len(names) != 1:
        raise SettingError(key, f'{file} must define one `struct tcp_congestion_ops`, with `.name = "mine"` in it.')
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,14}", names[0]):
        raise SettingError(key, f"{file} calls itself '{names[0]}'. Use up to 15 small letters, digits and _.")
    if names[0] in CONGESTION_CONTROLS or SHIPPED.get(names[0], file) != file:
        raise SettingError(key, f"{file} calls itself '{names[0]}', which is taken. Change its `.name`.")
    is_schemes_own = names[0] == scheme.congestion_control
    if "TCP_CONG_NEEDS_ECN" in code and not scheme.ecn and not is_schemes_own:
        raise SettingError(key, f"'{names[0]}' needs ECN, and this scheme's queues do not mark. Use 'scheme: dctcp'.")
    if clock == "real" and "module_exit" not in code:
        raise SettingError(key, f"{file} could never be unloaded from this machine's kernel. Give it a `module_exit`.")
    parameters = {name: int(value) for name, value in scheme.module_parameters.items()} if is_schemes_own else {}
    return CongestionModule(names[0], file, text.encode(), parameters)
