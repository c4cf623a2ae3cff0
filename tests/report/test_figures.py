"""Figures as files, and the chart library that pages hold."""

import gzip
import os
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pandas
import pytest
from made_up_runs import named_folder

import trainbed
from trainbed.report.charts import library
from trainbed.report.charts.converter import draw
from trainbed.report.charts.files import paper_spec, sheet_spec, try_draft_sheets
from trainbed.report.charts.plots import Plot
from trainbed.report.charts.series import Series
from trainbed.report.folder.manifest import remove_result
from trainbed.system.drafts import all_or_nothing

AWKWARD = ["a\\", '\'"]+datum.x+["', "<b>&amp;", "__proto__", "\x1b[31m", "dir/las.py:LAS", "a.py:M", "b.py:M"]
AS_DRAWN = [*AWKWARD[:4], " [31m", "LAS", "a.py:M", "b.py:M"]


def plot_of(names):
    series = [Series(name, [n], [n + 1], "dots", n, [n], [n + 2], bounds=[n == 1]) for n, name in enumerate(names)]
    return Plot("a", "The title", names[0], names[1], series, "The note", list(enumerate(names)))


def test_pdfs_have_their_fonts_where_none_is_installed_and_only_ours_are_removed(tmp_path, monkeypatch):
    (tmp_path / "fonts.conf").write_text("<fontconfig/>")
    monkeypatch.setenv("FONTCONFIG_FILE", str(tmp_path / "fonts.conf"))
    folder = named_folder(tmp_path)
    (folder / "figures").mkdir()
    (folder / "figures/mine.pdf").write_text("kept")
    trainbed.report(folder, figures="pdf")
    pdf = (folder / "figures/timeline.pdf").read_bytes()
    assert b"+LiberationSans" in pdf and b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert b"/MediaBox [0 0 240 " in pdf  # points, which are 3.33 inches
    curve = pandas.read_csv(folder / "figures/iteration-cdf.csv", dtype={"series": str}).query("series == '007'")
    assert curve.iloc[:, 1:3].to_numpy().tolist() == [[3, 0], [3, 50], [4, 100]]
    remove_result(folder)
    assert [path.name for path in (folder / "figures").iterdir()] == ["mine.pdf"]


def test_names_are_drawn_as_text_and_a_papers_figure_has_no_caption():
    plot = plot_of(AWKWARD)
    all_failed = replace(plot, series=[])
    specs = paper_spec(plot, "(failed)"), sheet_spec([plot, plot, all_failed], ["<i>"], ["\x00 a note"])
    drawings = draw(specs, ["svg"])
    assert draw(specs[:1], ["svg"]) == drawings[:1]  # so that drawing again changes no file
    paper, sheet = ([*ElementTree.fromstring(drawing["svg"]).itertext()] for drawing in drawings)
    assert "(failed)" in paper
    for name in AS_DRAWN:  # under the axis and in the legend
        assert paper.count(name.strip()) >= 2 and sheet.count(name.strip()) >= 4
    assert {"The title", "The note"} & set(paper) == set() and {"The title", "The note", "<i>"} < set(sheet)


@pytest.fixture
def bundles(tmp_path, monkeypatch):
    """Counts how often the library is bundled, into a cache of its own."""
    made = []
    monkeypatch.setenv("TRAINBED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(library, "javascript_bundle", lambda: made.append(1) or "the script")
    return made


def test_the_library_is_bundled_once_and_again_if_its_copy_is_damaged(tmp_path, bundles):
    first = library.compressed_library()
    assert library.compressed_library() == first and gzip.decompress(first) == b"the script" and len(bundles) == 1
    (entry,) = (tmp_path / "cache/charts").iterdir()
    for damage in b"", first[:-9]:
        entry.write_bytes(damage)
        assert library.compressed_library() == entry.read_bytes() == first


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, bundles):
    (tmp_path / "cache").write_text("a file")
    assert gzip.decompress(library.compressed_library()) == b"the script"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_root_keeps_its_copy_under_sudo_and_takes_no_other_users(tmp_path, monkeypatch, bundles):
    for name in "SUDO_UID", "SUDO_GID":
        monkeypatch.setenv(name, "4321")
    library.compressed_library()
    (entry,) = (tmp_path / "cache/charts").iterdir()
    assert (entry.stat().st_uid, entry.stat().st_mode & 0o777) == (0, 0o644)
    entry.write_bytes(gzip.compress(b"another script"))
    os.chown(entry, 1234, 1234)
    assert gzip.decompress(library.compressed_library()) == b"the script"


def test_without_address_space_for_the_library_only_the_plots_are_lost(tmp_path, monkeypatch, capsys):
    limited = tmp_path / "python"
    limited.write_text(f'#!/bin/sh\nulimit -c 0; ulimit -v 4000000; exec "{sys.executable}" "$@"')
    limited.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(limited))
    with all_or_nothing() as drafts:
        assert try_draft_sheets(drafts, {"a": sheet_spec([plot_of("ab")], ["b"])}, tmp_path, ["png"]) == []
    complaint = capsys.readouterr().err
    assert "out of memory" in complaint and "lift any `ulimit -v`" in complaint
