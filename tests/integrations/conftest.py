import pytest
import torch


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    """Trainers write where they run. Models this small are fastest on one thread."""
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
