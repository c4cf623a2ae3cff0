"""The files of vagrant/, judged by Vagrant, its libvirt plugin and cloud-init. No VM is started:
scripts/check-vagrant does that."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from subprocess import PIPE

import pytest
from harness import ROOT

VAGRANT, HERE = ROOT / "vagrant", Path(__file__).parent
SHA256, SHA512 = "ab" * 32, "cd" * 64
URL = "https://boxes.example/debian.box"


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)


def variables(settings):
    return {f"TRAINBED_{name.upper()}": str(value) for name, value in settings.items()}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """It has a copy of vagrant/, and nothing else."""
    folder = tmp_path_factory.mktemp("vagrant") / "my checkout é"
    shutil.copytree(VAGRANT, folder / "vagrant", ignore=shutil.ignore_patterns(".vagrant", "*.box", "*.qcow2"))
    return folder


def read_settings(checkout, **settings):
    """Prints the box's name and its kind of checksum. Ruby alone starts ten times as fast as Vagrant."""
    ruby = shutil.which("ruby") or pytest.skip("not installed: ruby")
    code = 's = Trainbed::Settings.new(ENV); print [s.box, s.checksum && s.checksum_type].compact.join(" ")'
    environment = {"LANG": "C.UTF-8"} | variables(settings)
    return run(ruby, "--disable-gems", "-r./settings", "-e", code, cwd=checkout / "vagrant", env=environment)


@pytest.fixture(scope="module")
def vagrant(checkout):
    """Runs Vagrant with a home of its own, and no hypervisor to reach."""
    if not shutil.which("vagrant"):
        pytest.skip("not installed: vagrant")
    folder, project = checkout.parent, checkout / "vagrant"
    (folder / "home").mkdir()
    shutil.copy(HERE / "vagrant_probe.rb", folder / "home/Vagrantfile")
    # Its version is all that validation asks of VirtualBox.
    (folder / "VBoxManage").write_text("#!/bin/sh\necho 7.0.20r1\n")
    (folder / "VBoxManage").chmod(0o755)
    environment = {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "VAGRANT_HOME": str(folder / "home"),
        "LIBVIRT_DEFAULT_URI": "test:///default",
        "PROBE_CPU": "x86_64",
    }
    forking = environment | {"RUBYLIB": str(HERE), "RUBYOPT": "-rvagrant_forks"}
    server = subprocess.Popen(["vagrant"], stdin=PIPE, stdout=PIPE, text=True, cwd=project, env=forking)
    stdout, stderr = folder / "stdout", folder / "stderr"

    def call(*arguments, cpu="x86_64", provider="virtualbox", **settings):
        if provider == "libvirt" and "vagrant-libvirt" not in plugins:
            pytest.skip("not installed: vagrant-libvirt")
        given = variables(settings) | {"PROBE_CPU": cpu, "VAGRANT_DEFAULT_PROVIDER": provider}
        request = {"arguments": arguments, "environment": environment | given, "stdout": stdout, "stderr": stderr}
        print(json.dumps(request, default=str), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        return subprocess.CompletedProcess(arguments, status, stdout.read_text(), stderr.read_text())

    with server:
        plugins = call("plugin", "list").stdout
        call.checkout, call.environment = checkout, environment
        yield call


def probe(vagrant, **settings):
    """It fails unless Vagrant validates the configuration for both providers."""
    done = vagrant("probe", provider="libvirt", **settings)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)  # so nothing else was printed


def size(config):
    virtualbox = dict(command[2:] for _, command in config["virtualbox"]["provider"]["customizations"])
    libvirt = config["libvirt"]["provider"]
    return {(int(virtualbox["--cpus"]), int(virtualbox["--memory"])), (libvirt["cpus"], libvirt["memory"])}


def test_by_default_each_provider_shares_the_checkout_both_ways(vagrant):
    config = probe(vagrant, cpus="")
    assert size(config) == {(4, 6144)}
    for provider, kind in (("virtualbox", "virtualbox"), ("libvirt", "virtiofs")):
        (folder,) = config[provider]["folders"]
        assert (folder["hostpath"], folder["guestpath"], folder["type"]) == (str(vagrant.checkout), "/trainbed", kind)
        assert not config[provider]["announcements"]
    assert config["libvirt"]["provider"]["loader"] is None
    assert config["image"] == "https://cloud.debian.org/images/cloud/trixie/latest/debian-13-generic-amd64.qcow2"


