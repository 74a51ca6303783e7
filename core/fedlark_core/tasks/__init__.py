"""Work that the cloud asks of a node."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints, overload

from pydantic import create_model

from fedlark_core.config.privacy import Level
from fedlark_core.errors import FedlarkError
from fedlark_core.wire.records import Record

R = TypeVar("R")
P = ParamSpec("P")
T = TypeVar("T", bound="Task[Any]")
H = TypeVar("H", bound=Callable[..., Any])
HANDLERS: dict[str, tuple[type["Task[Any]"], Callable[..., Any]]] = {}
"""Each task's node side, by the name under which it travels."""


class Task(Record, Generic[R]):
    """The arguments of one kind of work, whose reply is an R."""

    replies_with: ClassVar[Any] = type(None)
    needs: ClassVar[Any] = "updates"
    """The sharing level, or a function from the task to it. It is code, so no cloud can claim a lower one."""
    batch_nodes: ClassVar[int] = 128
    """Nodes that an agent works on at once. It bounds memory, and lets replies flow while the rest train."""

    def nodes_at_once(self) -> int:
        return self.batch_nodes

    def sharing_level(self) -> Level:
        needs = type(self).needs
        level: Level = needs(self) if callable(needs) else needs
        return level


def handles(kind: type[T]) -> Callable[[H], H]:
    """Registers the node side of a task that is declared apart from it: `handler(node, task)`."""

    def register(handler: H) -> H:
        HANDLERS[kind.__name__] = kind, handler
        return handler

    return register


class _Decorator:
    def __init__(self, level: Level | Callable[[Any], Level], batch_nodes: int) -> None:
        self._level, self._batch_nodes = level, batch_nodes

    @overload
    def __call__(self, function: Callable[Concatenate[Any, P], Awaitable[R]]) -> Callable[P, Task[R]]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Any, P], R]) -> Callable[P, Task[R]]: ...
    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        name, hints = function.__name__, get_type_hints(function)
        parameters = list(inspect.signature(function).parameters.values())[1:]
        fields: dict[str, Any] = {
            each.name: (hints.get(each.name, Any), ... if each.default is each.empty else each.default)
            for each in parameters
        }
        if name in HANDLERS and HANDLERS[name][0].__module__.startswith("fedlark_"):
            raise FedlarkError(f"the task name {name!r} is built in; choose another")
        kind = create_model(name, __base__=Task, __module__=function.__module__, **fields)
        kind.replies_with = hints.get("return", type(None))
        kind.needs, kind.batch_nodes = self._level, self._batch_nodes
        handles(kind)(lambda node, task: function(node, **vars(task)))
        return lambda *values, **named: kind(**dict(zip(fields, values, strict=False)), **named)


@overload
def task(function: Callable[Concatenate[Any, P], Awaitable[R]], /) -> Callable[P, Task[R]]: ...
@overload
def task(function: Callable[Concatenate[Any, P], R], /) -> Callable[P, Task[R]]: ...
@overload
def task(*, level: Level | Callable[[Any], Level] = "updates", batch_nodes: int = 128) -> _Decorator: ...
def task(
    function: Any = None, /, *, level: Level | Callable[[Any], Level] = "updates", batch_nodes: int = 128
) -> Any:
    """Makes `function(node, ...)` work for the nodes. Calling it without `node` gives the task to ask.

    Its annotations say how the arguments and the reply travel: as anything that pydantic takes, arrays,
    models or records. The function's name must be the same wherever it is loaded.
    """
    decorator = _Decorator(level, batch_nodes)
    return decorator(function) if function else decorator
