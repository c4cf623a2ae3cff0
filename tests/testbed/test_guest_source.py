"""Getting the guest kernel's source from an archive on loopback, unpacking it, and choosing how to compile it."""

import functools
import hashlib
import http.server
import lzma
import os
import subprocess
import tarfile
import threading

import pytest

from trainbed.core.errors import MachineError
from trainbed.core.progress import no_progress
from trainbed.testbed.guest import kernel, source
from trainbed.testbed.guest.compiling import configures_headers
from trainbed.testbed.setup import preparing

INDEX = "dists/trixie/main/source/Sources.xz"
LATEST = "pool/main/l/linux/linux_6.12.107.orig.tar.xz"


def body(version):
    return version.encode() * 200_000


def publish(archive, releases):
    paragraphs = []
    for package, version in releases:
        folder, name = f"pool/main/l/{package}", f"{package}_{version}.orig.tar.xz"
        (archive / folder).mkdir(parents=True, exist_ok=True)
        (archive / folder / name).write_bytes(body(version))
        md5, sha256 = (hashlib.new(kind, body(version)).hexdigest() for kind in ("md5", "sha256"))
        size = len(body(version))
        paragraphs.append(
            f"Package: {package}\nVersion: {version}-1\nFiles:\n {md5} {size} {name}\nChecksums-Sha256:\n"
            f" {'0' * 64} 99 {package}_{version}-1.dsc\n {sha256} {size} {name}\nDirectory: {folder}\n"
        )
    (archive / INDEX).parent.mkdir(parents=True, exist_ok=True)
    (archive / INDEX).write_bytes(lzma.compress("\n".join(paragraphs).encode()))


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """On a machine whose apt has no kernel source."""
    folder = tmp_path / "debian"
    versions = ("6.12.8", "6.12.107", "6.12.38", "6.16.200")
    publish(folder, [("util-linux", "6.12.300"), *(("linux", version) for version in versions)])
    monkeypatch.setenv("TRAINBED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv(source.VARIABLE, raising=False)
    monkeypatch.setattr(source, "PACKAGED", tmp_path / "absent")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(source, "ARCHIVE", f"http://127.0.0.1:{server.server_port}")
        yield folder
        server.shutdown()


def test_the_latest_release_is_downloaded_and_kept_until_the_cache_is_cleared(archive):
    assert preparing.needs_download()
    source.download(no_progress)
    (archive / INDEX).unlink()
    kernel.clear_cache(kernels=False)
    assert not preparing.needs_download()
    assert source.source_tarball().read_bytes() == body("6.12.107")
    kernel.clear_cache(kernels=True)
    assert preparing.needs_download()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda archive: (archive / INDEX).unlink(), "Sources.xz.*404"),
        (lambda archive: os.truncate(archive / INDEX, 100), "cannot download.*Sources.xz"),
        (lambda archive: (archive / INDEX).write_text("<p>Sign in to this network"), "cannot download.*Sources.xz"),
        (lambda archive: publish(archive, [("linux", "6.16.3")]), "lists no Linux 6.12"),
        (lambda archive: (archive / LATEST).unlink(), "orig.tar.xz.*404"),
        (lambda archive: os.truncate(archive / LATEST, 1000), "came with SHA-256"),
        (lambda archive: (archive / LATEST).write_bytes(body("6.12.108")), "came with SHA-256"),
    ],
)
def test_a_bad_download_leaves_nothing(archive, tmp_path, spoil, words):
    spoil(archive)
    with pytest.raises(MachineError, match=f"{words}.*{source.VARIABLE}"):
        source.download(no_progress)
    assert os.listdir(tmp_path / "cache/downloads") == []


def test_of_other_drivers_and_architectures_only_makefiles_and_menus_are_unpacked(tmp_path):
    needed = {pattern.replace("*.[ch]", "a.c").replace("*", "a") for pattern in source._NEEDED.split()}
    needed |= {"Makefile", "drivers/gpu/Makefile", "drivers/gpu/drm/Kconfig.debug"}
    with tarfile.open(tmp_path / "linux.tar.xz", "w:xz") as tarball:
        for name in (*needed, "drivers/gpu/a.c", "drivers/net/wireless/a.c", "arch/arm/kernel/a.c"):
            tarball.addfile(tarfile.TarInfo(f"linux-6.12.1/{name}"))
    tree = tmp_path / "tree"
    tree.mkdir()
    subprocess.run(source.unpack_command(tmp_path / "linux.tar.xz"), cwd=tree, check=True)
    assert {str(path.relative_to(tree)) for path in tree.rglob("*") if path.is_file()} == needed


@pytest.mark.parametrize(
    ("text", "configures"),
    [
        (b"#define DEBUG\n#include <linux/mm.h>\n", True),
        (b"#define pr_fmt(fmt) fmt\n# undef CONFIG_X\n#include <linux/mm.h>\n", True),
        (b"#define pr_fmt(fmt) fmt\n#include <linux/mm.h>\n#define LIMIT 3\n", False),
    ],
)
def test_a_file_that_sets_macros_for_its_headers_gets_no_precompiled_ones(text, configures):
    assert configures_headers(text) == configures
