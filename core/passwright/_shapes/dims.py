"""Sizes as expressions: integer polynomials over unknowns, quotients, minima and broadcasts.

Two expressions are equal only if they are the same for every input. Unequal ones may still
coincide, so `a != b` proves nothing.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Mapping

MAX_SIZE = 2**31 - 1  # no dimension of an input is taken to be longer
INT64 = (-(2**63), 2**63 - 1)


class Atom:
    """A factor that polynomial arithmetic does not look into."""

    __slots__ = ()
    weight: int = 1

    def bounds(self) -> tuple[int, int]:
        raise NotImplementedError


class Symbol(Atom):
    """An unknown, equal only to itself. Its bounds tighten as the analysis learns."""

    __slots__ = ("high", "is_size", "low", "name")

    def __init__(self, name: str, low: int = 0, high: int = MAX_SIZE, is_size: bool = True) -> None:
        self.name, self.low, self.high, self.is_size = name, low, high, is_size

    def bounds(self) -> tuple[int, int]:
        return self.low, self.high

    def __repr__(self) -> str:
        return self.name


class Call(Atom):
    """`floordiv`, `min`, `max` or `broadcast` of other expressions."""

    __slots__ = ("_hash", "args", "kind", "weight")

    def __init__(self, kind: str, args: tuple[Dim, ...] | frozenset[Dim]) -> None:
        self.kind, self.args = kind, args
        self.weight = 1 + sum(map(weight, args))
        self._hash = hash((kind, args))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and (self.kind, self.args) == (other.kind, other.args)

    def bounds(self) -> tuple[int, int]:
        lows, highs = zip(*map(bounds, self.args))
        if self.kind == "min":
            return min(lows), min(highs)
        if self.kind == "max":
            return max(lows), max(highs)
        if self.kind == "broadcast":
            return (max(lows) if min(lows) > 0 else 0), max(highs)
        corners = [a // max(b, 1) for a in (lows[0], highs[0]) for b in (lows[1], highs[1])]
        return min(corners), max(corners)

    def __repr__(self) -> str:
        texts = list(map(repr, self.args))
        return f"{self.kind}({', '.join(texts if self.kind == 'floordiv' else sorted(texts))})"


Monomial = frozenset[tuple[Atom, int]]  # atoms with their powers
_ONE: Monomial = frozenset()


class Undecided(TypeError):
    """A question about a size whose answer is not the same for every input."""


class Expr:
    """A size that is not a plain number. It adds, subtracts and multiplies like one."""

    __slots__ = ("_hash", "terms", "weight")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self.weight = sum(atom.weight * power for term in terms for atom, power in term)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and hash(self) == hash(other) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for term, factor in _terms(other).items():
            terms[term] = terms.get(term, 0) + factor
        return _dim(terms)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self if other == 1 else _dim({t: f * other for t, f in self.terms.items()})
        terms: dict[Monomial, int] = collections.defaultdict(int)
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                powers = dict(left)
                for atom, power in right:
                    powers[atom] = powers.get(atom, 0) + power
                terms[frozenset(powers.items())] += a * b
        return _dim(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __ge__(self, other: Dim) -> bool:
        if at_least(self, other) or at_least(other - 1, self):
            return at_least(self, other)
        raise Undecided(f"the size {self} is not fixed, and may be too large or too small")

    def __gt__(self, other: Dim) -> bool:
        return self >= other + 1

    def __le__(self, other: Dim) -> bool:
        return not self > other

    def __lt__(self, other: Dim) -> bool:
        return not self >= other

    def __mod__(self, divisor: int) -> int:
        if any(term and factor % divisor for term, factor in self.terms.items()):
            raise Undecided(f"the size {self} may or may not be a multiple of {divisor}")
        return self.terms.get(_ONE, 0) % divisor

    def __floordiv__(self, divisor: int) -> Dim:
        return _dim({t: f // divisor for t, f in _terms(self - self % divisor).items()})

    def __int__(self) -> int:
        raise Undecided(f"the size {self} is not fixed")

    def __repr__(self) -> str:
        def text(term: Monomial, factor: int) -> str:
            atoms = sorted(repr(atom) for atom, power in term for _ in range(power))
            return "*".join(atoms if factor == 1 and atoms else [str(factor), *atoms])

        return " + ".join(sorted((text(*item) for item in self.terms.items()), reverse=True))


Dim = int | Expr


def _terms(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {_ONE: dim}


def _dim(terms: Mapping[Monomial, int]) -> Dim:
    terms = {term: factor for term, factor in terms.items() if factor}
    return terms.get(_ONE, 0) if terms.keys() <= {_ONE} else Expr(terms)


def of(atom: Atom) -> Expr:
    return Expr({frozenset({(atom, 1)}): 1})


def _linear(dim: Dim) -> tuple[int, Atom, int] | None:
    """(factor, atom, offset), if `dim` is factor * atom + offset."""
    varying = [item for item in _terms(dim).items() if item[0]]
    if len(varying) != 1 or len(varying[0][0]) != 1:
        return None
    [(atom, power)], factor = varying[0]
    return (factor, atom, _terms(dim).get(_ONE, 0)) if power == 1 else None


def atom_of(dim: Dim) -> Atom | None:
    found = _linear(dim)
    return found[1] if found and (found[0], found[2]) == (1, 0) else None


def _arguments(dim: Dim, kind: str) -> Iterable[Dim]:
    atom = atom_of(dim)
    return atom.args if isinstance(atom, Call) and atom.kind == kind else (dim,)


def weight(dim: Dim) -> int:
    return dim.weight if isinstance(dim, Expr) else 0


def is_of_sizes(dim: Dim) -> bool:
    """Whether it is made of sizes and modest numbers alone, and not of a tensor's elements."""

    def is_size(atom: Atom) -> bool:
        if isinstance(atom, Call):
            return all(map(is_of_sizes, atom.args))
        return isinstance(atom, Symbol) and atom.is_size

    return all(
        abs(factor) <= MAX_SIZE and all(is_size(atom) for atom, _ in term)
        for term, factor in _terms(dim).items()
    )


