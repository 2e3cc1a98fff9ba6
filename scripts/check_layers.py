"""Fails if a folder of src includes or calls one that comes after it in architecture.md.

With --circles, it lists the files that call each other in a circle instead.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
TABLE = next(ROOT.glob("docs/**/architecture.md"))
COMMENT_OR_STRING = re.compile(r'//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"')
DEFINITION = re.compile(
    r"^(?!static|typedef)\w[\w *]*?\b((?:ig|ingot)_\w+)\([^;{]*\{", re.MULTILINE
)


def folder_of(path: Path) -> str:
    return path.relative_to(ROOT / "src").parts[0]


def uses() -> Iterator[tuple[Path, Path, str]]:
    """Each file, with a file that it depends on, and the header or function that shows it."""
    texts = {path: path.read_text() for path in sorted(ROOT.glob("src/**/*.[ch]"))}
    code = {path: COMMENT_OR_STRING.sub("", text) for path, text in texts.items()}
    homes = {name: path for path, text in code.items() for name in DEFINITION.findall(text)}
    for path, text in texts.items():
        for header in re.findall(r'^#include "(.*)"', text, re.MULTILINE):
            if (ROOT / "src" / header).exists():
                yield path, ROOT / "src" / header, header
        for name in sorted(set(re.findall(r"\b(\w+)\(", code[path])) & homes.keys()):
            yield path, homes[name], name


def faults() -> Iterator[str]:
    order = re.findall(r"^\| `src/(\w+)`", TABLE.read_text(), re.MULTILINE)
    unlisted = {path.name for path in (ROOT / "src").iterdir()} - set(order)
    yield from (f"src/{name} is not in the table of {TABLE.name}" for name in sorted(unlisted))
    for path, used, what in [] if unlisted else uses():
        if used.suffix == ".k" and folder_of(path) == "device":
            continue  # the back ends compile every folder's kernels
        if order.index(folder_of(used)) > order.index(folder_of(path)):
            yield f"{path.relative_to(ROOT)} uses {what}, but src/{folder_of(used)} comes later"


def circles() -> Iterator[str]:
    reach: dict[Path, set[Path]] = {}
    for path, used, _ in uses():
        if path.suffix == used.suffix == ".c" and path != used:
            reach.setdefault(path, set()).add(used)
    for middle in reach:
        for reached in reach.values():
            if middle in reached:
                reached |= reach[middle]
    found = {frozenset(b for b in reach[a] if a in reach.get(b, ())) for a in reach}
    for circle in filter(None, found):
        yield " ".join(sorted(str(path.relative_to(ROOT)) for path in circle))


if __name__ == "__main__":
    lines = sorted(circles() if sys.argv[1:] == ["--circles"] else faults())
    print(*lines, sep="\n", end="\n" if lines else "")
    sys.exit(bool(lines))
