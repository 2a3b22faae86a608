import importlib.util
import os

import pytest

if importlib.util.find_spec("hypothesis") is None and not os.environ.get("CI"):
    collect_ignore_glob = ["test_any_*.py"]
else:
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "quick", max_examples=10, derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
    )
    settings.register_profile("long", settings.get_profile("quick"), max_examples=1000, derandomize=False)
    settings.load_profile("quick")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """A folder that a module's examples overwrite."""
    return tmp_path_factory.mktemp("scratch")
