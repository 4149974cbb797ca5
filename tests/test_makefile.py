"""What `make` installs, with stand-ins for `nvidia-smi` and for the environment's programs."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
H100, V100 = "580.65.06, 9.0", "580.65.06, 7.0"
WITH_CUDA_13 = "jax==9.8.7 jax-cuda13-pjrt==9.8.7 jax-cuda13-plugin==9.8.7 nvidia-cudnn-cu13==9"


class Machine:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        self.bin.mkdir(parents=True)
        self.script(self.bin / "pip", "")
        self.script(self.bin / "acdc", f'echo "acdc $* with $PYTHONPATH" >>{folder}/calls')
        self.has(packages="jax==9.8.7")

    def script(self, file, text):
        file.write_text(f"#!/bin/sh\n{text}\n")
        file.chmod(0o755)

    def has(self, card="", packages="", pip_exits=0):
        self.script(self.folder / "nvidia-smi", f"echo '{card}'")
        self.script(
            self.bin / "python",
            f"shift 3; test $1 = list && exec printf '%s\\n' {packages}\n"
            f'echo "$*" >>{self.folder}/calls; test $1 != install || exit {pip_exits}',
        )

    def make(self, *words, code=0):
        """The commands that pip and acdc were given."""
        (self.folder / "calls").write_text("")
        done = subprocess.run(
            ["make", f"VENV={self.bin.parent}", f"PYTHON={sys.executable}", *words],
            cwd=ROOT,
            env={"PATH": f"{self.folder}:{os.environ['PATH']}"},
            capture_output=True,
        )
        assert done.returncode == code, done.stderr
        calls = (self.folder / "calls").read_text()
        return calls.replace(" --quiet", "").replace(" -c constraints.txt", "").splitlines()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("card", "extras"),
    [
        ("", "datasets,dev,onnx,slurm,warp"),
        (H100, "datasets,dev,onnx,slurm,warp,cuda"),
        (V100, "datasets,dev,onnx,slurm,cuda12"),
    ],
)
def test_the_card_decides_the_extras_and_they_are_installed_once(machine, card, extras):
    machine.has(card)
    assert machine.make("setup") == [f"install -e .[{extras}]"]
    assert machine.make("setup") == []


def test_other_extras_are_installed_again(machine):
    machine.make("setup")
    assert machine.make("setup", "EXTRAS=dev") == ["install -e .[dev]"]
    assert machine.make("setup", "EXTRAS=dev") == []
    assert machine.make("setup", "EXTRAS=cuda,cuda12", code=2) == []


def test_a_login_node_keeps_the_cuda_that_a_compute_node_installed(machine):
    machine.has(V100)
    machine.make("setup")
    machine.has("")
    assert machine.make("setup") == []


def test_only_a_swap_of_cuda_removes_the_old_packages(machine):
    machine.has(H100, WITH_CUDA_13)
    assert machine.make("setup", "EXTRAS=cuda") == ["install -e .[cuda]"]
    assert machine.make("setup", "EXTRAS=cuda12") == [
        "uninstall --yes jax-cuda13-pjrt jax-cuda13-plugin nvidia-cudnn-cu13",
        "install -e .[cuda12]",
    ]


def test_a_swap_that_fails_halfway_does_not_count_as_installed(machine):
    machine.make("setup", "EXTRAS=cuda")
    machine.has(H100, WITH_CUDA_13, pip_exits=1)
    machine.make("setup", "EXTRAS=cuda12", code=2)
    machine.has(H100)
    assert machine.make("setup", "EXTRAS=cuda") == ["install -e .[cuda]"]


def test_a_node_with_no_network_runs_the_checkout_on_the_packed_wheels(machine):
    """The wheel is real, and so are the Python and the pip that unpack it."""
    (pack := machine.folder / "pack").mkdir()
    assert machine.make("train", f"WHEELS={pack}", code=2) == []
    calls = str(machine.folder / "calls")
    with zipfile.ZipFile(pack / "gymnasium-9-py3-none-any.whl", "w") as wheel:
        # The command imports this before anything else that is slow.
        note = (
            f"import sys; print(*sys.argv[1:], file=open({calls!r}, 'w'), flush=True); sys.exit()"
        )
        wheel.writestr("gymnasium.py", note)
        wheel.writestr("gymnasium-9.dist-info/METADATA", "Name: gymnasium\nVersion: 9\n")
        wheel.writestr("gymnasium-9.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        wheel.writestr("gymnasium-9.dist-info/RECORD", "")
    assert machine.make("gpu-check", f"WHEELS={pack}", "ARGS=smoke") == ["gpu-check smoke"]
    assert machine.make("train", f"WHEELS={pack}", "ENV=fetch_push") == ["train fetch_push"]


@pytest.mark.skipif(sys.platform != "linux", reason="the CUDA compiler is for Linux")
def test_the_compiler_matches_jax_and_only_gpu_compile_sees_it(machine):
    folder = machine.bin.parent / "gpu-compile"
    _, compiler, command = machine.make("gpu-compile", "ARGS=fetch_push --card a100")
    assert f"--target {folder} jax-cuda12-plugin==9.8.7 jax-cuda12-pjrt==9.8.7 " in compiler
    assert command == f"acdc gpu-compile fetch_push --card a100 with {folder}"
    assert machine.make("setup-gpu-compile") == []
    assert machine.make("train", "ENV=fetch_push") == ["acdc train fetch_push with "]


def test_a_real_cuda_plugin_takes_the_place_of_the_compiler(machine):
    machine.make("setup-gpu-compile")
    (stale := machine.bin.parent / "gpu-compile" / "jax_plugins").mkdir()
    machine.has(H100, WITH_CUDA_13)
    assert machine.make("setup-gpu-compile") == ["install -e .[datasets,dev,onnx,slurm,warp,cuda]"]
    assert not stale.exists()
