"""What the written manual and the examples show. A name leaves the list only by CHANGELOG.md."""

import importlib
import inspect
import json
import re
from pathlib import Path

import acdc_envs
import acdc_jax
from acdc_experiments.cli import COMMANDS
from acdc_experiments.cli.arguments import Parser

PINNED = Path(__file__).parent / "fixtures" / "public_names.json"


def flags_of(command):
    parser = Parser(add_help=False)
    module = importlib.import_module(f"acdc_experiments.commands.{command.replace('-', '_')}")
    module.configure(parser, [])
    return " ".join([*parser.flags, *re.findall(r"--[\w-]+", parser.format_usage())])


def python_names():
    """Each function's and method's parameters, and each record's fields, in order.

    Also the functions that take keywords alone, whose order no caller can rely on.
    """
    names, unordered = {}, set()
    for package in (acdc_envs, acdc_jax):
        for name in package.__all__:
            public, path = getattr(package, name), f"{package.__name__}.{name}"
            names[path] = getattr(public, "_fields", ())
            members = inspect.getmembers(public, inspect.isfunction)
            functions = {f"{path}.{n}": f for n, f in members if n == "__init__" or n[0] != "_"}
            for place, function in (
                {path: public} if inspect.isfunction(public) else functions
            ).items():
                if function.__module__.startswith("acdc_"):
                    names[place] = inspect.signature(function).parameters
                    later = [*names[place].values()][1:]
                    if later and all(one.kind is one.KEYWORD_ONLY for one in later):
                        unordered.add(place)
    return {name: " ".join(parts) for name, parts in names.items()}, unordered


def test_no_flag_or_listed_name_is_lost(acdc):
    pinned, listed = json.loads(PINNED.read_text()), json.loads(acdc("list", "--json")[1])
    assert pinned["flags"].keys() <= COMMANDS.keys()
    for command, flags in pinned["flags"].items():
        assert set(flags.split()) <= set(flags_of(command).split()), command
    for kind, names in pinned["lists"].items():
        assert set(names.split()) <= set(listed[kind]), kind


def test_python_names_keep_their_parameters_in_order():
    current, unordered = python_names()
    for name, parameters in json.loads(PINNED.read_text())["python"].items():
        pinned, found = parameters.split(), current[name].split()
        assert {*pinned} <= {*found} if name in unordered else found[: len(pinned)] == pinned, name
