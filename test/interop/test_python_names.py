"""Holds the Python client's public names to each release. Run as a program, it lists them."""

import dataclasses
import inspect
from collections import ChainMap
from pathlib import Path

import scd_client


def parameters(name, function):
    """A caller relies on each parameter's name, on its position if it has one, and on its default."""
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        yield f"{name}({parameter.name})"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name} at {position})"
        if parameter.default is not parameter.empty:
            yield f"{name}({parameter.name} optional)"


def public_names():
    for class_name in scd_client.__all__:
        cls = getattr(scd_client, class_name)
        yield class_name
        if inspect.isfunction(cls):
            yield from parameters(class_name, cls)
            continue
        if dataclasses.is_dataclass(cls):
            yield from (f"{class_name}.{field.name}" for field in dataclasses.fields(cls))
        own = [base for base in cls.__mro__ if base.__module__.startswith("scd_client")]
        for name, member in ChainMap(*map(vars, own)).items():
            if not name.startswith("_") or name in ("__init__", "__enter__"):
                yield f"{class_name}.{name}"
                if inspect.isfunction(member):
                    yield from parameters(f"{class_name}.{name}", member)


def test_what_every_release_named_is_still_there():
    lists = list((Path(__file__).parents[1] / "testdata/api").glob("*/python.txt"))
    assert lists
    for path in lists:
        assert set(path.read_text().splitlines()) - set(public_names()) == set(), path


if __name__ == "__main__":
    print(*sorted(set(public_names())), sep="\n")
