"""The package as users get it."""

import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.helpers import ROOT, absent, need, python, python_without, succeeds
from tgmetrics_gpu.cli import main

LOAD_A_MODEL = """
import tempfile, transformers
config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=9, bos_token_id=0, eos_token_id=0)
with tempfile.TemporaryDirectory() as folder:
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    print(type(transformers.AutoModelForCausalLM.from_pretrained(folder)).__name__)
"""


def check_demo(output):
    # The worked examples of sacrebleu, rouge_score and pycocoevalcap.
    assert re.findall(r"^  (\S+) +(\d\.\d+)", output, re.M)[:5] == [
        ("BLEU", "0.6745"),
        ("ROUGE-L", "0.9013"),
        ("CIDEr-D", "6.0681"),
        ("BLEU", "0.3928"),
        ("ROUGE-L", "1.0000"),
    ]
    assert re.search(r"^device: \S+.*\nback end: (triton|numba|torch)$", output, re.M)


def run(*command, cwd, env=None):
    options = {"cwd": cwd, "env": os.environ | (env or {}), "capture_output": True, "text": True, "timeout": 600}
    return succeeds(subprocess.run(list(map(str, command)), **options))


@pytest.mark.parametrize(
    ("package", "title", "oldest"),
    [("torch", "PyTorch", "2.6"), ("torchmetrics", "torchmetrics", "1.6"), ("transformers", "transformers", "4.57")],
)
def test_no_extra_replaces_the_releases_that_clusters_have(package, title, oldest):
    """`.ci/versions oldest` runs the tests on them. A bound on Triton would make pip replace PyTorch too."""
    project = (ROOT / "pyproject.toml").read_text()
    assert re.findall(rf'"{package}>=([\d.]+)', project) == [oldest]
    assert not re.search(r'"triton\s*[<>=~!]', project)
    assert re.search(rf"(?m)^\| {title}\b[^|]* \| {oldest} \|", (ROOT / "docs/reference/limits.md").read_text())


def test_importing_loads_nothing_heavy():
    program = "import sys, tgmetrics_gpu, tgmetrics_gpu.cli; print(*sys.modules)"
    assert not {"torch", "numba", "triton", "transformers"} & set(succeeds(python("-c", program)).split())


def test_the_demo_runs_with_no_network_and_no_optional_package(tmp_path):
    program = """
import socket, sys
socket.socket.connect = socket.getaddrinfo = None
from tgmetrics_gpu.cli import main
sys.exit(main(["demo", "--device", "cpu"]) or main(["selfcheck", "--device", "cpu"]))
"""
    optional = ["triton", "transformers", "tokenizers", "matplotlib", "nltk", "scipy"]
    output = succeeds(python_without(optional, tmp_path, "-c", program))
    check_demo(output)
    assert "back end: numba" in output
    assert re.search(r"All [1-9]\d+ checks agree", output)


@pytest.mark.parametrize("device", ["abacus", "cuda:99", "meta"])
def test_a_wrong_device_is_wrong_usage(device, capsys):
    assert main(["demo", "--device", device]) == 2
    assert f"--device {device} cannot be used" in capsys.readouterr().err


def test_transformers_loads_a_model_in_the_checkout():
    need("transformers")
    assert not (ROOT / "kernels" / "__init__.py").exists()
    assert "GPT2LMHeadModel" in succeeds(python("-c", "import tgmetrics_gpu.kernels.constants\n" + LOAD_A_MODEL))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installs_outside_the_checkout(source, tmp_path):
    need("build"), need("transformers")
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        absent("this needs git and a clone")
    copy = tmp_path / "copy"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    if source == "wheel":  # By way of an sdist.
        run(sys.executable, "-m", "build", "--no-isolation", cwd=copy)
        (requirement,) = (copy / "dist").glob("*.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
            run("git", *command, cwd=copy)
        requirement = f"git+{copy.as_uri()}"

    # A new environment that borrows this one's dependencies, but not its editable install.
    paths = sysconfig.get_paths("venv" if sys.version_info >= (3, 11) else "posix_prefix", {"base": tmp_path / "env"})
    venv.create(tmp_path / "env")
    Path(paths["purelib"], "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    interpreter = Path(paths["scripts"], "python")
    run(
        interpreter,
        "-m",
        "pip",
        "install",
        "-I",
        "--no-deps",
        "--no-build-isolation",
        requirement,
        cwd=tmp_path,
    )
    shutil.rmtree(copy)

    installed = Path(paths["purelib"], "tgmetrics_gpu")
    sources = {path.relative_to(ROOT / "tgmetrics_gpu") for path in (ROOT / "tgmetrics_gpu").rglob("*.py")}
    sources |= {path.relative_to(ROOT) for path in (ROOT / "kernels").rglob("*.py")}
    assert {path.relative_to(installed) for path in installed.rglob("*.py")} == sources
    assert not (installed.parent / "kernels").exists()
    assert (installed / "report" / "page.html").exists()
    assert "Tianyi Zhang" in next(installed.parent.glob("*.dist-info/licenses/THIRD_PARTY_LICENSES.txt")).read_text()
    files = set(installed.rglob("*"))
    # Both sources install the same files, so numba need compile only one of them.
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "TGMETRICS_BACKEND": "auto" if source == "wheel" else "torch"}
    check_demo(run(Path(paths["scripts"], "tgmetrics"), "demo", cwd=tmp_path, env=env))
    assert set(installed.rglob("*")) == files  # pip would leave a new file behind when it uninstalls.
    program = "import tgmetrics_gpu.kernels.constants as module; print(module.__file__)\n" + LOAD_A_MODEL
    assert run(interpreter, "-c", program, cwd=tmp_path).split() == [
        str(installed / "kernels" / "constants.py"),
        "GPT2LMHeadModel",
    ]
