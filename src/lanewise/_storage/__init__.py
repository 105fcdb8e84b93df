"""A kernel to and from plain data, in the versioned format that docs/storage.md describes."""

from __future__ import annotations

import importlib
import pickle
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from lanewise._compiler import draws, primitives
from lanewise._compiler.objects import Object
from lanewise._compiler.source import (
    Called,
    Frozen,
    Refused,
    Source,
    Table,
    Vectorized,
    attribute_of,
)
from lanewise._operator import Operator, Typing
from lanewise._signature import Signature, parse

VERSION = 1

Stored = tuple[int, dict[str, Any]]


def dump(operator: Operator, backward: Any) -> Stored:
    return VERSION, {
        "signature": str(operator.signature),
        "out_dtypes": operator.typing.out_dtypes,
        "compute_dtype": operator.typing.compute,
        "functions": source_to_data(operator.source),
        "backward": backward,
    }


def load(stored: Stored) -> tuple[Source, Signature, Typing, Any]:
    version, fields = stored
    if version > VERSION:
        raise pickle.UnpicklingError(
            f"lanewise: expected a kernel stored in format {VERSION} or earlier, got format "
            f"{version}, which a newer lanewise wrote; upgrade lanewise to open it"
        )
    typing = Typing(out_dtypes=fields["out_dtypes"], compute=fields["compute_dtype"])
    source, signature = source_from_data(fields["functions"]), parse(fields["signature"])
    return source, signature, typing, fields["backward"]


def source_to_data(source: Source) -> list[dict[str, Any]]:
    """One record for each function. A helper comes once, before the functions that use it.

    Objects may refer to each other in circles, so they are listed apart, in the last record.
    """
    records: list[dict[str, Any]] = []
    places: dict[Source, int] = {}
    objects: list[Object] = []

    def record(function: Source) -> dict[str, Any]:
        return {
            "name": function.name,
            "text": function.text,
            "file": function.file,
            "line": function.first_line,
            "names": {name: encode(value) for name, value in function.names.items()},
            "defaults": {name: encode(value) for name, value in function.defaults.items()},
            "bound": encode(function.bound),
        }

    def encode(value: Any) -> Any:
        match value:
            case _ if type(value) in (type(None), bool, int, float, str):
                return value
            case tuple():
                return ["tuple", *map(encode, value)]
            case Source():
                if value not in places:
                    records.append(record(value))
                    places[value] = len(records) - 1
                return ["function", places[value]]
            case Object():
                objects.extend([value] * (value not in objects))
                return ["attributes", objects.index(value)]
            case Refused():
                return ["refused", value.problem]
            case Table(array):
                return ["table", array.dtype.str, array.shape, array.tobytes()]
            case Frozen(kind, items, fields):
                return ["collection", kind, encode(items), encode(fields)]
            case Vectorized(function):
                return ["vectorized", encode(function)]
            case Called(function, signature):
                return ["kernel", encode(function), str(signature)]
            case _ if name := draws.name_of(value):
                return ["random", name]
            case ModuleType():
                return ["module", value.__name__]
            case FunctionType() if value.__module__ == primitives.__name__:
                return ["primitive", value.__name__]
            case FunctionType() if value is attribute_of("lanewise", value.__name__):
                return ["operator", value.__name__]
        return ["object", value]

    encode(source)
    # The list grows as it is read.
    root, listed = (
        records[-1],
        [
            {
                **vars(own),
                "classes": encode(own.classes),
                "members": {n: encode(v) for n, v in own.members.items()},
            }
            for own in objects
        ],
    )
    return [*records, {**root, "objects": listed}] if listed else records


def source_from_data(records: list[dict[str, Any]]) -> Source:
    functions: list[Source] = []
    listed = records[-1].get("objects", [])
    objects = [Object(**own) for own in listed]

    def decode(value: Any) -> Any:
        match value:
            case ["tuple", *items]:
                return tuple(map(decode, items))
            case ["function", place]:
                return functions[place]
            case ["attributes", place]:
                return objects[place]
            case ["refused", problem]:
                return Refused(problem)
            case ["table", dtype, shape, data]:
                return Table(np.frombuffer(data, dtype).reshape(shape))
            case ["collection", kind, items, fields]:
                return Frozen(kind, decode(items), decode(fields))
            case ["vectorized", function]:
                return Vectorized(decode(function))
            case ["kernel", function, signature]:
                return Called(decode(function), parse(signature))
            case ["module", name]:
                return importlib.import_module(name)
            case ["random", name]:
                module, _, own = name.rpartition(".")
                return getattr(importlib.import_module(module), own)
            case ["primitive", name]:
                return getattr(primitives, name)
            case ["operator", name]:
                return attribute_of("lanewise", name)
            case ["object", own]:
                return own
            case [kind, *_]:
                raise pickle.UnpicklingError(f"lanewise: a stored kernel holds an unknown {kind!r}")
        return value

    for own in records:
        names, defaults = ({n: decode(v) for n, v in own[k].items()} for k in ("names", "defaults"))
        where = own["name"], own["text"], own["file"], own["line"]
        functions.append(Source(*where, names, defaults, decode(own["bound"])))
    for made in objects:
        made.classes = decode(made.classes)
        made.members = {name: decode(value) for name, value in made.members.items()}
    return functions[-1]
