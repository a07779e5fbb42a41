"""`when`: conditions in Python's syntax, over options, axes and facts. Nothing is ever executed."""

import ast
import importlib.machinery
import importlib.util
import operator
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

from pytest_model_matrix import machine
from pytest_model_matrix.errors import HarnessError, suggest
from pytest_model_matrix.matrix import names, nodes, scalars
from pytest_model_matrix.matrix.nodes import Node, Scalar
from pytest_model_matrix.matrix.scalars import split_list
from pytest_model_matrix.matrix.scope import Scope

Fact = bool | str | list[str]
PLATFORMS = ("linux", "macos", "windows")
_ARCH_SYNONYMS = {"amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64", "arm64": "aarch64"}
MAX_LENGTH = 2000
_CONSTANTS = {"true": True, "false": False}
_ORDERINGS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_SYNTAX = (
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.Call),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.In, ast.NotIn, *_ORDERINGS),
    *(ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple),
)
_GRAMMAR = "a guard is made of names, quoted text, numbers, lists, and, or, not, ==, !=, <, <=, >, >= and in"


@cache
def providers() -> list[str]:
    """Asked of a child, because the pytest process never imports onnxruntime."""
    if problem := machine.mixed_runtime_problem():  # the guard of a lost provider would skip its tests
        raise HarnessError(problem)
    code = "import onnxruntime; print(*onnxruntime.get_available_providers())"
    command = [sys.executable, "-P", "-c", code]
    done = subprocess.run(
        command, env=machine.child_environment(), capture_output=True, text=True, check=False
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise HarnessError(f"cannot list the providers, as onnxruntime does not load: {cause}")
    return done.stdout.split()


@cache
def has_module(name: str) -> bool:
    # importlib.util.find_spec would import the parents of a dotted name.
    top, *inner = name.split(".")
    spec = importlib.util.find_spec(top) if top else None
    for part in inner:
        folders = spec.submodule_search_locations if spec else None
        spec = importlib.machinery.PathFinder.find_spec(part, list(folders or []))
    return spec is not None


FUNCTIONS: dict[str, Callable[[str], bool]] = {
    "has_module": has_module,
    "has_program": lambda name: shutil.which(name) is not None,
    "has_env": lambda name: bool(os.environ.get(name)),
}
_DETECTORS: dict[str, Callable[[], Fact]] = {
    "arch": machine.arch,
    "cpu_flags": machine.cpu_flags,
    "providers": providers,
}
FACT_NAMES = (*PLATFORMS, *_DETECTORS)


def fact(name: str, defines: Mapping[str, str]) -> Fact:
    if name in PLATFORMS:
        claimed = {
            platform: _switch(platform, defines[platform]) for platform in PLATFORMS if platform in defines
        }
        # To claim one platform is to deny the others.
        return claimed.get(name, name == machine.PLATFORM and not any(claimed.values()))
    if name not in defines:
        return _DETECTORS[name]()
    return defines[name] if name == "arch" else split_list(defines[name])


def respelled(name: str, value: Any) -> Any:
    """A value as the fact `name` spells it, lest `arch == 'arm64'` be false on every machine."""
    if isinstance(value, list):
        return [respelled(name, item) for item in value]
    if not isinstance(value, str):
        return value
    if name == "arch":
        return _ARCH_SYNONYMS.get(value.lower(), value.lower())
    return value.lower() if name == "cpu_flags" else value


def _switch(name: str, text: str) -> bool:
    value = scalars.boolean(text)
    if value is None:
        raise HarnessError(f"-D {name}={text}: expected true or false")
    return value


def false_guard(node: Node, scope: Scope, defines: Mapping[str, str]) -> str | None:
    """Return the text of the first guard that does not hold, if there is one."""
    problems = scope.surroundings.problems
    false = []
    for guard in nodes.items_of(scope.expand(node)):
        text = " ".join(problems.text(guard).split())
        if not text:
            raise problems.add(guard.place, "'when' has no value")
        try:
            if not _Evaluation(scope, defines).holds(names.bind(text, names.with_variables)):
                false.append(names.bind(text, names.as_written))
        except (HarnessError, ValueError) as error:
            raise problems.add(guard.place, f"when: {error}") from None
    return false[0] if false else None


@lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[ast.expr, list[str]]:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a guard may have at most {MAX_LENGTH} characters")
    try:
        tree = ast.parse(text, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"cannot read {text!r}: {_GRAMMAR}") from None
    parts = list(ast.walk(tree))
    if not all(isinstance(part, _SYNTAX) for part in parts):
        raise ValueError(f"cannot read {text!r}: {_GRAMMAR}")
    if any(
        isinstance(part, ast.Constant) and not isinstance(part.value, str | int | float) for part in parts
    ):
        raise ValueError(f"cannot read {text!r}: {_GRAMMAR}; a name alone asks whether it has a value")
    calls = [part for part in parts if isinstance(part, ast.Call)]
    for call in calls:
        function = ast.unparse(call.func)
        if function not in FUNCTIONS:
            raise ValueError(f"unknown function {function!r}{suggest(function, FUNCTIONS)}")
        if len(call.args) != 1:
            raise ValueError(f"{function} takes one name, as in {function}('name')")
    called = [call.func for call in calls]
    return tree, [part.id for part in parts if isinstance(part, ast.Name) and part not in called]


class _Evaluation:
    def __init__(self, scope: Scope, defines: Mapping[str, str]) -> None:
        self._scope = scope
        self._defines = defines

    def holds(self, text: str) -> bool:
        if text not in self._scope and (switch := scalars.boolean(text)) is not None:
            return switch  # as from `when: $option`
        tree, used = _parse(text)
        # Checked up front, so that a typo after `linux or` shows on every platform.
        for name in used:
            if self._scope.get(name) is None and name not in FACT_NAMES and name not in _CONSTANTS:
                hint = suggest(name, [*self._scope.names(), *FACT_NAMES]) or "; text needs quotes"
                raise ValueError(f"unknown name {name!r}{hint}")
        try:
            return _truth(self._value(tree))
        except RecursionError:
            raise ValueError("the guard nests too deeply") from None

    def _value(self, tree: ast.expr) -> Any:
        match tree:
            case ast.BoolOp(op=op, values=operands):
                combine = all if isinstance(op, ast.And) else any
                return combine(_truth(self._value(operand)) for operand in operands)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return not _truth(self._value(operand))
            case ast.UnaryOp(operand=operand):
                return -_number(self._value(operand))
            case ast.Compare(left=left, ops=ops, comparators=others):
                values = [self._value(operand) for operand in (left, *others)]
                for operand in (left, *others):
                    if isinstance(operand, ast.Name) and operand.id not in self._scope:
                        values = [respelled(operand.id, value) for value in values]
                return all(map(_compare, values, ops, values[1:]))
            case ast.Call(func=ast.Name(id=function), args=[argument]):
                return FUNCTIONS[function](str(self._value(argument)))
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._value(item) for item in items]
            case ast.Name(id=name):
                return self._named(name)
        assert isinstance(tree, ast.Constant)
        return tree.value

    def _named(self, name: str) -> Any:
        node = self._scope.get(name)
        if node is not None:
            return _contents(node)
        return _CONSTANTS[name] if name in _CONSTANTS else fact(name, self._defines)