def bounds(dim: Dim) -> tuple[int, int]:
    """The least and the greatest value that a size can have."""
    if isinstance(dim, int):
        return dim, dim
    low = high = 0
    for term, factor in dim.terms.items():
        least = most = factor
        for atom, power in term:
            a, b = atom.bounds()
            for _ in range(power):
                corners = least * a, least * b, most * a, most * b
                least, most = min(corners), max(corners)
        low, high = low + least, high + most
    return low, high


def symbols_in(dim: Dim) -> set[Dim]:
    found: set[Dim] = set()
    for atom in (atom for term in _terms(dim) for atom, _ in term):
        found |= set().union(*map(symbols_in, atom.args)) if isinstance(atom, Call) else {of(atom)}
    return found


def evaluate(dim: Dim, sizes: Mapping[Dim, int]) -> int | None:
    """The number that a size is for these sizes of its symbols, if all of them are given."""

    def of_atom(atom: Atom) -> int | None:
        if not isinstance(atom, Call):
            return sizes.get(of(atom))
        known = [size for arg in atom.args if (size := evaluate(arg, sizes)) is not None]
        if len(known) < len(atom.args):
            return None
        if atom.kind == "floordiv":
            return known[0] // known[1] if known[1] else None
        return min(known) if atom.kind == "min" else max(known)

    total = 0
    for term, factor in _terms(dim).items():
        for atom, power in term:
            if (size := of_atom(atom)) is None:
                return None
            factor *= size**power
        total += factor
    return total


def estimate(dim: Dim) -> int:
    """A number for weighing costs: the size, if each dynamic size in it were 32."""
    return max(evaluate(dim, dict.fromkeys(symbols_in(dim), 32)) or 0, 0)


