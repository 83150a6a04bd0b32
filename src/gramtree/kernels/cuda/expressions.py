"""`arithmetic.Number` as CUDA expressions.

Products are fused into sums here, and the compiler is told to fuse none. So a formula rounds alike
wherever it stands, which keeps a variance equal to the covariance of two equal inputs.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Operand = Any  # an Expression or a float

_PRODUCT, _ROOT, _AT_LEAST = "{} * {}", "root({})", "at_least({}, {})"
_EXACT = {
    _ROOT: "exact_root({})",
    "inverse({})": "1 / {}",
    "inverse_root({})": "1 / exact_root({})",
}


@dataclass(frozen=True, eq=False)
class Expression:
    """`form`, with its operands in the braces. A literal also has a `constant`."""

    dtype: np.dtype[Any]
    form: str
    operands: tuple["Expression", ...] = field(default=(), repr=False)
    constant: float | None = None

    def __add__(self, other: Operand) -> "Expression":
        other = self._lifted(other)
        for first, second in (self, other), (other, self):
            if second.constant == 0:
                return first
            if first.form == _PRODUCT:
                return self._of("fused({}, {}, {})", *first.operands, second)
        return self._of("{} + {}", self, other)

    def __sub__(self, other: Operand) -> "Expression":
        other = self._lifted(other)
        if other.form == _PRODUCT:
            return self._of("fused(-{}, {}, {})", *other.operands, self)
        return self + self._of("-{}", other)

    def __mul__(self, other: Operand) -> "Expression":
        other = self._lifted(other)
        if 0 in (self.constant, other.constant):
            return self._lifted(0)
        return self._of(_PRODUCT, self, other)

    def __truediv__(self, other: Operand) -> "Expression":
        other = self._lifted(other)
        if other.form == _ROOT:
            inverse = self._of("inverse_root({})", *other.operands)
        else:
            inverse = self._of("inverse({})", other)
        return inverse if self.constant == 1 else self * inverse

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Expression":
        return self._lifted(other) - self

    def __rtruediv__(self, other: float) -> "Expression":
        return self._lifted(other) / self

    def absolute(self) -> "Expression":
        return self._of("absolute({})", self)

    def sqrt(self) -> "Expression":
        return self._of(_ROOT, self)

    def if_below(self, bound: Operand, then: Operand, otherwise: Operand) -> "Expression":
        if then is bound and otherwise is self:
            return self._of(_AT_LEAST, self, bound)
        positive = self.form == _AT_LEAST and self.operands[1].constant == 0
        if positive and (bound, then, otherwise) == (1, self, 1):
            return self._of("within_0_and_1({})", self.operands[0])
        return self._of("{} < {} ? {} : {}", self, bound, then, otherwise)

    def low_bits_as_exponent(self) -> "Expression":
        return self._of("low_bits_as_exponent({})", self)

    def _of(self, form: str, *operands: Operand) -> "Expression":
        return Expression(self.dtype, form, tuple(map(self._lifted, operands)))

    def _lifted(self, value: Operand) -> "Expression":
        return value if isinstance(value, Expression) else literal(self.dtype, value)


def literal(dtype: np.dtype[Any], value: float) -> Expression:
    with np.errstate(over="ignore"):
        value = float(dtype.type(value))
    text = repr(value).replace("inf", "__int_as_float(0x7f800000)")
    return Expression(dtype, f"real({text})", constant=value)


def assignments(targets: Iterable[tuple[str, Expression]], exact: bool = False) -> str:
    """Statements that evaluate all the expressions, and then store each in its target.

    Roots and quotients are rounded correctly if `exact`, and else to within two units.
    """
    names: dict[Expression, str] = {}
    texts: dict[str, str] = {}

    def name(value: Expression) -> str:
        if value.constant is not None:
            return value.form
        if value not in names:
            form = _EXACT.get(value.form, value.form) if exact else value.form
            text = form.format(*map(name, value.operands))
            names[value] = texts.setdefault(text, f"v{len(texts)}")
        return names[value]

    stores = [f"{target} = {name(value)};" for target, value in targets if value.form != target]
    return "\n".join([*(f"const real {v} = {text};" for text, v in texts.items()), *stores])