def test_settings_reach_both_providers(vagrant):
    guest = vagrant.checkout / "guest.tar.gz"
    guest.touch()
    settings = {"cpus": "010", "memory_mb": 3000, "box": "a/b", "no_guest": 1, "libvirt_share": "nfs", "guest": guest}
    config = probe(vagrant, **settings)
    assert size(config) == {(10, 3000)}
    assert [folder["type"] for folder in config["libvirt"]["folders"]] == ["nfs"]
    assert config["image"] is None
    for provider in config["virtualbox"], config["libvirt"]:
        upload, provision = provider["provisioners"][-2:]
        assert provider["vm"]["box"] == "a/b" and upload["source"] == str(guest)
        assert provision["env"] == {"TRAINBED_NO_GUEST": "1", "TRAINBED_GUEST": upload["destination"]}


def test_arm_gets_firmware_and_no_devices_of_a_pc(vagrant):
    config = probe(vagrant, cpu="aarch64", libvirt_share="virtiofs")
    libvirt = config["libvirt"]["provider"]
    assert libvirt["machine_type"] == "virt" and libvirt["loader"] and libvirt["nvram"]
    assert not libvirt["inputs"] and not {"apic", "pae"} & set(libvirt["features"])
    assert {"name": "access", "config": {"mode": "shared"}} in libvirt["memory_backing"]
    assert "--ioapic" not in str(config["virtualbox"])
    assert config["image"].endswith("-generic-arm64.qcow2")
    assert [folder["type"] for folder in config["virtualbox"]["folders"]] == ["sshfs"]  # its kernel has no vboxsf


def test_another_box_file_is_never_mistaken_for_one_that_vagrant_has(vagrant):
    (vagrant.checkout / "my.box").touch()
    file = probe(vagrant, box_url="../my.box")["libvirt"]["vm"]
    summed = probe(vagrant, cpu="aarch64", cpus=2, box_url=URL, box_checksum=SHA256.upper())["libvirt"]["vm"]
    plain, default = (read_settings(vagrant.checkout, **settings).stdout for settings in ({"box_url": URL}, {}))
    assert len({file["box"], summed["box"], plain, default} - {""}) == 4
    assert file["box_url"] == [str(vagrant.checkout / "my.box")] and summed["box_url"] == [URL]
    assert (summed["box_download_checksum"], summed["box_download_checksum_type"]) == (SHA256, "sha256")


