"""Saved solutions: one .npz file that holds a JSON tree and the numbers to which it points. See docs/files.md."""

from __future__ import annotations

import json
import math
import operator
import os
import shutil
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import scipy.sparse

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.files import consistency, version_1, version_2
from numgp.posterior.result import Result

FORMAT_VERSION = 2

MAX_INFLATION = 100
"""How many times its own size a file may stand for. `save` does not compress, and its repeats stay below 10."""

MAX_COUNT = 1_000_000
"""The largest size that a file may name, unless it holds more numbers than that. No run has so many latents."""

Builders = Mapping[str, Callable[..., Any]]
"""For each kind of node in a file, what makes today's object of its fields. Nothing else is ever called."""

_BUILDERS: dict[int, Builders] = {1: version_1.BUILDERS, 2: version_2.BUILDERS}
_POOLS = {"f": "float64", "i": "int64", "u": "int64", "b": "bool"}


def save(solution: Result, path: str | os.PathLike[str]) -> None:
    """Write the file beside its place and then rename it, so that a failure leaves an earlier file whole."""
    writer = _Writer()
    tree = json.dumps(writer.encode(solution), allow_nan=False).encode()
    pools: dict[str, Any] = {name: np.concatenate(arrays) for name, arrays in writer.pools.items()}
    target = Path(path).resolve()
    draft = target.with_name(f"{target.name}.{uuid4().hex[:8]}.part")
    earlier = target.stat() if target.exists() else None
    try:
        # Whoever could not read the earlier file must not be able to open the draft either.
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if earlier else 0o666)) as file:
            np.savez(file, format_version=FORMAT_VERSION, tree=np.frombuffer(tree, np.uint8), **pools)
            file.flush()
            os.fsync(file.fileno())
        if earlier:
            # Windows has no groups, and elsewhere a user may name only their own.
            with suppress(AttributeError, PermissionError):
                os.chown(draft, earlier.st_uid if os.geteuid() == 0 else -1, earlier.st_gid)
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Result:
    """Open a file of any version so far."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check_packing(archive, os.fstat(file.fileno()).st_size)
                version = int(_read_array(archive, "format_version"))
                if version <= FORMAT_VERSION:
                    return _read_solution(archive, _BUILDERS[version])
        # Builders and NumPy object to a field of the wrong type or size in every way that there is.
        except Exception as error:
            raise InputError(f"{os.fspath(path)!r} is damaged, or is no saved numgp solution: {error}") from error
    raise InputError(
        f"{os.fspath(path)!r} has format version {version}, but this numgp reads up to {FORMAT_VERSION}. "
        "Upgrade numgp to open a newer file."
    )


def _check_packing(archive: zipfile.ZipFile, size: int) -> None:
    entries = archive.infolist()
    # Only deflation is undone piece by piece, and so stops at the size that an entry declares.
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
        raise ValueError("it is not compressed as a .npz file is")
    if (unpacked := sum(entry.file_size for entry in entries)) > MAX_INFLATION * size:
        raise ValueError(f"its {size:,} bytes unpack to {unpacked:,}, more than {MAX_INFLATION} times as many")


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    """NumPy takes the memory that a header asks for before it reads, so the header is checked first."""
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if not dtype.itemsize or math.prod(shape) * dtype.itemsize != entry.file_size - file.tell():
            raise ValueError(f"the header of {name} does not match its size")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _read_solution(archive: zipfile.ZipFile, builders: Builders) -> Result:
    names = [name for name in set(_POOLS.values()) if f"{name}.npy" in archive.namelist()]
    pools = {name: _read_array(archive, name).astype(name, casting="equiv", copy=False).ravel() for name in names}
    solution = _Reader(pools, builders).decode(json.loads(_read_array(archive, "tree").tobytes()))
    if not isinstance(solution, Result):
        raise TypeError("it holds no solution")
    consistency.check(solution)
    return solution


class _Writer:
    """Turns objects into JSON. Arrays go into one pool for each type, and an object that recurs is written once."""

    def __init__(self) -> None:
        self.pools: dict[str, list[Array]] = {}
        self.filled: dict[str, int] = {}
        self.written: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"number": str(value)}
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
    """The inverse of `_Writer`. No node may stand for much more than the file holds."""

    def __init__(self, pools: Mapping[str, Array], builders: Builders) -> None:
        self.pools, self.builders = pools, builders
        self.unread = sum(pool.size for pool in pools.values())
        self.largest_count = max(self.unread, MAX_COUNT)
        self.objects: list[tuple[Any, int]] = []
        # The objects so far: as they are written, and with every "same" spelt out.
        self.written = self.meant = 0

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(self.decode, node))
        if not isinstance(node, dict):
            # A larger whole number can only be a value. As a float, it fails wherever a size is wanted.
            return float(node) if isinstance(node, int) and abs(node) > self.largest_count else node
        if "number" in node:
            return float(node["number"])
        if "mapping" in node:
            return dict(self.decode(node["mapping"]))
        if "array" in node:
            return self._array(self.pools[node["array"]], node["start"], self.decode(node["shape"]))
        if "sparse" in node:
            matrix = scipy.sparse.csc_array(self.decode(node["sparse"]), shape=self.decode(node["shape"]))
            matrix.check_format()
            return matrix
        if "same" in node:
            item, size = self.objects[node["same"]]
            self._count(size)
            return item
        before = self.meant
        self._count(1)
        fields = {name: self.decode(item) for name, item in node["fields"].items()}
        self.objects.append((self.builders[node["kind"]](**fields), self.meant - before))
        return self.objects[-1][0]

    def _array(self, pool: Array, start: int, shape: tuple[int, ...]) -> Array:
        self.unread -= (size := math.prod(map(operator.index, shape)))
        if min((start, *shape)) < 0 or self.unread < 0:
            raise ValueError("its arrays hold more numbers than it has")
        return pool[start : start + size].reshape(shape)

    def _count(self, size: int) -> None:
        self.written, self.meant = self.written + 1, self.meant + size
        if self.meant > MAX_INFLATION * self.written:
            raise ValueError(f"it repeats its parts more than {MAX_INFLATION} times over")
