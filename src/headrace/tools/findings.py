"""What `check` and `upgrade` report."""

from __future__ import annotations

from typing import Literal, NamedTuple

from headrace.tools.terminal import printable

Level = Literal["problem", "note", "change"]


class Place(NamedTuple):
    """Lines, columns and a notebook's cells count from 1. What does not apply is None."""

    file: str
    cell: int | None = None
    line: int | None = None
    column: int | None = None

    def __str__(self) -> str:
        parts = self.file, self.cell and f"cell {self.cell}", self.line, self.column
        return ":".join(str(part) for part in parts if part)


class Finding(NamedTuple):
    place: Place
    level: Level
    name: str  # a dotted name or an op; empty if the finding is about a whole file or cell
    message: str

    def __str__(self) -> str:
        return printable(": ".join(filter(None, [str(self.place), self.level, self.name, self.message])))

    def as_json(self) -> dict[str, object]:
        """The finding as one flat object."""
        return self.place._asdict() | {"level": self.level, "name": self.name, "message": self.message}


def in_order(findings: list[Finding]) -> list[Finding]:
    """One file's findings from top to bottom, each once."""
    return sorted(dict.fromkeys(findings), key=lambda each: [part or 0 for part in each.place[1:]])


def tally(files: int, findings: list[Finding], *levels: Level) -> str:
    """A last line, such as `3 files: 1 problem, 0 notes`."""

    def counted(count: int, noun: str) -> str:
        return f"{count} {noun}{'' if count == 1 else 's'}"

    counts = (counted(sum(each.level == level for each in findings), level) for level in levels)
    return f"{counted(files, 'file')}: {', '.join(counts)}"


def as_report(files: int, findings: list[Finding]) -> dict[str, object]:
    """What `--json` prints."""
    return {"files": files, "findings": [each.as_json() for each in findings]}


def has_problem(findings: list[Finding]) -> bool:
    """Whether any of them needs a person."""
    return any(each.level == "problem" for each in findings)
