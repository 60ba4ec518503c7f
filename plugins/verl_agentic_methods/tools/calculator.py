import ast
import math
import operator
import re
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from pydantic import Field

from verl_agentic import Result, Tool

_MAX_CHARACTERS = 500
_MAX_DIGITS = 1000
_MAX_BITS = int(_MAX_DIGITS * math.log2(10))
_SYMBOLS = str.maketrans({"^": "**", "\u00d7": "*", "\u00f7": "/", "\u2212": "-"})
_LEADING_ZEROS = re.compile(r"(?<![\w.])0+(?=\d)")
# Operators, decimal numbers and the names of called functions. Python would also read strings, `0x1f` and `1j`.
_ALPHABET = re.compile(r"(?:[-+*/%(),\s]|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\w)|[a-z]+(?=\())*+", re.ASCII)


class Calculator(Tool):
    """Exact arithmetic: `+ - * / // % **` (or `^`), brackets, and sqrt, abs, round, floor, ceil, min and max.

    A fractional power is rounded. Expressions of over 500 characters and numbers of over 1000 digits are refused.
    """

    name = "calculator"

    digits: int = Field(12, ge=1, le=_MAX_DIGITS)
    """Significant digits of a result that is not a whole number, beyond those of its whole part."""

    async def run(self, expression: str) -> Result | str:
        """Works out an arithmetic expression, such as 2 * (3 + 4)."""
        try:
            return self._write(_calculate(expression))
        except ZeroDivisionError:
            return Result("Error: division by zero", "error")
        except OverflowError:
            return Result("Error: the expression or a number in it is too large", "error")
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return Result("Error: not an arithmetic expression such as 2 * (3 + 4)", "error")

    def _write(self, value: Fraction) -> str:
        if value.denominator == 1:
            return str(value.numerator)
        whole_digits = len(str(abs(int(value)))) if abs(value) >= 1 else 0
        context = Context(prec=whole_digits + self.digits)
        return format(context.normalize(context.divide(value.numerator, value.denominator)), "f")


def _calculate(expression: str) -> Fraction:
    if len(expression) > _MAX_CHARACTERS:
        raise OverflowError
    source = _LEADING_ZEROS.sub("", " ".join(expression.translate(_SYMBOLS).split()).removesuffix("="))
    if not _ALPHABET.fullmatch(source):
        raise ValueError
    return _evaluate(ast.parse(source, mode="eval").body, source)


def _evaluate(node: ast.expr, source: str) -> Fraction:
    match node:
        case ast.Constant():
            value = _literal(source[node.col_offset : node.end_col_offset])
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate(operand, source))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate(left, source), _evaluate(right, source))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*(_evaluate(argument, source) for argument in arguments))
        case _:
            raise ValueError
    if _bits(exact := Fraction(value)) > _MAX_BITS:
        raise OverflowError
    return exact


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _literal(text: str) -> Fraction:
    """Reads the digits as written, since a float cannot hold 0.1 exactly."""
    if abs(int(text.lower().partition("e")[2] or 0)) > _MAX_DIGITS:
        raise OverflowError
    return Fraction(Decimal(text))


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if (_bits(base) - 1) * abs(exponent) > _MAX_BITS or _bits(exponent) > 256:
        raise OverflowError
    if exponent.denominator == 1:
        return base**exponent.numerator
    if base < 0:
        raise ValueError
    if base == 0 and exponent < 0:
        raise ZeroDivisionError
    # Ten spare digits are rounded away, so that 27 ** (1/3) is exactly 3.
    wide = Context(prec=60)
    power = wide.power(*(wide.divide(value.numerator, value.denominator) for value in (base, exponent)))
    return Fraction(Context(prec=50).plus(power))


def _round(value: Fraction, places: Fraction = Fraction(0)) -> Fraction:
    """Halves go away from zero, as on paper."""
    scale = _power(Fraction(10), Fraction(int(places)))
    return math.floor(abs(value) * scale + Fraction(1, 2)) / scale * (-1 if value < 0 else 1)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sqrt": lambda value: _power(value, Fraction(1, 2)),
    "abs": abs,
    "round": _round,
    "floor": math.floor,
    "ceil": math.ceil,
    "min": min,
    "max": max,
}
