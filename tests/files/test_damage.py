"""Small files that are damaged on purpose. Each is refused with `InputError`, or else it is a solution that works."""

import copy
import io
import json
import zipfile
from contextlib import suppress
from functools import cache, reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numgp as ng

FOLDER = Path(__file__).parent
KINDS = ("shock", "network", "shifted", "observed", "long_record", "frozen", "bent", "flow", "unit_vector")
STRANGE = (None, True, -1, 0, 1, 2, 7, 10**5, 10**9, 10**30, -0.5, 1e300, "", "9**9**9", [], [0], {}, {"same": 0})


@cache
def original(kind):
    with np.load(FOLDER / f"version_1_{kind}.npz") as archive:
        entries = dict(archive)
    return entries, json.loads(entries["tree"].tobytes())


def write(path, entries, tree):
    np.savez(path, **{**entries, "tree": np.frombuffer(json.dumps(tree).encode(), np.uint8)})
    return path


def paths(node, path=()):
    """The keys that lead to each node below this one."""
    for key in node if isinstance(node, dict) else range(len(node) if isinstance(node, list) else 0):
        yield (*path, key)
        yield from paths(node[key], (*path, key))


def replaced(tree, path, value):
    tree = copy.deepcopy(tree)
    reduce(getitem, path[:-1], tree)[path[-1]] = value
    return tree


def use(solution):
    """At the start and at the end, and all across."""
    places = {name: np.linspace(*np.clip(ends, -1, 1), 5) for name, ends in solution.box.items() if name != "t"}
    for time in solution.box.get("t", [None]):
        with suppress(ng.InputError), np.errstate(all="ignore"):
            assert repr(solution)
            prediction = solution.predict(solution.fields[0], **places, **({} if time is None else {"t": time}))
            assert np.shape(prediction.sample(2))[1:] == np.shape(prediction.interval()[0])


@pytest.mark.parametrize(
    ("kind", "ending", "value"),
    [
        ("shifted", ("degree",), 10**9),
        ("shifted", ("degree",), 4),
        ("shifted", ("fields", "fields"), []),
        ("shifted", ("scope", "fields"), []),
        ("shifted", ("definitions",), {"mapping": [["k", "9**9**9"]]}),
        ("shifted", ("epoch",), 3),
        ("shifted", ("ids", "shape"), [1]),
        ("shifted", ("breaks", "start"), 5),
        ("shifted", ("values", "shape"), [10**12, 0, 1]),
        ("shifted", ("outputs", "mapping", 0, 1, 0, 2), [-3]),
        ("shock", ("counts", "mapping", 0, 1), 10**9),
        ("shock", ("counts", "mapping", 0, 1), 51),
        ("shock", ("latents", "shape"), [10**10, 0]),
        ("shock", ("latents", "shape"), [0, 0]),
        ("fitted", ("formulas", "mapping", 0, 1), ["Pow", 9, ["Pow", 9, 9]]),
        ("fitted", ("formulas", "mapping", 0, 1), ["Pow", ["Mul", 9, "x"], 387420489]),
        ("fitted", ("formulas", "mapping", 0, 1), ["exp", ["exp", ["exp", ["exp", 9]]]]),
    ],
    ids=str,
)
def test_parts_that_do_not_fit_are_refused(kind, ending, value, tmp_path):
    entries, tree = original(kind)
    path = next(path for path in paths(tree) if path[-len(ending) :] == ending)
    with pytest.raises(ng.InputError, match="damaged"):
        ng.load(write(tmp_path / "bad.npz", entries, replaced(tree, path, value)))


def test_repeats_cannot_multiply(tmp_path):
    """Each sum holds the one before it twice, so the last has 2⁶⁰ terms."""
    entries, tree = original("product_kernel")
    nodes = (reduce(getitem, path, tree) for path in paths(tree))
    kernel = next(node for node in nodes if isinstance(node, dict) and node.get("kind") == "Periodic")
    for number in range(60):
        kernel = {"kind": "Sum", "fields": {"trainable": True, "first": kernel, "second": {"same": number}}}
    with pytest.raises(ng.InputError, match="repeats"):
        ng.load(write(tmp_path / "bad.npz", entries, kernel))


@pytest.mark.parametrize("name", ["format_version", "tree", "float64"])
def test_a_false_header_takes_no_memory(name, tmp_path):
    entries, header = dict(original("shock")[0]), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**13,)})
    del entries[name]
    np.savez(tmp_path / "bad.npz", **entries)
    with zipfile.ZipFile(tmp_path / "bad.npz", "a") as archive:
        archive.writestr(f"{name}.npy", header.getvalue() + bytes(64))
    with pytest.raises(ng.InputError, match="header"):
        ng.load(tmp_path / "bad.npz")


def test_a_file_may_be_compressed_but_not_from_any_size(tmp_path):
    entries = original("shock")[0]
    np.savez_compressed(tmp_path / "small.npz", **entries)
    assert ng.load(tmp_path / "small.npz").predict("u", t=0.1, x=0.1).mean == pytest.approx(1)
    np.savez_compressed(tmp_path / "bad.npz", **{**entries, "float64": np.zeros(10**6)})
    with pytest.raises(ng.InputError, match="unpack"):
        ng.load(tmp_path / "bad.npz")


@pytest.fixture(scope="module")
def both_versions(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("damage"), [original(kind) for kind in KINDS]
    shock = ng.Problem("u_t + u*u_x = 0", domain={"x": (0, 1)}, boundary={"x-": "u = 1"})
    solutions = [ng.load(FOLDER / f"version_1_{kind}.npz") for kind in KINDS]
    for solution in (*solutions, ng.solve(shock, {"u": "x < 0.5"}, t_end=0.1, points=10)):
        solution.save(folder / "new.npz")
        with np.load(folder / "new.npz") as archive:
            files.append((dict(archive), json.loads(archive["tree"].tobytes())))
    return folder / "changed.npz", files


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32))
def test_any_change_to_the_tree_is_refused_or_harmless(both_versions, seed):
    (target, files), rng = both_versions, np.random.default_rng(seed)
    entries, tree = files[rng.integers(len(files))]
    places = list(paths(tree))
    path, other = (places[index] for index in rng.integers(len(places), size=2))
    value = STRANGE[rng.integers(len(STRANGE))] if rng.random() < 0.7 else reduce(getitem, other, tree)
    with suppress(ng.InputError):
        use(ng.load(write(target, entries, replaced(tree, path, value))))
