"""What a kernel knows of its own arguments: how to list, replace, learn and print them."""

import copy
import dataclasses
import math
import re
from abc import ABC
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Self

import numpy as np

from gramtree.runtime.checks import Array

Change = Callable[[Hashable, float], float]  # a parameter's new value, from its key and its value


class Parametrised(ABC):  # noqa: B024  (its subclasses have the abstract methods)
    """An immutable value whose arguments are its dataclass fields, or else its attributes.

    Attributes:
        learned: the names of the arguments that hold positive, continuous parameters.
    """

    learned: ClassVar[tuple[str, ...]] = ()

    def arguments(self) -> dict[str, Any]:
        """The arguments by name. They are also the form that is stored in files."""
        if dataclasses.is_dataclass(self):
            return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.init}
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def replace(self, **changes: Any) -> Self:
        """A copy with other arguments. `k1__lengthscale` names an argument of the part `k1`."""
        arguments = self.arguments()
        for path in sorted(changes, key=len):  # a part is replaced before its own arguments are
            name, _, rest = path.partition("__")
            if name not in arguments or (rest and not isinstance(arguments[name], Parametrised)):
                known = ", ".join(self.nested_arguments()) or "none"
                raise ValueError(f"{type(self).__name__} has no argument {path!r}; it has {known}")
            value = changes[path]
            arguments[name] = arguments[name].replace(**{rest: value}) if rest else value
        return self._rebuilt(arguments)

    def _rebuilt(self, arguments: dict[str, Any]) -> Self:
        if dataclasses.is_dataclass(self):
            return type(self)(**arguments)
        other = copy.copy(self)
        vars(other).update(arguments)
        return other

    def nested_arguments(self) -> dict[str, Any]:
        """Every name that `replace` takes, with its value."""
        found = self.arguments()
        for name, part in self.arguments().items():
            if isinstance(part, Parametrised):
                found |= {f"{name}__{key}": v for key, v in part.nested_arguments().items()}
        return found

    def mapped(self, change: Change) -> Self:
        """A copy with change(key, value) for each parameter. Those with equal keys are tied.

        Zero and infinity switch something off, so they are not parameters.
        """

        def changed(name: str, value: Any) -> Any:
            if isinstance(value, Parametrised):
                return value.mapped(change)
            if name in self.learned:
                numbers = enumerate(np.ravel(value).tolist())
                new = [change((name, i), v) if 0 < v < math.inf else v for i, v in numbers]
                if isinstance(value, np.ndarray):
                    return np.reshape(new, value.shape)
                return tuple(new) if np.ndim(value) else new[0]
            if isinstance(value, tuple) and any(isinstance(part, Parametrised) for part in value):
                return tuple(changed(name, part) for part in value)
            return value

        return self._rebuilt({name: changed(name, v) for name, v in self.arguments().items()})

    def parameters(self) -> Array:
        """The positive, continuous parameters in order of appearance, with tied ones once.

        Layers that share a value keep sharing it, so the ConvNet GP has three parameters, not 16.
        """
        return np.array(list(self.keyed_parameters().values()), float)

    def with_parameters(self, values: Any) -> Self:
        """A copy whose `parameters` are `values`. It needs no new compilation."""
        keys, values = self.keyed_parameters(), np.asarray(values, float)
        if values.shape != (len(keys),):
            raise ValueError(f"the kernel has {len(keys)} parameters, not shape {values.shape}")
        new = dict(zip(keys, values.tolist(), strict=True))
        return self.mapped(lambda key, _: new[key])

    def bounds(self) -> Array:
        """(parameters, 2): the least and the greatest value that learning may give each."""
        return np.tile([0, math.inf], (len(self.keyed_parameters()), 1))

    def keyed_parameters(self) -> dict[Hashable, float]:
        """`parameters` by the keys that `mapped` gives them."""
        found: dict[Hashable, float] = {}
        self.mapped(found.setdefault)
        return found

    def __format__(self, specification: str) -> str:
        """The repr, with its fractional numbers formatted: f"{kernel:.3g}"."""
        fractions = r"\b\d+(?:\.\d+(?:e[-+]\d+)?|e[-+]\d+)"
        return re.sub(fractions, lambda match: format(float(match[0]), specification), repr(self))
