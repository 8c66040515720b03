"""A solution as the objects of other libraries, each of which is an extra."""

from __future__ import annotations

import importlib
import io
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.io import netcdf_file

from numgp.errors import InputError
from numgp.plotting.views import as_coordinates, even_grid
from numgp.posterior.result import Result
from numgp.problem.symbols import TIME

_DEFAULT_SIZE = 2_000_000
_NETCDF_WORDS = "byte char short ushort int uint int64 uint64 float real double bool string coordinates".split()  # noqa: SIM905


def to_xarray(solution: Result, coordinates: Mapping[str, Any]) -> Any:
    """Each field's mean and standard deviation, as `u` and `u_std`, in an `xarray.Dataset`.

    A flat array makes a dimension, and a number a scalar coordinate. Time, if left out, takes the step times, and any
    other coordinate an even grid; roads of unequal length each get their own, such as `x_a`. Where the start has
    a date, time holds dates, in UTC if they have a zone.

    The attributes hold the parameters (`nu`, and `nu_std` if it is uncertain) and the
    noise of each data set (`noise_std_u`), all as NetCDF can store them: `ν` is spelt `nu`, and a name that it
    reserves, such as `mode`, gains an underscore.
    """
    xarray = _extra("xarray")
    grid = as_coordinates(solution, coordinates)
    if solution.times.size:
        grid.setdefault(TIME, solution.times)
    missing = [name for name in solution.box if name not in grid]
    room = _DEFAULT_SIZE / np.prod([array.size for array in grid.values()])
    for name in missing:
        grid[name] = even_grid(
            solution, name, int(np.clip(room ** (1 / len(missing)), 17, 201 if len(missing) == 1 else 65))
        )
    dimensions = [name for name in sorted(solution.box, key=TIME.__ne__) if grid[name].ndim]

    variables, taken = {}, {*solution.fields, *solution.box}
    axes: dict[str, Any] = {}
    roads = solution.roads if solution.roads and len(set(solution.roads.lengths.values())) > 1 else None
    for field in solution.fields:
        own = {name: ends for name, ends in roads.reach(field).items() if name in missing} if roads else {}
        lines = grid | {name: np.linspace(low, high, grid[name].size) for name, (low, high) in own.items()}
        labels = {name: _unused(f"{name}_{field}", taken) if name in own else name for name in solution.box}
        along = [name for name in dimensions if name == TIME or field not in solution.scope.lumped]
        points: dict[str, Any] = {name: line for name, line in lines.items() if not line.ndim}
        points |= dict(zip(along, np.ix_(*(lines[name] for name in along)), strict=True))
        prediction, over = solution.predict(field, **points), [labels[name] for name in along]
        variables[field] = (over, prediction.mean, {"long_name": f"mean of {field}"})
        variables[_unused(f"{field}_std", taken)] = (
            over,
            prediction.std,
            {"long_name": f"standard deviation of {field}"},
        )
        axes |= {label: lines[name].copy() for name, label in labels.items()}
    if TIME in axes and (clock := solution.clock).unit:
        over = [TIME] * axes[TIME].ndim
        if clock.origin:
            # Whole microseconds, which xarray would choose, overflow the integers of NetCDF 3.
            encoding = {"units": f"seconds since {clock.dates(0).astype('M8[s]')}", "dtype": "float64"}
            axes[TIME] = (over, clock.dates(axes[TIME]), {"time_zone": "UTC"} if clock.zone else {}, encoding)
        else:
            axes[TIME] = (over, axes[TIME], {"units": clock.unit})

    return xarray.Dataset(variables, axes, _attributes(solution))


def _attributes(solution: Result) -> dict[str, Any]:
    """The user's own names come first, so that they keep their spelling wherever a file can hold it."""
    items: list[tuple[str, Any]] = list(solution.scope.definitions.items())
    items += [(name, float(parameter.mean)) for name, parameter in solution.params.items()]
    items += [(f"{name}_std", float(parameter.std)) for name, parameter in solution.params.items()]
    items += [
        (f"noise_std_{name}", np.hstack(noise) if isinstance(noise, list) else noise)
        for name, noise in solution.noise_std.items()
    ]
    # SciPy's writer keeps attributes among its own, and NetCDF 3 reserves the names of its types.
    reserved, attributes = {*dir(netcdf_file(io.BytesIO(), "w")), *_NETCDF_WORDS}, dict[str, Any]()
    for name, value in sorted(items, key=lambda item: not item[0].isascii()):
        attributes[_unused("".join(map(_in_ascii, name)), {*reserved, *attributes})] = value
    return attributes


def _in_ascii(letter: str) -> str:
    """A letter of a name as NetCDF can store it, as nu for ν."""
    if letter.isascii():
        return " over " if letter == "/" else letter if letter.isprintable() else " "
    name = unicodedata.name(letter, "_").partition(" WITH ")[0].removesuffix(" SYMBOL").split()[-1]
    name = name.replace("LAMDA", "LAMBDA")
    return name.capitalize() if letter.isupper() else name.lower()


def to_arviz(solution: Result) -> Any:
    """The HMC draws of the uncertain parameters, as ArviZ's posterior group with the dimensions (chain, draw)."""
    if not solution.chains:
        raise InputError(
            "This solution has no chains. They come from inference='hmc' with a parameter that is given as a "
            "distribution. For independent draws, use solution.params[name].sample(n)."
        )
    arviz = _extra("arviz")  # Its version 1 has other containers, and needs Python 3.12.
    convert = arviz.convert_to_inference_data if arviz.__version__.startswith("0.") else arviz.convert_to_datatree
    return convert({name: draws.copy() for name, draws in solution.chains.items()})


def _unused(name: str, taken: set[str]) -> str:
    """The name, with underscores added until it is none of the user's."""
    while name in taken:
        name += "_"
    return name


def _extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"to_{name} needs an extra: pip install 'numgp[{name}]'.") from error
