"""The memory that a container or a batch job has left."""

import subprocess
import sys

import pytest
from memory_cgroup import limited_to

from trainbed.system.cgroups import MemoryGroup, memory_groups

MB = 10**6
ASK = """
import os, sys
from trainbed.testbed.memory import available_memory
print(available_memory())
with open(sys.argv[1], "wb") as file:
    for _ in range(100):
        file.write(bytes(10**6))
    os.fsync(file.fileno())
print(available_memory())
held = b"x" * 10**8
print(available_memory())
"""


def test_a_real_limit_counts_less_what_is_held_but_not_what_is_cached(tmp_path):
    if "tmpfs" in subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path], text=True):
        pytest.skip("files here are memory, not cache")
    with limited_to(500 * MB) as prefix:
        output = subprocess.check_output([*prefix, sys.executable, "-c", ASK, tmp_path / "cached"])
    at_first, with_cache, holding = map(int, output.split())
    assert 350 * MB < at_first < 495 * MB
    assert with_cache == pytest.approx(at_first, abs=10 * MB)
    assert holding == pytest.approx(at_first - 100 * MB, abs=10 * MB)


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n")


def process(tmp_path, membership, root, filesystem):
    mount_point = f"{tmp_path}/a\\040mount"
    mounts = f"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:30 {root} {mount_point} rw shared:9 - {filesystem}"
    write(tmp_path / "self", {"cgroup": membership, "mountinfo": mounts})
    return tmp_path / "self"


@pytest.mark.parametrize(
    ("path", "root", "folder"),
    [
        ("/slurm/job_7", "/", "slurm/job_7"),
        ("/docker/abc", "/docker/abc", ""),
        ("/docker/abc/inner", "/docker/abc", "inner"),
        ("/docker/abc", "/", ""),
        ("/elsewhere", "/docker/abc", ""),
        ("/../sibling", "/", ""),
    ],
)
def test_a_version_1_group_is_found_wherever_it_is_mounted(tmp_path, path, root, folder):
    stat = "total_active_file 10\ntotal_inactive_file 20\ntotal_shmem 5\nhierarchical_memory_limit 800"
    files = {"memory.limit_in_bytes": 900, "memory.usage_in_bytes": 130, "memory.oom_control": "oom_kill 2"}
    write(tmp_path / "a mount" / folder, files | {"memory.stat": stat})
    own = process(tmp_path, f"5:cpu:/other\n4:hugetlb,memory:{path}\n0::/", root, "cgroup none rw,hugetlb,memory")
    assert memory_groups(own) == [MemoryGroup(limit=800, used=100, oom_kills=2)]


def test_version_2_groups_come_with_their_parents(tmp_path):
    stat = {"memory.stat": "file 90\nshmem 60\nactive_file 10\ninactive_file 20\nslab_reclaimable 5"}
    write(tmp_path / "a mount/job", stat | {"memory.max": 900, "memory.current": 535, "memory.events": "oom_kill 3"})
    step = {"memory.max": "max", "memory.current": 135, "memory.events": "oom_kill 1"}
    write(tmp_path / "a mount/job/step", stat | step)
    own = process(tmp_path, "0::/job/step/task", "/", "cgroup2 cgroup2 rw")
    assert memory_groups(own) == [MemoryGroup(None, 100, 1), MemoryGroup(900, 500, 3)]
