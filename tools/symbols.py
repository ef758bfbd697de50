"""Lists the functions and variables that a C++ file declares and defines.

It reads the text and runs no compiler, so it misses what a macro generates.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

NOT_CODE = re.compile(
    r'//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\])*"'
    r"|(?<!\w)'(?:\\.|[^'\\])+'|^[ ]*#(?:\\\n|[^\n])*|\[\[[\w:, ]+\]\]",
    re.DOTALL | re.MULTILINE,
)
NAMESPACE = re.compile(r"\s*(?:inline )?(?:namespace\b\s*(\S*)|(extern))\s*$")
CLASS = re.compile(r"\b(?:class|struct|union)\s+(?:\w+::)*(\w+)[^()=]*$")
# A name, with its class if that is written out, and what follows the name.
DECLARATOR = re.compile(
    r"((?:[A-Z]\w*::)?(?:operator(?:\(\)|[^(]+)|~?\w+))\s*(?:\[\w*\])?(\(|=|$)"
)


class Symbol(NamedTuple):
    name: str
    # What tells overloads apart: the class names among each parameter's words.
    # None for a variable.
    parameters: tuple[str, ...] | None

    @property
    def arity(self) -> int:
        return -1 if self.parameters is None else len(self.parameters)


def _statements(text: str) -> Iterator[tuple[str, str, bool]]:
    """Each statement outside functions: its class, head, and if it has a body."""
    # The name of each open class, "" for a namespace, or None for braces whose
    # contents no other file can name.
    scopes: list[str | None] = [""]
    head, open_parentheses = "", 0
    for piece in re.split(r"([{}();])", NOT_CODE.sub("", text)):
        scope = scopes[-1]
        open_parentheses += (piece == "(") - (piece == ")")
        if open_parentheses or piece not in ("{", "}", ";"):
            head += piece
            continue
        if piece == "}":
            scopes.pop()
        elif scope is None:
            scopes += [None] * (piece == "{")
        elif piece == ";":
            yield scope, head, False
        elif match := NAMESPACE.match(head):
            scopes.append("" if any(match.groups()) else None)
        elif match := CLASS.search(_without_template_arguments(head)):
            scopes.append(match[1])
        else:
            yield scope, head, True
            scopes.append(None)
        head = ""


def _without_template_arguments(text: str) -> str:
    count = 1
    while count:
        text, count = re.subn(r"(?<!operator)(?<!<)<[^<>]*>", "", text)
    return text


def _parameters(text: str) -> tuple[str, ...]:
    """`text` starts inside the parenthesis that opens a list of parameters."""
    text = re.sub(r"\([^()]*\)|\{[^{}]*\}", "", text).split(")")[0]
    return tuple(
        " ".join(re.findall(r"\b[A-Z]\w*", parameter.split("=")[0]))
        for parameter in text.split(",")
        if parameter.strip()
    )


def read_symbols(text: str) -> Iterator[tuple[Symbol, bool]]:
    """Each symbol, and whether the statement defines it or only declares it."""
    for scope, statement, has_body in _statements(text):
        head = _without_template_arguments(statement).strip()
        if not (match := DECLARATOR.search(head)):
            continue
        name = f"{scope}::{match[1]}" if scope and "friend" not in head else match[1]
        if match[2] == "(":
            is_defaulted = head.endswith(("= default", "= delete", "= 0"))
            parameters = _parameters(head[match.end() :])
            yield Symbol(name, parameters), has_body or is_defaulted
        elif not re.match(r"(class|struct|enum|using|friend)\b", head):
            is_declaration = re.search(r"\bstatic\b" if scope else r"\bextern\b", head)
            yield Symbol(name, None), has_body or match[2] == "=" or not is_declaration
