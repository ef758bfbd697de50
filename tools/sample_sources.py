"""Turns samples into source files, whose errors name the page and its line."""

import re

from pages import Line, Sample, name_of

_STANDARD_HEADERS = (
    "algorithm array cmath cstdint fstream iostream map memory span string thread "
    "tuple utility vector"
)
_NOT_CODE = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|//.*|/\*.*?\*/""")
_DECLARATION = re.compile(r"(template|struct|class|enum|namespace)\b")
_CONTROL = re.compile(r"\{|(for|if|else|while|do|switch|try|catch)\b")


def is_whole_program(sample: Sample) -> bool:
    return re.search(r"^int main\(", sample.code, re.MULTILINE) is not None


def _is_include(line: Line) -> bool:
    return line.text.lstrip().startswith("#include")


def own_headers(sample: Sample) -> frozenset[str]:
    """A fragment is compiled with these alone, so that it shows what it needs."""
    named = re.findall(r"#include <(tapeflow/.*?)>", sample.code)
    default = "tapeflow/c_api.h" if sample.language == "c" else "tapeflow/tapeflow.h"
    return frozenset(named or [default])


def _located(sample: Sample, lines: list[Line]) -> str:
    text, following = "", 0
    for line in lines:
        if line.number != following:
            text += f'#line {line.number} "{name_of(sample.page)}"\n'
        text += line.text + "\n"
        following = line.number + 1
    return text


def _split(sample: Sample) -> tuple[str, str]:
    """A fragment's types and functions, and its statements."""
    declarations: list[Line] = []
    statements: list[Line] = []
    pending: list[Line] = []
    code = ""
    for line in sample.lines:
        if _is_include(line):
            continue
        pending.append(line)
        code = f"{code} {_NOT_CODE.sub('', line.text)}".strip()
        depth = sum(map(code.count, "({")) - sum(map(code.count, ")}"))
        if depth == 0 and code.endswith((";", "}")):
            is_function = code.endswith("}") and not _CONTROL.match(code)
            is_declaration = is_function or _DECLARATION.match(code)
            (declarations if is_declaration else statements).extend(pending)
            pending, code = [], ""
    return _located(sample, declarations), _located(sample, statements + pending)


def _includes(samples: list[Sample], standard: str) -> str:
    headers = [*standard.split(), *sorted(own_headers(samples[0]))]
    named = (_located(s, list(filter(_is_include, s.lines))) for s in samples)
    return "".join(named) + "".join(f"#include <{name}>\n" for name in headers)


def program(sample: Sample) -> str:
    """Any sample but a fragment of C++, as a file of its own."""
    if sample.language == "python":
        return "\n" * sample.number + sample.code + "\n"
    if is_whole_program(sample):
        return _located(sample, sample.lines)
    declarations, statements = _split(sample)
    includes = _includes([sample], "stdio.h string.h")
    return f"{includes}{declarations}int main(void) {{\n{statements}}}\n"


def unit(fragments: dict[str, Sample]) -> str:
    """Fragments of C++ with the same headers, each as the function NAME::Statements."""
    text = _includes(list(fragments.values()), _STANDARD_HEADERS)
    for name, sample in fragments.items():
        declarations, statements = _split(sample)
        text += f"namespace {name} {{\nusing namespace tapeflow;\n{declarations}"
        text += f"void Statements() {{\n{statements}}}\n}}\n"
    return text


def dispatcher(names: list[str]) -> str:
    """A program that runs the fragment that its argument names."""
    text = "#include <cstring>\n"
    text += "".join(f"namespace {name} {{ void Statements(); }}\n" for name in names)
    text += "int main(int, char** argv) {\n"
    for name in names:
        text += (
            f'  if (!std::strcmp(argv[1], "{name}")) return {name}::Statements(), 0;\n'
        )
    return text + "  return 1;\n}\n"
