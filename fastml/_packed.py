"""Keep a layout for this CPU beside the fitted attributes that it is made from."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator


class PackingEstimator(BaseEstimator):
    """Packs on first use, and again when one of the attributes `_packed_from` is replaced.

    Packed arrays become read-only, since an edit in place would go unnoticed. `fit` calls
    `_forget_packed`, so that predicting adds no attribute.
    """

    _packed_from: Callable[[Any], tuple[Any, ...]]  # an `operator.attrgetter`

    def _forget_packed(self) -> None:
        self._packs: dict[Any, tuple[tuple[Any, ...], Any]] = {}

    def _packed(self, pack: Callable[..., Any], *options: Any) -> Any:
        """Return pack(self, *options), from an earlier call if that still holds."""
        sources, key = self._packed_from(self), (pack, *options)
        known = self._packs.get(key)
        if known is None or not all(map(operator.is_, sources, known[0])):
            known = self._packs[key] = sources, pack(self, *options)
            for source in sources:
                for array in source if isinstance(source, list) else [source]:
                    if isinstance(array, np.ndarray):
                        array.flags.writeable = False
        return known[1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_packs"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._forget_packed()
