"""Random Python programs, and the comparison of their captured models with plain execution.

For a long run: `python tests/modeling/capture/programs.py FIRST_SEED COUNT`.
"""

import importlib.util
import itertools
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

import butfor as bf

INPUTS = ("a", "b", "x", "flag", "word", "colour")
HEADER = """\
import enum
import math

import jax.numpy as jnp
import numpy as np

import butfor as bf

Colour = enum.Enum("Colour", "RED GREEN BLUE")
TABLE = np.array([[1.5, -2.0, 0.25], [4.0, 0.0, -1.0]])
STATES = {
    "a": [-2, -1, 0, 1, 3], "b": [0, 1, 2], "x": [-1.5, 0.0, 0.5, 2.25], "flag": [False, True],
    "word": ["low", "mid", "high"], "colour": list(Colour),
}


@bf.model
def captured():
    bf.define("result", program(*[bf.sample(name, bf.Choice(states)) for name, states in STATES.items()]))

"""
# A capital letter in braces is an expression: Integer, Number, Boolean, Word, Colour or Sequence of integers.
FORMS = {
    "I": [
        "({I} + {I})", "({I} - {I})", "({I} * {I})", "({I} // {I})", "({I} % {I})", "({I} // 2)", "({I} % -3)",
        "(-{I})", "(~{I})", "({I} ** 2)", "(2 ** b)", "({I} & {I})", "({I} | {I})", "({I} ^ {I})", "({I} >> 1)",
        "({B} + {B})", "({B} * {I})", "({B} - {B})", "({I} if {B} else {I})", "({I} and {I})", "({I} or {I})",
        "abs({I})", "min({I}, {I})", "max({I}, {I}, {I})", "int({N})", "int({B})", "round({N})", "math.floor({N})",
        "math.ceil({N})", "sum({S})", "len({S})", "max({S}, default={I})", "min({S}, key=abs, default=0)",
        "[{I}, {I}, {I}][b]", "({I}, {I}, 7)[{I}]", "[3, 1, 4][{B}]", "{{0: {I}, 1: 5}}.get({I}, {I})",
        "{{'low': {I}, 'mid': 2, 'high': {I}}}[{W}]", "{{(0, True): 4, (1, False): {I}}}.get((b, {B}), 0)",
        "len({W})", "{C}.value", "sorted([{I}, {I}, {I}])[1]", "divmod({I}, 3)[1]", "helper({I}, {N})",
        "(lambda k: k + {I})({I})", "sum(k > {I} for k in {S})", "[{I}, 1, {I}].count({I})",
        "['low', 'mid', 'high'].index({W})", "sum([{I}, {I}, 2][:b])", "int(jnp.argmax(jnp.array([{N}, {N}])))",
        "(2 ** b // 2 & 1)", "[5, 6, 7][b ** b % 3]", "[0, 1, 2, {I}].index(b)",
    ],
    "N": [
        "{I}", "({N} + {N})", "({N} - {N})", "({N} * {N})", "({N} / 4)", "(1 / {I})", "({N} // 0.5)", "({N} % 2)",
        "({N} % -1.5)", "({N} ** 2)", "(2.0 ** a)", "({N} if {B} else {N})", "({N} or {N})", "float({I})", "abs({N})",
        "min({N}, {N})", "max({N}, {N})", "math.sqrt({I} ** 2)", "math.copysign({N}, b - 1.5)", "math.fabs({N})",
        "math.log2(2 ** b)", "float(jnp.clip({N}, -1, 2))", "float(jnp.where({B}, {N}, {N}))",
        "float(TABLE[int({B}), {I}])", "float(TABLE[b % 2].sum())", "float(np.maximum({N}, {N}))",
        "float((TABLE[0] * {N} > 0).sum())", "float(jnp.array([{N}, {N}, 1.0])[b])", "round({N}, 0)",
    ],
    "B": [
        "({N} < {N})", "({N} >= {N})", "({I} == {I})", "({I} != {N})", "({N} < {N} <= {N})", "({B} and {B})",
        "({B} or {B})", "(not {B})", "(not {N})", "({B} & {B})", "({B} ^ {B})", "({B} == {B})", "({B} > {B})",
        "({I} in {S})", "({I} not in (0, {I}))", "({I} in range(0, 4, 2))", "({I} in {{1, 3}})", "({W} == {W})",
        "({W} != 'mid')", "({W} in ('low', 'high'))", "({W} < {W})", "{W}.startswith('m')", "({C} is Colour.RED)",
        "({C} != {C})", "any(k > {I} for k in {S})", "all({S})", "any([{B}, {B}])", "bool({I})", "bool({S})",
        "(({I}, {I}) < ({I}, {I}))", "(({W}, {B}) == ('low', True))", "({B} is True)",
        "(({I} if {B} else None) is None)",
    ],
    "W": ["({W} if {B} else {W})", "['low', 'mid', 'high'][b]", "max({W}, {W})", "('low', 'high')[{B}]"],
    "C": ["({C} if {B} else {C})", "Colour(b + 1)", "list(Colour)[b]"],
    "S": [
        "[{I}, {I}]", "({I}, {I}, {I})", "range(b)", "range(-1, b + 1)", "[k * {I} for k in {S}]",
        "[k for k in {S} if k > {I}]", "[j + k for j in range(2) for k in {S} if {B}]", "({S} if {B} else {S})",
        "list({S})",
    ],
}  # fmt: skip
ATOMS = {
    "I": ["a", "b", "m", "n", "0", "1", "2", "(-1)"],
    "N": ["x", "y", "a", "0.5", "(-2.0)"],
    "B": ["flag", "p", "(a > 0)", "(x < 1)", "True"],
    "W": ["word", "w", "'low'"],
    "C": ["colour", "Colour.GREEN"],
    "S": ["[a, b]", "range(3)", "(1, m)"],
}
ASSIGNMENTS = [
    "m = {I}", "n = {I} % 7", "m += {I}", "y = {N}", "y -= {N}", "p = {B}", "w = {W}", "m, n = n, {I}",
    "row = [{I}, {I}]; row.append({I}); n = row[b]", "m = (q := {I}) + q", "def local(k): return k + m\nn = local({I})",
]  # fmt: skip
BLOCKS = [
    ["if {B}:"], ["if {I}:", "else:"], ["if {B}:", "elif {B}:", "else:"], ["if {S}:", "elif {W} == 'low':"],
    ["for n in {S}:"], ["for n in {S}:", "else:"], ["for n, m in enumerate([{I}, {I}]):"],
]  # fmt: skip
MATCHES = [
    ["match {W}:", "case 'low':", "case 'mid' | 'high' if {B}:"],
    ["match ({I}, {B}):", "case (0, _):", "case (n, True):", "case _:"],
    ["match {C}:", "case Colour.RED:", "case Colour.BLUE:"],
]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = itertools.count()
        self.has_helper = False

    def __getitem__(self, kind):
        if self.depth == 0 or self.random.random() < 0.3:
            return self.random.choice(ATOMS[kind])
        forms = [form for form in FORMS[kind] if self.has_helper or "helper" not in form]
        self.depth -= 1
        filled = self.random.choice(forms).format_map(self)
        self.depth += 1
        return filled

    def fill(self, form):
        self.depth = 2
        return form.format_map(self)

    def block(self, depth, in_loop):
        lines = [line for _ in range(self.random.randint(1, 2)) for line in self.statement(depth, in_loop)]
        if self.random.random() < 0.3:
            lines.append(self.fill(self.random.choice(["return {I}", *["break", "continue"] * in_loop])))
        return indented(lines)

    def statement(self, depth, in_loop):
        kind = self.random.random()
        if depth == 0 or kind < 0.45:
            return self.fill(self.random.choice(ASSIGNMENTS)).splitlines()
        if kind < 0.55:
            count = f"count{next(self.counters)}"
            opening = [f"{count} = 0", self.fill(f"while {count} < 2 and {{B}}:"), f"    {count} += 1"]
            return opening + self.block(depth - 1, in_loop=True)
        is_match = kind < 0.65
        headers = [self.fill(header) for header in self.random.choice(MATCHES if is_match else BLOCKS)]
        lines = []
        for header in headers[is_match:]:
            lines += [header, *self.block(depth - 1, in_loop or header.startswith("for"))]
        return [headers[0], *indented(lines)] if is_match else lines

    def body(self, statements, depth, result):
        lines = [line for _ in range(statements) for line in self.statement(depth, in_loop=False)]
        return [*lines, self.fill(result)]

    def source(self):
        helper = ["def helper(m, y):", *indented(["n, p, w = 1, False, 'mid'", *self.body(1, 1, "return {I}")])]
        self.has_helper = True
        body = self.body(3, 2, "return {N} + m + 8 * n + 64 * p + y + 128 * len(w)")
        lines = [*helper, "m, n, y, p, w = 1, b, x, flag, word", *body]
        return "\n".join([HEADER, f"def program({', '.join(INPUTS)}):", *indented(lines), ""])


