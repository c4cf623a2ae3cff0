"""`trainbed init` writes examples that are whole, and loses nothing."""

import os

import pytest
from harness import trainbed

from trainbed.core.errors import InputError
from trainbed.starter import write_example


def test_a_second_init_is_refused_and_keeps_the_edits(tmp_path):
    assert trainbed("init", "my file.yaml", cwd=tmp_path).returncode == 0
    file = tmp_path / "my file.yaml"
    assert "trainbed run 'my file.yaml'" in file.read_text()
    file.write_text("edited")
    again = trainbed("init", file)
    assert (again.returncode, again.stdout, file.read_text()) == (2, "", "edited")
    assert "my file.yaml: it exists already" in again.stderr


def test_a_scheme_that_is_there_already_is_kept(tmp_path):
    (tmp_path / "demote.py").write_text("edited")
    _, kept = write_example("own-scheme", tmp_path / "mine.yaml")
    assert kept == [tmp_path / "demote.py"] and kept[0].read_text() == "edited"


def test_a_dangling_link_is_not_written_through(tmp_path):
    (tmp_path / "mine.yaml").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="exists already"):
        write_example("starter", tmp_path / "mine.yaml")
    assert os.listdir(tmp_path) == ["mine.yaml"]


@pytest.mark.parametrize(
    ("example", "name", "words"),
    [
        ("crossdc", "mine.yaml", "Did you mean 'cross-dc'"),
        ("own-scheme", "demote.py", "needs that name"),
        ("starter", "plain/mine.yaml", "cannot write it: Not a directory"),
    ],
)
def test_a_refusal_writes_nothing(example, name, words, tmp_path):
    (tmp_path / "plain").touch()
    with pytest.raises(InputError, match=words):
        write_example(example, tmp_path / name)
    assert os.listdir(tmp_path) == ["plain"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_under_sudo_the_files_are_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("SUDO_UID", "1234")
    monkeypatch.setenv("SUDO_GID", "1234")
    write_example("own-cc", tmp_path / "new" / "mine.yaml")
    assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {1234}
