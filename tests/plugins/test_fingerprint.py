"""Which edits change the fingerprint of a user's code. Nothing here compiles."""

import dataclasses
import functools
import importlib
import os
import re
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest

from acdc_envs.plugins.fingerprint import fingerprint

FILES = {
    "script.py": '''
import argparse, enum, functools, pathlib, typing
import flax.linen as nn
import jax
import numpy as np
import toolbox
from acdc_envs import setting
from acdc_jax import Ddpg, Sac
from toolbox import Base

ARGS = argparse.Namespace(wind=0.5, epochs=3)
OPTIONS = {"drag": 0.75, "seed": 1}
MODEL = pathlib.Path(__file__).parent / "arm.xml"
NOISE, CALLS, made = np.random.default_rng(), [], 0

class Mode(enum.Enum):
    CALM = 11

class Pair(typing.NamedTuple):
    left: float = 12.0

class Net(nn.Module):
    width: int = 13

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.width)(x) + 14

@jax.jit
def squash(x, power=15):
    return x**power

class Mine(Base, Ddpg):
    """An agent."""

    gain: float = setting(16.0, "a gain")
    size = 17

    @functools.cached_property
    def lazy(self):
        return 18

    def act(self, geom, x: int):
        """Act."""
        global made
        made += 1
        CALLS.append(x)
        geom.size[0] = self.size  # A comment.
        if x in {"a", "b", "c"}:
            from extras import late
            x = late()
        x = squash(x) + toolbox.used(x)
        return x, ARGS.wind, OPTIONS["drag"], MODEL, NOISE, Mode.CALM, Pair(), Net()

def unrelated():
    return 19

EPOCHS = 20
''',
    "toolbox.py": """
SCALE = 21

class Base:
    def inherited(self):
        return 22

def used(x):
    return SCALE * x

def unused():
    return 23
""",
    "extras.py": "def late():\n    return 24\n\ndef never():\n    return 25\n",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import the files, with one replacement, from a folder of their own."""

    def forget():
        for name in FILES:
            sys.modules.pop(name.removesuffix(".py"), None)

    def edited(old="", new=""):
        assert any(old in text for text in FILES.values())
        (folder := tmp_path / str(len([*tmp_path.iterdir()]))).mkdir()
        for name, text in FILES.items():
            (folder / name).write_text(text.replace(old, new) if old else text)
        forget()
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module("script")

    yield edited
    forget()


@pytest.mark.parametrize(
    "edit",
    [
        *((str(number), "99") for number in (*range(11, 19), 21, 22, 24)),
        ("wind=0.5", "wind=0.6"),
        ('"drag": 0.75', '"drag": 0.3'),
        ("arm.xml", "leg.xml"),
        ("        x = squash", "            x = squash"),
        ("Base, Ddpg", "Base, Sac"),
    ],
)
def test_an_edit_to_anything_that_a_class_reaches_counts(load, edit):
    assert fingerprint(load().Mine) != fingerprint(load(*edit).Mine)


@pytest.mark.parametrize(
    "edit",
    [
        *((str(number), "99") for number in (19, 20, 23, 25)),
        ("epochs=3", "epochs=30"),
        ('"seed": 1', '"seed": 2'),
        ("# A comment.", "\n        # Two\n\n        # comments."),
        ('"""Act."""', ""),
        ("An agent.", "My agent."),
        ("a gain", "the gain"),
        ("x: int", "x: float"),
        ("squash(x) + toolbox.used(x)", "(\n            squash(x)\n + toolbox.used(x))"),
    ],
)
def test_an_edit_that_cannot_matter_does_not(load, edit):
    assert fingerprint(load().Mine) == fingerprint(load(*edit).Mine)


def test_nor_does_what_the_code_itself_counts_and_logs(load):
    before = fingerprint((script := load()).Mine)
    script.made, script.CALLS[:] = 3, [script.NOISE.random()]
    assert fingerprint(script.Mine) == before


def test_the_code_that_is_loaded_counts_and_not_a_file_edited_since(load, tmp_path):
    edited, script = fingerprint(load("SCALE * x", "SCALE + x").Mine), load()
    (file := tmp_path / "1" / "toolbox.py").write_text(file.read_text().replace("* x", "+ x"))
    assert fingerprint(script.Mine) != edited


def test_another_process_agrees_when_it_runs_the_file_as_a_script(load, tmp_path):
    show = "from acdc_envs.plugins.fingerprint import fingerprint\nprint(fingerprint(Mine))"
    here = fingerprint(load().Mine)
    load("EPOCHS = 20", show)
    command, env = [sys.executable, tmp_path / "1" / "script.py"], {"PYTHONHASHSEED": "7"}
    assert subprocess.check_output(command, env=os.environ | env, text=True).strip() == here


PINNED = """
import dataclasses, typing

class Pair(typing.NamedTuple):
    left: float = 1.0

@dataclasses.dataclass
class Mine(Exception):
    width: int = 2

    def show(self):
        return super().__str__(), [f"{one!r:>{self.width}}" for one in Pair()]
"""


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="Each Python has its own bytecode.")
def test_every_release_gives_the_same_fingerprint(load):
    """Stored runs hold fingerprints, so another value here would set them all apart."""
    assert fingerprint(load(FILES["script.py"], PINNED).Mine) == "bf2cc671"


def typed(source):
    exec(source, scope := {"__name__": "__main__"})
    return fingerprint(scope["f"])


def test_a_line_that_moves_into_a_try_block_counts():
    rest = "    g(2)\n  except OSError:\n    pass"
    assert typed(f"def f(g):\n  g(1)\n  try:\n{rest}") != typed(
        f"def f(g):\n  try:\n    g(1)\n{rest}"
    )


def test_a_global_does_not_count_for_sharing_its_name_with_an_argument():
    source = "def f(config): return lambda: config\nconfig = "
    assert typed(source + "1") == typed(source + "2")


@pytest.mark.parametrize(
    "source",
    [
        "import types\nD = types.MappingProxyType({'a': N})\ndef f(k): return D[k]",
        "import threading\nclass V:\n  lock = threading.Lock()\n  value = property(lambda _: N)\n"
        "v = V()\ndef f(): return v.value",
        "import jax\ng = jax.vmap(lambda x: x, in_axes=N)\ndef f(x): return g(x)",
        "import jax\n@jax.custom_vjp\ndef g(x): return x\n"
        "g.defvjp(lambda x: (x, None), lambda _, s: (N * s,))\ndef f(x): return g(x)",
        "import functools as t\ndef g(k): return k\nf = t.update_wrapper(t.partial(g, k=N), g)",
    ],
    ids=["proxy", "property", "vmap", "backward", "partial"],
)
def test_a_value_inside_a_wrapper_counts(source):
    one, two = (re.sub(r"\bN\b", number, source) for number in "12")
    assert typed(one) == typed(one) != typed(two)


@pytest.mark.parametrize(
    "source",
    [
        "class C:\n  wind, epochs = {}, {}\ndef f(): return C.wind",
        "C = dict(wind={}, epochs={})\ndef f(): return C.get('wind')",
    ],
)
def test_of_a_script_s_options_only_those_that_are_read_count(source):
    assert typed(source.format(1, 2)) == typed(source.format(1, 9)) != typed(source.format(3, 2))


def test_code_without_a_source_counts_too():
    one, same = typed("def f(x): return x + 1"), typed("def f(x):\n  'Doc.'\n  return x + 1")
    assert one == same != typed("def f(x): return x + 2")


@dataclasses.dataclass
class Wind:
    speed: float

    def blow(self):
        return self.speed


@pytest.mark.parametrize(
    "value",
    [
        lambda n: {"x": [n]},
        lambda n: np.eye(2000)[n],
        np.float32,
        Wind,
        lambda n: Wind(n).blow,
        lambda n: {n, "a"},
        lambda n: jax.numpy.array([n]),
        jax.random.key,
        optax.adam,
    ],
)
@pytest.mark.parametrize(
    "hold", [lambda v: lambda: print(v), lambda v: functools.partial(print, v)]
)
def test_so_do_the_values_that_a_factory_holds(value, hold):
    assert fingerprint(hold(value(500))) == fingerprint(hold(value(500)))
    assert fingerprint(hold(value(500))) != fingerprint(hold(value(501)))
