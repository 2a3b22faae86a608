import pytest

from tests.conftest import NO_KERNELS
from tests.kernels.checks.transfers import read_backs
from tgmetrics_gpu.ops.runtime.dispatch import Primitive


class _Skipped(pytest.Module):
    def collect(self):
        pytest.skip(NO_KERNELS)


def pytest_pycollect_makemodule(module_path, parent):
    """Without a recent Triton these files cannot even be imported."""
    return _Skipped.from_parent(parent, path=module_path) if NO_KERNELS else None


@pytest.fixture
def sizes_read():
    with read_backs() as uses:
        yield uses


@pytest.fixture
def probed_binaries(monkeypatch, sizes_read):
    """Afterwards, compares the binaries of each primitive that ran with those of the probe for its key."""
    from tests.kernels.checks.compiler import launch_probes, launches
    from tests.kernels.checks.replay import without_plans

    run, found = Primitive._run, {}

    def watched(self, backend, device, args):
        with launches() as seen:
            result = run(self, backend, device, args)
        if seen:
            found.setdefault((self.name, self.key(*args)), set()).update(launch.binary for launch in seen)
        return result

    monkeypatch.setattr(Primitive, "_run", watched)
    with without_plans():  # A replay launches the same binaries, but passes no primitive.
        yield
    assert found
    for (name, key), binaries in found.items():
        with launches() as seen:
            launch_probes(name, [key])
        assert binaries <= {launch.binary for launch in seen}, (name, key)