def _contents(node: Node) -> Any:
    """Scalars stay text: what they are compared with decides how they are read."""
    if isinstance(node, Scalar):
        return names.bind(node.text, names.with_variables)
    if isinstance(node, nodes.Sequence):
        return [_contents(item) for item in node.items]
    return list(node.entries)


def _truth(value: Any) -> bool:
    if isinstance(value, str) and (switch := scalars.boolean(value)) is not None:
        return switch
    return bool(value)


def _number(value: Any) -> float:
    number = scalars.number(str(value))
    if number is None:
        raise ValueError(f"{value!r} is not a number")
    return number


def _compare(left: Any, op: ast.cmpop, right: Any) -> bool:
    if isinstance(op, ast.Eq | ast.NotEq):
        return _equal(left, right) == isinstance(op, ast.Eq)
    if not isinstance(op, ast.In | ast.NotIn):
        return bool(_ORDERINGS[type(op)](_number(left), _number(right)))
    if isinstance(left, list):
        raise ValueError("'in' looks for one item, not a list")
    is_in = any(_equal(left, item) for item in right) if isinstance(right, list) else str(left) in str(right)
    return is_in == isinstance(op, ast.In)


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, list) or isinstance(right, list):
        if not (isinstance(left, list) and isinstance(right, list)):
            raise ValueError("a list never equals a single value; use 'in'")
        return len(left) == len(right) and all(map(_equal, left, right))
    if isinstance(left, bool) or isinstance(right, bool):
        return _truth(left) == _truth(right)
    if isinstance(left, str) and isinstance(right, str):
        return left == right
    return scalars.number(str(left)) == scalars.number(str(right))
