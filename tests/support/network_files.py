"""Loads an experiment around a network file, for the tests of its readers."""

from harness import write_experiment

from trainbed.experiment.config.loading import load
from trainbed.experiment.config.topology_files import own_names
from trainbed.report.folder.settings import as_yaml


def ping(*hosts):
    return [{"name": "a", "kind": "ping", "iterations": 1, **({"hosts": list(hosts)} if hosts else {"ranks": 2})}]


def read(folder, path, text=None, topology=None, **keys):
    if text is not None:
        (folder / path.partition(":")[0]).write_text(text)
    topology = {"kind": "file", "path": str(path), **(topology or {})}
    return load(write_experiment(folder, **{"topology": topology, "jobs": ping(), **keys}))


def cables(loaded):
    """Each as its ends' own names, and its settings."""
    own = own_names(loaded.experiment.topology)
    return [(frozenset((own[link.a], own[link.b])), link.settings) for link in loaded.plan.network.links]


def reloaded(loaded, folder):
    for file in folder.glob("*.*"):
        file.unlink()
    (folder / "saved.yaml").write_text(as_yaml(loaded.experiment.resolved()))
    return load(folder / "saved.yaml")
