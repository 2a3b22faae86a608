from tests.sweep.conftest import command, folder, scored  # noqa: F401
