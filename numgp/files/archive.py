"""Saved solutions: one .npz file that holds a JSON tree and the numbers to which it points. See docs/files.md."""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import scipy.sparse

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.files import version_1, version_2
from numgp.posterior.result import Result

FORMAT_VERSION = 2

Builders = Mapping[str, Callable[..., Any]]
"""For each kind of node in a file, what makes today's object of its fields. Nothing else is ever called."""

_BUILDERS: dict[int, Builders] = {1: version_1.BUILDERS, 2: version_2.BUILDERS}
_POOLS = {"f": "float64", "i": "int64", "u": "int64", "b": "bool"}


def save(solution: Result, path: str | os.PathLike[str]) -> None:
    """Write the file beside its place and then rename it, so that a failure leaves an earlier file whole."""
    writer = _Writer()
    tree = json.dumps(writer.encode(solution)).encode()
    pools: dict[str, Any] = {name: np.concatenate(arrays) for name, arrays in writer.pools.items()}
    target = Path(path).resolve()
    draft = target.with_name(f"{target.name}.{uuid4().hex[:8]}.part")
    try:
        with draft.open("xb") as file:
            np.savez(file, format_version=FORMAT_VERSION, tree=np.frombuffer(tree, np.uint8), **pools)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Result:
    """Open a file of any version so far."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                version = int(archive["format_version"])
                if version <= FORMAT_VERSION:
                    solution = _Reader(dict(archive), _BUILDERS[version]).decode(json.loads(archive["tree"].tobytes()))
                    if not isinstance(solution, Result):
                        raise TypeError("it holds no solution")
                    return solution
        except (
            zipfile.BadZipFile,
            zlib.error,
            ValueError,
            AttributeError,
            LookupError,
            TypeError,
            OSError,
            EOFError,
            RuntimeError,
        ) as error:
            raise InputError(f"{os.fspath(path)!r} is damaged, or is no saved numgp solution: {error}") from error
    raise InputError(
        f"{os.fspath(path)!r} has format version {version}, but this numgp reads up to {FORMAT_VERSION}. "
        "Upgrade numgp to open a newer file."
    )


class _Writer:
    """Turns objects into JSON. Arrays go into one pool for each type, and an object that recurs is written once."""

    def __init__(self) -> None:
        self.pools: dict[str, list[Array]] = {}
        self.filled: dict[str, int] = {}
        self.written: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, (str, int, float)):
            return value
        if isinstance(value, (tuple, list)):
            return [self.encode(item) for item in value]
        if isinstance(value, Mapping):
            return {"mapping": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray):
            pool = _POOLS[value.dtype.kind]
            start = self.filled.get(pool, 0)
            self.pools.setdefault(pool, []).append(value.astype(pool, copy=False).ravel())
            self.filled[pool] = start + value.size
            return {"array": pool, "start": start, "shape": value.shape}
        if isinstance(value, scipy.sparse.csc_array):
            return {"sparse": self.encode((value.data, value.indices, value.indptr)), "shape": self.encode(value.shape)}
        if id(value) in self.written:
            return {"same": self.written[id(value)]}
        if (stored := version_2.tag_and_fields(value)) is None:
            raise InputError(f"{value!r} holds your own code, which is never saved. Use one of ng.kernels instead.")
        fields = {name: self.encode(item) for name, item in stored[1].items()}
        self.written[id(value)] = len(self.written)
        return {"kind": stored[0], "fields": fields}


class _Reader:
    """The inverse of `_Writer`."""

    def __init__(self, pools: Mapping[str, Array], builders: Builders) -> None:
        self.pools, self.builders = pools, builders
        self.objects: list[Any] = []

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(self.decode, node))
        if not isinstance(node, dict):
            return node
        if "mapping" in node:
            return dict(self.decode(node["mapping"]))
        if "array" in node:
            stop = node["start"] + int(np.prod(node["shape"]))
            return self.pools[node["array"]][node["start"] : stop].reshape(node["shape"])
        if "sparse" in node:
            matrix = scipy.sparse.csc_array(self.decode(node["sparse"]), shape=tuple(node["shape"]))
            matrix.check_format()
            return matrix
        if "same" in node:
            return self.objects[node["same"]]
        fields = {name: self.decode(item) for name, item in node["fields"].items()}
        self.objects.append(self.builders[node["kind"]](**fields))
        return self.objects[-1]
