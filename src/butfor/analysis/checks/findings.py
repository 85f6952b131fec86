"""What the lists of tests have in common."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Generic, Protocol, TypeVar

from butfor.results.display import Printable

LEVEL = 0.05  # the chance of any false alarm in a list
MOST_SHOWN = 12  # lines of a printed table


class Finding(Protocol):
    @property
    def fails(self) -> bool: ...

    def to_dict(self) -> dict[str, Any]: ...


One = TypeVar("One", bound=Finding)


class Findings(Printable, Generic[One]):
    kind: str

    def __init__(self, tests: Iterable[One], notes: Iterable[str] = ()) -> None:
        self.tests, self.notes = tuple(tests), tuple(notes)
        self.failures = tuple(test for test in self.tests if test.fails)

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def verdict(self) -> str:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.tests)

    def __iter__(self) -> Iterator[One]:
        return iter(self.tests)

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts."""
        tests = [test.to_dict() for test in self.tests]
        return {"kind": self.kind, "passed": self.passed, "text": self.verdict, "tests": tests, "notes": [*self.notes]}


def p_text(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.2g}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0995 or share == 0 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def number(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:z.3g}"
