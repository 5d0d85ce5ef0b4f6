"""The three ways in which an object becomes a dictionary of values, and comes back."""

import dataclasses
import functools
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

State = dict[str, Any]
Rule = Callable[[State], object]


class Kind:
    """One class: its `name` in a file, and the "module:class" where it lives today."""

    def __init__(self, name: str, home: str) -> None:
        self.name, self._home, self.class_name = name, home, home.partition(":")[2]

    def find_class(self) -> Any:
        return pkgutil.resolve_name(self._home)

    def take_apart(self, value: Any) -> State:
        raise NotImplementedError

    def put_together(self, state: State) -> Any:
        raise NotImplementedError


class Converted(Kind):
    """Stored in another form than it has in memory."""

    def __init__(self, name: str, home: str, store: Callable, restore: Callable) -> None:
        super().__init__(name, home)
        self._store, self._restore = store, restore

    def take_apart(self, value: Any) -> State:
        return self._store(value)

    def put_together(self, state: State) -> Any:
        return self._restore(state)


class Fields(Kind):
    """A named tuple or dataclass, stored by field. The estimator that holds it checks it."""

    def take_apart(self, value: Any) -> State:
        if isinstance(value, tuple):
            return value._asdict()  # type: ignore[attr-defined]
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

    def put_together(self, state: State) -> Any:
        return self.find_class()(**state)


@functools.cache
def _defaults(cls: type) -> State:
    parameters = inspect.signature(cls).parameters.values()
    return {own.name: own.default for own in parameters if own.default is not own.empty}


@functools.cache
def _reserved(cls: type) -> frozenset[str]:
    """Return the names under which an instance would hide its class's methods and tables."""
    return frozenset(
        name
        for name in dir(cls)
        if name.startswith("__")
        or inspect.isroutine(inspect.getattr_static(cls, name))
        or name == "_parameter_constraints"
    )


class Estimator(Kind):
    """Stored as its attributes, which pass the `rules` on the way out and on the way in."""

    def __init__(
        self, name: str, rules: Sequence[Rule], store: Rule = id, restore: Rule = id
    ) -> None:
        super().__init__(name, ":".join(name.rsplit(".", 1)))
        self._rules, self._store, self._restore = rules, store, restore

    def _check(self, cls: type, state: State) -> None:
        if hidden := _reserved(cls) & state.keys():
            raise ValueError(f"{self.class_name} has an attribute in place of {min(hidden)}.")
        for rule in self._rules:
            try:
                rule(state)
            except ValueError as error:
                raise ValueError(f"in {self.class_name}, {error}") from None

    def take_apart(self, value: Any) -> State:
        state = {
            name: part
            for name, part in (value.__getstate__() or {}).items()
            if not isinstance(getattr(type(value), name, None), functools.cached_property)
        }
        self._check(type(value), state)
        self._store(state)
        return state

    def put_together(self, state: State) -> Any:
        cls = self.find_class()
        if hasattr(cls, "get_params"):
            state = {**_defaults(cls), **state}  # parameters that came after the file
        self._restore(state)
        self._check(cls, state)
        value = cls.__new__(cls)
        getattr(value, "__setstate__", vars(value).update)(state)
        return value