def indented(lines):
    return [f"    {line}" for line in lines]


def imported(path, source):
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def plainly(program, unit):
    """The program's result, or None if it raises."""
    try:
        return float(program(*unit))
    except (ArithmeticError, LookupError):
        return None


def compare(seed, folder, method="exact"):
    """Assert that the model agrees with its program, and return the number of units compared."""
    module = imported(folder / f"program_{seed}.py", Writer(seed).source())
    try:
        draws = module.captured.draw(24, seed=seed, method=method)
    except bf.ButforError:
        return compare_one_by_one(module, seed)
    for *unit, result in zip(*(draws[name].tolist() for name in (*INPUTS, "result")), strict=True):
        expected = plainly(module.program, unit)
        assert expected is not None, f"only Python raises for {unit}"
        assert np.isclose(result, expected, rtol=1e-12, atol=0), f"{result} is not {expected} for {unit}"
    return len(draws["result"])


def compare_one_by_one(module, seed):
    """For a program that raises for some units, the model must refuse just those."""
    units = list(itertools.product(*module.STATES.values()))
    random.Random(seed).shuffle(units)
    assert any(plainly(module.program, unit) is None for unit in units), refusal(module.captured.draw, 1)
    for unit in units[:6]:
        expected = plainly(module.program, unit)

        def result(unit=unit):
            return module.captured.do(dict(zip(INPUTS, unit, strict=True))).draw(1, "result")["result"][0]

        if expected is None:
            assert refusal(result), f"only Python raises for {unit}"
        else:
            assert np.isclose(result(), expected, rtol=1e-12, atol=0), f"{result()} is not {expected} for {unit}"
    return 6


def refusal(question, *arguments):
    try:
        question(*arguments)
    except bf.ButforError as error:
        return str(error)
    return None


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    folder, failures = Path(tempfile.mkdtemp()), 0
    for seed in range(first, first + count):
        try:
            compare(seed, folder)
        except Exception as error:
            failures += 1
            print(f"{folder}/program_{seed}.py: {error!r}", flush=True)
    sys.exit(f"{failures} of {count} programs disagree" if failures else 0)
