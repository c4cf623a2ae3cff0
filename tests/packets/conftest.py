import platform

import pytest

from trainbed.core.progress import no_progress
from trainbed.testbed.guest.kernel import ensure_kernel


@pytest.fixture(scope="session", autouse=True)
def guest_kernel():
    if platform.machine() != "x86_64":
        pytest.skip("packet tests run in the guest, which exists for x86-64 only")
    return ensure_kernel(no_progress)