def at_least(a: Dim, b: Dim) -> bool:
    """Whether a >= b for every input."""
    if bounds(a - b)[0] >= 0:
        return True
    return a in _arguments(b, "min") or b in _arguments(a, "max")


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """A polynomial q such that a = q * b, if one is easy to see."""
    if b == 0:
        return None
    if a == b:
        return 1
    # A quotient with a single term takes the divisor's first term to one of the dividend's.
    divisor, scale = next(iter(_terms(b).items()))
    quotients = {}
    for term, factor in _terms(a).items():
        powers = collections.Counter(dict(term))
        powers.subtract(dict(divisor))
        if factor % scale == 0 and min(powers.values(), default=0) >= 0:
            quotients[frozenset((+powers).items())] = factor // scale
    candidates = [_dim(quotients), *(_dim({term: f}) for term, f in quotients.items())]
    return next((q for q in candidates if q * b == a), None)


def floordiv(a: Dim, b: Dim) -> Dim:
    """For a positive `b`."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if not isinstance(b, int):
        return of(Call("floordiv", (a, b)))
    terms = _terms(a)
    whole = _dim({term: f // b for term, f in terms.items() if f % b == 0 or not term})
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    match _linear(rest):
        case 1, Call(kind="floordiv", args=(inner, int(divisor))), offset:
            return whole + floordiv(inner + offset * divisor, divisor * b)
    common = math.gcd(b, *_terms(rest).values())
    reduced = _dim({term: factor // common for term, factor in _terms(rest).items()})
    return whole + of(Call("floordiv", (reduced, b // common)))


def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(b, a):
        return a
    if at_least(a, b):
        return b
    return of(Call("min", frozenset({*_arguments(a, "min"), *_arguments(b, "min")})))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b):
        return a
    if at_least(b, a):
        return b
    return of(Call("max", frozenset({*_arguments(a, "max"), *_arguments(b, "max")})))


def cap_of(capped: Dim, size: Dim) -> int | None:
    """k, if `capped` is min(size, k) with k > 1. The two then broadcast only if size <= k."""
    others = set(_arguments(capped, "min")) - {size}
    if capped == size or size not in _arguments(capped, "min") or len(others) != 1:
        return None
    [cap] = others
    return cap if isinstance(cap, int) and cap > 1 else None


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that results, given that the two do broadcast."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    for first, second in ((a, b), (b, a)):
        if isinstance(first, int) or cap_of(second, first):
            return first
    for dim in (a, b):
        if bounds(dim)[0] > 1:
            return dim
    members = frozenset({*_arguments(a, "broadcast"), *_arguments(b, "broadcast")})
    return of(Call("broadcast", members))


def vanishes_with(dim: Dim, other: Dim) -> bool:
    """Whether `dim` is 0 whenever `other` is."""
    if dim in (0, other) or other in _arguments(dim, "broadcast"):
        return True
    if len(_terms(other)) != 1 or isinstance(other, int):
        return False
    factors = {atom for term in _terms(other) for atom, _ in term}
    return all(factors <= {atom for atom, _ in term} for term in _terms(dim))


def consequences(dim: Dim, low: int) -> list[tuple[Symbol, int, int]]:
    """Bounds (symbol, low, high) that follow from dim >= low."""
    if isinstance(dim, int) or bounds(dim)[0] >= low:
        return []
    found = _linear(dim)
    if found is None:
        [(term, factor), *others] = dim.terms.items()
        if others or factor < 0 or low < 1 or any(atom.bounds()[0] < 0 for atom, _ in term):
            return []
        return [each for atom, _ in term for each in consequences(of(atom), 1)]
    factor, atom, offset = found
    if factor < 0:
        limit = (offset - low) // -factor
        return [(atom, atom.low, limit)] if isinstance(atom, Symbol) else []
    low = -((offset - low) // factor)
    match atom:
        case Symbol():
            return [(atom, low, atom.high)]
        case Call(kind="floordiv", args=(inner, int(divisor))):
            return consequences(inner, low * divisor)
        case Call(kind="min"):
            return [each for arg in atom.args for each in consequences(arg, low)]
        case Call(kind="broadcast") if low >= 1:
            return [each for arg in atom.args for each in consequences(arg, 1)]
        case Call(kind="max"):
            able = [arg for arg in atom.args if bounds(arg)[1] >= low]
            return consequences(able[0], low) if len(able) == 1 else []
    return []
