"""Telling a script from a file of tests, which Python would only define, and then exit with 0."""

import ast
import re
from pathlib import Path

from pytest_model_matrix.errors import SetupError

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# The names of calls that start tests, or find them without naming them.
_RUNNER = re.compile(r"(\w*_)?(main|run|tests?)(_\w*)?|\w*Runner|globals|locals|vars|dir|getmembers")
_WAY_OUT = "write `command: [$python, -m, pytest, FILE]` in place of `script: FILE`"


def check_runs_its_tests(script: str, judged_by_output: bool) -> None:
    try:
        source = Path(script).read_bytes()
        module = ast.parse(source) if b"test" in source.lower() else ast.Module([], [])
    except (OSError, SyntaxError, ValueError):  # Python also runs folders and archives
        return
    statements = [it for it in module.body if not isinstance(it, (*_FUNCTIONS, ast.ClassDef))]
    for node in (node for statement in statements for node in ast.walk(statement)):
        is_dropped = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        if is_dropped and ast.unparse(node).startswith("pytest.main(") and not judged_by_output:
            raise SetupError(f"{script} drops the result of pytest.main(), so it cannot fail; {_WAY_OUT}")
    tests = [it for it in module.body if isinstance(it, (*_FUNCTIONS, ast.ClassDef)) and _is_test(it)]
    if tests and not _may_run(tests, module, statements):
        raise SetupError(f"{script} defines tests, such as {tests[0].name}, and never runs them; {_WAY_OUT}")


def _is_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        is_case = node.name.startswith("Test") or any("Test" in ast.unparse(base) for base in node.bases)
        return is_case and any(map(_is_test, node.body))
    return isinstance(node, _FUNCTIONS) and node.name.startswith("test")


def _may_run(
    tests: list[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef],
    module: ast.Module,
    statements: list[ast.stmt],
) -> bool:
    """Whether the statements, or any function that they lead to, name a test or call a runner."""
    names = {test.name for test in tests}
    unreached = {it.name: it for it in module.body if isinstance(it, (*_FUNCTIONS, ast.ClassDef))}
    own = set(unreached)
    has_classes = any(isinstance(test, ast.ClassDef) for test in tests)
    pending: list[ast.AST] = [*statements]
    while pending:
        for node in ast.walk(pending.pop()):
            if isinstance(node, ast.Name) and node.id in names:
                return True
            if isinstance(node, ast.Name) and node.id in unreached:
                pending.append(unreached.pop(node.id))
            if isinstance(node, ast.Call) and (called := ast.unparse(node.func)) not in own:
                finds_none = called == "unittest.main" and not has_classes
                if _RUNNER.fullmatch(called.rpartition(".")[2]) and not finds_none:
                    return True
    # A decorator of the file's own may gather them for it.
    return any(ast.unparse(it).partition("(")[0] in own for test in tests for it in test.decorator_list)
