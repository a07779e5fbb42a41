"""Making a model in a child process, outside any test's timeout: by quantizing, or from Paddle's files."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, structs
from msgspec import inspect as types

from pytest_model_matrix.child.call import make_call
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.keys import Keys
from pytest_model_matrix.kinds import Kind
from pytest_model_matrix.matrix.converter import bare, fields_of, role_of
from pytest_model_matrix.models.paddle import Conversion, is_paddle_model
from pytest_model_matrix.models.quantize import DerivedModel
from pytest_model_matrix.options import DEFAULT_TIMEOUT, Options
from pytest_model_matrix.results import Outcome, Verdict
from pytest_model_matrix.run.folder import RunFolder, excerpt
from pytest_model_matrix.run.jobs import Job, Supervisor
from pytest_model_matrix.run.verdicts import judge_call
from pytest_model_matrix.store.cache import Cache

K = TypeVar("K", bound=Keys)

_DERIVING = "pytest_model_matrix.models.quantize.run"
_CONVERTING = "pytest_model_matrix.models.paddle.run"
DERIVE = Kind("derive", DerivedModel, f"{_DERIVING}:run", (_DERIVING,))
_CONVERT = Kind("convert", Conversion, f"{_CONVERTING}:run", (_CONVERTING,))


class ModelBuilds(Struct, frozen=True):
    """Each method raises SetupError. `id` names the logs, and the caller holds the supervisor's slot."""

    options: Options
    cache: Cache
    folder: RunFolder

    def derive(self, model: DerivedModel, id: str, name: str, root: Path, supervisor: Supervisor) -> Verdict:
        keys = self.with_onnx_models(model, id, supervisor)
        return self._run(DERIVE, keys, id, name, root, model.timeout, supervisor)

    def convert(self, path: str, id: str, supervisor: Supervisor) -> str:
        keys, root = Conversion(path=path), Path(path).parent
        return str(self._run(_CONVERT, keys, f"{id}-paddle", id, root, None, supervisor).metrics["path"])

    def with_onnx_models(self, keys: K, id: str, supervisor: Supervisor) -> K:
        """The keys, with its ONNX file in the place of each Paddle model."""
        return _replace_in_fields(keys, lambda it: self.convert(it, id, supervisor))

    def _run(
        self, kind: Kind, keys: Keys, id: str, name: str, root: Path, timeout: float | None, by: Supervisor
    ) -> Verdict:
        log = self.folder.log(id)
        call = make_call(
            kind,
            keys,
            name=name,
            root=root,
            out=self.folder.out(id),
            log=log,
            threads=1,
            cache=self.cache,
            options=self.options,
        )
        job = Job(work=call, cwd=str(root), log=log, timeout=build_timeout(timeout))
        verdict = judge_call(job, by.run(job))
        require_passed(verdict, log)
        self.cache.hold(verdict.metrics["path"])
        return verdict


def build_timeout(timeout: float | None) -> float:
    return DEFAULT_TIMEOUT if timeout is None else timeout


def require_passed(verdict: Verdict, log: str, prefix: str = "") -> None:
    if verdict.outcome is not Outcome.PASSED:
        raise SetupError(f"{prefix}{verdict.reason}\n\n{excerpt(log)}".rstrip())


def _replace_in_fields(keys: K, convert: Callable[[str], str]) -> K:
    changes = {}
    for field in fields_of(type(keys)).values():
        value = getattr(keys, field.name)
        if value and (replaced := _replace(value, field.type, convert)) != value:
            changes[field.name] = replaced
    return structs.replace(keys, **changes) if changes else keys


def _replace(value: Any, info: types.Type, convert: Callable[[str], str]) -> Any:
    """Convert the Paddle models wherever the type says ModelPath, which a user's kind may nest at will."""
    if role_of(info) == "model":
        return convert(value) if isinstance(value, str) and is_paddle_model(value) else value
    match bare(info), value:
        case _, Keys():
            return _replace_in_fields(value, convert)
        case types.UnionType(types=members), _:
            return functools.reduce(lambda it, member: _replace(it, member, convert), members, value)
        case types.CollectionType(item_type=item), list() | tuple():
            return type(value)(_replace(it, item, convert) for it in value)
        case types.TupleType(item_types=items), tuple():
            return tuple(_replace(it, item, convert) for it, item in zip(value, items, strict=False))
        case types.DictType(value_type=item), dict():
            return {key: _replace(it, item, convert) for key, it in value.items()}
    return value
