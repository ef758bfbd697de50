"""Checks what a page refers to: its relative links, and its excerpts of code."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

from pages import Page, place, read_page
from units import ROOT


@cache
def _anchors(path: Path) -> set[str]:
    """As GitHub makes them: the second heading `A b` is `a-b-1`."""
    headings = (re.match(r"#+ +(.*)", line.text) for line in read_page(path).prose)
    counts = Counter(
        re.sub(r"[^\w -]", "", heading[1].strip().lower()).replace(" ", "-")
        for heading in headings
        if heading
    )
    return {f"{a}-{i}" if i else a for a, count in counts.items() for i in range(count)}


def broken_links(page: Page) -> list[str]:
    faults = []
    for line in page.prose:
        without_code = re.sub(r"`[^`]*`", "", line.text)
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", without_code):
            name, _, anchor = link.partition("#")
            file = (page.path.parent / name).resolve() if name else page.path
            here = place(page.path, line.number)
            if not file.exists():
                faults.append(f"{here}: {link} leads to no file")
            elif anchor and file.suffix == ".md" and anchor not in _anchors(file):
                faults.append(f"{here}: {link} leads to no heading")
    return faults


def _squeezed(code: str) -> str:
    return re.sub(r"//.*|\s", "", code)


@cache
def _sources() -> str:
    folders = ("include", "src", "gradients", "tests", "examples", "bench")
    files = (f for name in folders for f in (ROOT / name).rglob("*"))
    texts = (f.read_text("utf-8") for f in files if f.suffix in (".h", ".cc", ".c"))
    return "\n".join(map(_squeezed, texts))


def stale_excerpts(page: Page) -> list[str]:
    return [
        f"{place(page.path, excerpt.number)}: no source file has this, so quote one "
        f"or make it a sample:\n{part}"
        for excerpt in page.excerpts
        for part in re.split(r"\n *\n|\.\.\.", excerpt.text)
        if _squeezed(part) not in _sources()
    ]
