"""Other spellings that people bring from papers and programs, and the text to write in their place."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from numgp.problem.symbols import TIME

# No longer text makes a readable message, and some patterns cost the cube of its length.
_LONGEST = 400
_NAME = r"[^\W\d]\w*"
_ORDER = r"(?:\^|\*\*)?(\d)?"
_BRACKETS = r"\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)"
_CIRCULAR = "(?:sin|cos|tan|sec)h?"
_SYNONYMS = {
    "delta": "DiracDelta Delta dirac Dirac δ",
    "heaviside": "Heaviside HeavisideTheta step",
    "integrate": "Integral Integrate integral int Int sum trapz",
    "diff": "Derivative derivative D Diff",
    "abs": "Abs fabs norm",
    "conj": "conjugate",
    "real": "re Re",
    "imag": "im Im",
    "where": "Where ifelse If",
    "sign": "sgn",
    **{name: name.title() for name in ("sin", "cos", "tan", "tanh", "exp", "log", "sqrt", "min", "max", "erf")},
}
_RENAMED = {other: name for name, others in _SYNONYMS.items() for other in others.split()}


def respelled(text: str, coordinates: Sequence[str], taken: Collection[str]) -> str:
    """The text as numgp reads it, as far as that can be told. Names that are `taken` keep their meaning."""
    if len(text) > _LONGEST:
        return text
    space = [name for name in coordinates if name != TIME]
    axis = "(" + "|".join(map(re.escape, sorted(coordinates, key=len, reverse=True))) + ")"

    def derivative(of: str, by: str, order: str | int | None = 1) -> str:
        count = int(order or 1)
        if re.fullmatch(_NAME, of := of.strip()):
            return of + ("" if re.search(f"_{axis}+$", of) else "_") + by * count
        return f"diff({of}, {by}{f', {count}' * (count > 1)})"

    def laplacian(of: str) -> str:
        terms = " + ".join(derivative(of, name, 2) for name in space)
        return f"({terms})" if len(space) > 1 else terms

    def call(match: re.Match[str]) -> str:
        name, inner = match[1], re.sub(rf"({_NAME})\s*{_BRACKETS}", call, match[2])
        arguments = [item.strip() for item in inner.split(",")]
        if name in ("pow", "power") and name not in taken and len(arguments) == 2:
            return "({})**({})".format(*arguments)
        if name in taken or not space:
            return f"{name if name in taken else _RENAMED.get(name, name)}({inner})"
        if name.lower() in ("laplace", "laplacian", "lap", "del2"):
            return laplacian(inner)
        if name in ("mean", "average", "avg"):
            return f"(integrate({inner}, {', '.join(space)})/integrate(1, {', '.join(space)}))"
        if name in ("grad", "gradient", "div", "divergence") and len(space) == 1:
            return derivative(inner, space[0])
        if found := re.fullmatch(rf"(?:d_d|d|D){axis}(\1*)", name):
            return derivative(inner, found[1], 1 + found[2].count(found[1]))
        if _RENAMED.get(name, name) == "integrate" and len(arguments) == 1:
            return f"integrate({inner}, {', '.join(space)})"
        return f"{_RENAMED.get(name, name)}({inner})"

    text = re.sub(r"\b(?:np|numpy|math|sp|sympy|scipy\.special|special|torch|jnp)\.(?=\w)", "", text)
    text = re.sub("[²³⁴]", lambda match: f"**{'²³⁴'.index(match[0]) + 2}", text.replace(".*", "*").replace(".^", "^"))
    text = re.sub(r"_\{(\w+)\}", r"_\1", text.replace("~", "="))
    if space:
        text = re.sub(rf"(?:Δ|∇(?:\*\*|\^)2)\s*(?:{_BRACKETS}|({_NAME}))", lambda m: laplacian(m[1] or m[2]), text)
    lower = rf"\s*/\s*[d∂]{axis}{_ORDER}(?!\w)"
    text = re.sub(rf"(?<!\w)[d∂]{_ORDER}{lower}\s*{_BRACKETS}", lambda m: derivative(m[4], m[2], m[3]), text)
    text = re.sub(rf"(?<!\w)[d∂]{_ORDER}\s*{_BRACKETS}{lower}", lambda m: derivative(m[2], m[3], m[4]), text)
    text = re.sub(
        rf"(?<!\w)[d∂]{_ORDER}\s*({_NAME}){lower}",
        lambda m: m[0] if "d" + m[2] in taken else derivative(m[2], m[3], m[4]),
        text,
    )
    text = re.sub(
        rf"∂_?{axis}(\1*){_ORDER}\s*(?:{_BRACKETS}|({_NAME}))",
        lambda m: derivative(m[4] or m[5], m[1], m[3] or 1 + m[2].count(m[1])),
        text,
    )
    only = space[0] if space else TIME
    text = re.sub(rf"({_NAME})('+)", lambda m: derivative(m[1], only, len(m[2])), text)
    text = re.sub(rf"({_NAME})\s*{_BRACKETS}", call, text)
    text = re.sub(rf"(integrate\(.*?),\s*\(({_NAME},[^()]*)\)", r"\1, \2", text)
    text = re.sub(r"Piecewise\(\((.+?),(.+?)\),\s*\((.+?),\s*True\)\)", r"where(\2, \1, \3)", text)
    text = re.sub(r"\(([^()]+) if ([^()]+) else ([^()]+)\)", r"where(\2, \1, \3)", text)
    text = re.sub(r"(?<![\w)\s])\s*\|([^|]+)\|", r"abs(\1)", text)
    text = re.sub(rf"\b({_CIRCULAR})(?:\^|\*\*)(\d)\s*{_BRACKETS}", r"\1(\3)**\2", text)
    text = re.sub(rf"\b({_CIRCULAR}|exp|log|ln|sqrt) +({_NAME})", r"\1(\2)", text)
    for names, meaning in ((("I", "i", "j", "im"), "1j"), (("e", "E"), "exp(1)"), (("Pi", "PI"), "pi")):
        for name in set(names) - set(taken):
            text = re.sub(rf"(?<![\w.]){name}(?![\w(])", meaning, text) if not re.search(rf"\b{name}_", text) else text
    return re.sub(r"(?<![\w.])(\d+\.?\d*)\s*(?![eE][-+]?\d|[jJ]\b|(?:and|or)\b)(?=[^\W\d]|\()", r"\1*", text)
