"""Reads the manual's pages: their prose, and their samples of code.

A sample is a fenced block of cpp, c or python. It is a whole program, or else
statements and declarations. Those of C++ get `using namespace tapeflow`, common
standard headers, and <tapeflow/tapeflow.h> unless they name a header of ours.

A comment `// prints: TEXT`, or a later block of the language `output`, is text
that the sample must print. These HTML comments may stand just above a sample:

    <!-- before: CODE -->     set-up that the reader need not see
    <!-- after: CODE -->      the same, at the end
    <!-- continues -->        it goes on from the page's previous sample
    <!-- link: FILE... -->    it is built with files that an earlier sample wrote
    <!-- not run: REASON -->  it is only compiled

Code in a block of `text` is an excerpt of the project's sources, which the build
compiles, and must be found in them. A blank line or `...` marks a gap.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from units import ROOT

SAMPLE_LANGUAGES = ("cpp", "c", "python")
OTHER_LANGUAGES = ("sh", "text", "output", "cmake", "meson", "ini", "diff")
NOTES = ("before", "after", "continues", "link", "not run")

_BLOCK = re.compile(
    r"^(?P<indent> *)(?:<!--(?P<note>.*?)-->"
    r"|(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n(?P<code>.*?)^ *(?P=fence) *$)",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Line:
    number: int
    text: str


@dataclass
class Sample:
    page: Path
    number: int
    language: str
    lines: list[Line] = field(default_factory=list)
    prints: list[Line] = field(default_factory=list)
    linked: list[str] = field(default_factory=list)
    why_not_run: str = ""

    @property
    def code(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @property
    def place(self) -> str:
        return place(self.page, self.number)


@dataclass
class Page:
    path: Path
    prose: list[Line]
    samples: list[Sample] = field(default_factory=list)
    excerpts: list[Line] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def name_of(page: Path) -> str:
    return str(page.relative_to(ROOT) if ROOT in page.parents else page)


def place(page: Path, number: int) -> str:
    return f"{name_of(page)}:{number}"


def all_pages() -> list[Path]:
    return sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def _lines(text: str, first: int) -> list[Line]:
    return [Line(first + i, line) for i, line in enumerate(text.splitlines())]


def _add_sample(page: Page, block: Sample, notes: dict[str, Line]) -> None:
    def hidden(key: str) -> list[Line]:
        return _lines(notes[key].text, notes[key].number) if key in notes else []

    sample = block
    if "continues" not in notes:
        page.samples.append(sample)
    elif page.samples and page.samples[-1].language == block.language:
        sample = page.samples[-1]
    else:
        page.faults.append(f"{block.place}: no sample in its language comes before")
    lines = [*hidden("before"), *block.lines, *hidden("after")]
    sample.lines = lines if sample is block else sample.lines + lines
    for line in lines:
        if printed := re.search(r"(?://|#) prints: (.*)", line.text):
            sample.prints.append(Line(line.number, printed[1]))
    sample.linked += [name for line in hidden("link") for name in line.text.split()]
    if "not run" in notes:
        sample.why_not_run = notes["not run"].text.strip()
        if not sample.why_not_run:
            page.faults.append(f"{block.place}: 'not run' needs a reason")


def read_page(path: Path) -> Page:
    text = path.read_text(encoding="utf-8")
    page = Page(path, _lines(_BLOCK.sub(lambda m: "\n" * m[0].count("\n"), text), 1))
    notes: dict[str, Line] = {}
    for block in _BLOCK.finditer(text):
        number = text.count("\n", 0, block.start()) + 1
        here = place(path, number)
        if block["note"] is not None:
            key, _, value = block["note"].partition(":")
            if key.strip() not in NOTES:
                page.faults.append(f"{here}: a note is one of {', '.join(NOTES)}")
            elif not text[block.end() :].lstrip().startswith(("<!--", "```", "~~~")):
                page.faults.append(f"{here}: a note must stand just above a sample")
            else:
                notes[key.strip()] = Line(number, value)
            continue
        language = block["language"].strip()
        code = re.sub(f"(?m)^{block['indent']}", "", block["code"])
        if language in SAMPLE_LANGUAGES:
            sample = Sample(path, number, language, _lines(code, number + 1))
            _add_sample(page, sample, notes)
        elif language not in OTHER_LANGUAGES:
            known = ", ".join(SAMPLE_LANGUAGES + OTHER_LANGUAGES)
            page.faults.append(f"{here}: name the block's language, one of {known}")
        elif notes:
            page.faults.append(f"{here}: this block has notes, but is no sample")
        elif language == "output" and not page.samples:
            page.faults.append(f"{here}: no sample comes before this output")
        elif language == "output":
            page.samples[-1].prints.append(Line(number, code))
        elif language == "text" and re.search(r"(?m)([;{}]|\),) *(//.*)?$", code):
            page.excerpts.append(Line(number, code))
        notes = {}
    page.faults += [
        f"{place(path, line.number)}: this block never ends"
        for line in page.prose
        if line.text.lstrip().startswith(("```", "~~~"))
    ]
    return page