def assert_refused(done, settings, remedy):
    name, value = next(iter(settings.items()))
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert f"TRAINBED_{name.upper()} is '{value}'" in line and remedy in line


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"cpus": "0"}, "from 1 to"),
        ({"memory_mb": "8G"}, "megabytes"),
        ({"libvirt_share": "rsync"}, "virtiofs or nfs"),
        ({"box_url": "lost.box"}, "There is no file"),
        ({"box_url": "https://images.example/debian.qcow2"}, "TRAINBED_IMAGE"),
        ({"image": "lost.qcow2"}, "There is no file"),
        ({"image": URL, "box": "a/b"}, "TRAINBED_BOX is set too"),
        ({"guest": "lost.tar.gz"}, "export-guest"),
        ({"box_checksum": SHA256}, "Set TRAINBED_BOX_URL"),
        ({"box_checksum": "abc", "box_url": URL}, "hexadecimal"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(checkout, settings, remedy):
    assert_refused(read_settings(checkout, **settings), settings, remedy)


def test_a_sha512_is_taken_too(checkout):
    assert read_settings(checkout, box_url=URL, box_checksum=SHA512).stdout == f"trainbed-{SHA512[:16]} sha512"


def test_a_refusal_is_all_that_vagrant_prints(vagrant):
    assert_refused(vagrant("validate", cpus="0"), {"cpus": "0"}, "from 1 to")


def test_sshfs_is_refused_for_a_path_with_a_space(checkout):
    done = read_settings(checkout, libvirt_share="sshfs")
    assert done.returncode == 2 and f"cannot share {checkout}," in done.stderr


@needs("cloud-init")
def test_cloud_init_accepts_its_file():
    done = run("cloud-init", "schema", "--config-file", VAGRANT / "cloud-init.yaml")
    assert done.returncode == 0 and "deprecat" not in done.stdout + done.stderr, done.stderr


def publish(folder, sums=None):
    """An empty cloud image, with sums beside it as Debian has."""
    image = folder / "my image é.qcow2"
    run("qemu-img", "create", "-f", "qcow2", image, "3G", check=True)
    listed = f"{SHA512}  other.qcow2\n" + run("sha512sum", image.name, cwd=folder).stdout
    (folder / "SHA512SUMS").write_text(listed if sums is None else sums.format(name=image.name))
    return image


def boxes(vagrant):
    return set(vagrant.checkout.parent.glob("home/boxes/*/**/metadata.json"))


def check_box(metadata, scratch):
    system, second = (metadata.with_name(disk["path"]) for disk in json.loads(metadata.read_text())["disks"])
    assert json.loads(run("qemu-img", "info", "--output=json", system).stdout)["virtual-size"] == 32 << 30
    seed = scratch / "seed.iso"
    run("qemu-img", "convert", "-O", "raw", second, seed, check=True)
    assert run("blkid", "-p", "-s", "LABEL", "-o", "value", seed).stdout == "cidata\n"  # what cloud-init looks for
    run("xorriso", "-osirrox", "on", "-indev", seed, "-extract", "/user-data", scratch / "user-data", check=True)
    assert (scratch / "user-data").read_text() == (VAGRANT / "cloud-init.yaml").read_text()


@needs("qemu-img", "xorriso", "blkid")
def test_a_cloud_image_becomes_a_box_that_vagrant_takes(vagrant, tmp_path):
    before = boxes(vagrant)
    done = vagrant("fetch-box", provider="libvirt", image=publish(tmp_path))
    assert done.returncode == 0, done.stderr
    (metadata,) = boxes(vagrant) - before
    check_box(metadata, tmp_path)
    assert not list(vagrant.checkout.parent.glob("home/tmp/*"))


@needs("qemu-img")
@pytest.mark.parametrize(
    ("sums", "complaint"),
    [
        (SHA512 + "  {name}\n", f"beside it has {SHA512}"),
        ("<html>404</html>", "has no line for"),
        ("", "cannot download"),
    ],
)
def test_an_image_that_cannot_be_verified_is_refused(vagrant, tmp_path, sums, complaint):
    before, image = boxes(vagrant), publish(tmp_path, sums)
    if not sums:
        (tmp_path / "SHA512SUMS").unlink()
    done = vagrant("fetch-box", provider="libvirt", image=image)
    assert done.returncode == 1 and complaint in done.stderr and ".rb:" not in done.stderr
    assert boxes(vagrant) == before and not list(vagrant.checkout.parent.glob("home/tmp/*"))


@needs("qemu-img", "xorriso", "blkid")
def test_make_box_writes_a_file_that_others_can_use(vagrant, tmp_path):
    before, image, box = boxes(vagrant), publish(tmp_path), tmp_path / "my.box"
    assert run(vagrant.checkout / "vagrant/make-box", "libvirt", image, box, env=vagrant.environment).returncode == 0
    assert set(tmp_path.iterdir()) == {image, box, tmp_path / "SHA512SUMS"}
    checksum = hashlib.sha256(box.read_bytes()).hexdigest()
    done = vagrant("fetch-box", provider="libvirt", box_url=box, box_checksum=checksum)
    assert done.returncode == 0, done.stderr
    (metadata,) = boxes(vagrant) - before
    check_box(metadata, tmp_path)


def test_make_box_refuses_a_failed_download_and_overwrites_nothing(vagrant, tmp_path):
    page = tmp_path / "image.qcow2"
    page.write_text("<html>404</html>")
    for box, complaint in ((tmp_path / "new.box", "not a qcow2 image"), (page, "exists")):
        done = vagrant("make-box", "libvirt", page, box)
        assert done.returncode == 2 and complaint in done.stderr
    assert list(tmp_path.iterdir()) == [page] and page.read_text() == "<html>404</html>"


def test_provision_says_when_the_shared_folder_is_empty(tmp_path):
    done = run(VAGRANT / "provision", tmp_path)
    assert done.returncode == 2 and "is the shared folder mounted" in done.stderr


@needs("git")
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_a_checkout_on_windows_works_in_the_vm(tmp_path):
    windows = ["git", "-C", ROOT, "-c", "core.autocrlf=true"]
    files = [line.split(maxsplit=3) for line in run(*windows, "ls-files", "--stage", check=True).stdout.splitlines()]
    assert not [name for mode, *_, name in files if mode == "120000" or re.search(r'[<>:"|?*]', name)]
    assert len({name.lower() for *_, name in files}) == len(files)
    scripts = [name for mode, *_, name in files if mode == "100755"]
    run(*windows, "checkout-index", f"--prefix={tmp_path}/", *scripts, check=True)
    assert "vagrant/provision" in scripts
    assert not [name for name in scripts if b"\r" in Path(tmp_path, name).read_bytes()]
