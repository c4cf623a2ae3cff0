"""Each file of examples/, as `trainbed init` writes it."""

import json

import pytest
from harness import ROOT
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from trainbed.experiment.config.loading import load
from trainbed.report.folder.settings import as_yaml
from trainbed.starter import schema_text, write_example

EDITORS_SCHEMA = Draft7Validator(json.loads(schema_text()))


@pytest.fixture(scope="module", params=sorted((ROOT / "examples").glob("*.yaml")), ids=lambda path: path.stem)
def example(request):
    return request.param


@pytest.fixture(scope="module")
def written(example, tmp_path_factory):
    file = tmp_path_factory.mktemp("example") / "new folder" / "mine.yaml"
    write_example(example.stem, file)
    return file


def load_alike(file):
    """A script's plan holds the environment, in which pytest names the present test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTEST_CURRENT_TEST")
        return load(file)


@pytest.fixture(scope="module")
def loaded(written):
    """Some take a second to plan."""
    return load_alike(written)


def test_it_loads_where_it_is_written(example, written, loaded):
    assert YAML().load(written) == YAML().load(example)
    assert loaded.plan.jobs
    assert "examples/" not in written.read_text()


def test_it_and_its_resolved_form_fit_the_json_schema(example, loaded):
    EDITORS_SCHEMA.validate(YAML(typ="safe", pure=True).load(example))
    EDITORS_SCHEMA.validate(json.loads(json.dumps(loaded.experiment.resolved())))


def test_its_resolved_form_is_the_same_experiment(loaded, tmp_path):
    (tmp_path / "resolved.yaml").write_text(as_yaml(loaded.experiment.resolved()))
    assert load_alike(tmp_path / "resolved.yaml").plan == loaded.plan
