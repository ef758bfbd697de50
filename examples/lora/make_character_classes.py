"""Prints character_classes.h, by asking the reference tokenizer about every character.

python make_character_classes.py | clang-format > character_classes.h
"""

from itertools import pairwise

from tokenizers import Regex, pre_tokenizers

HEADER = """\
// Written by make_character_classes.py. Each list has the code points at which
// a class of Unicode starts and ends, in turns.

#ifndef TAPEFLOW_EXAMPLES_LORA_CHARACTER_CLASSES_H_
#define TAPEFLOW_EXAMPLES_LORA_CHARACTER_CLASSES_H_

namespace lora {
"""
FOOTER = """\
}  // namespace lora

#endif  // TAPEFLOW_EXAMPLES_LORA_CHARACTER_CLASSES_H_"""

# A surrogate is no character, so a zero holds its place.
EVERY_CHARACTER = "".join(
    "\0" if 0xD800 <= c < 0xE000 else chr(c) for c in range(0x110000)
)


def print_class(name: str, meaning: str, splitter: pre_tokenizers.PreTokenizer) -> None:
    pieces = splitter.pre_tokenize_str(EVERY_CHARACTER)
    bounds = ", ".join(hex(end) for (_, (_, end)), _ in pairwise(pieces))
    print(f"// {meaning}\ninline constexpr char32_t {name}[] = {{{bounds}}};\n")


def runs_of(pattern: str) -> pre_tokenizers.PreTokenizer:
    return pre_tokenizers.Split(Regex(pattern + "+"), "isolated")


if __name__ == "__main__":
    print(HEADER)
    print_class("kSpaces", r"What \s matches.", runs_of(r"\s"))
    print_class("kLetters", r"What \p{L} matches.", runs_of(r"\p{L}"))
    print_class("kNumbers", r"What \p{N} matches.", runs_of(r"\p{N}"))
    print_class(
        "kDigits",
        "What the pre-tokenizer Digits sets apart. It follows a later Unicode.",
        pre_tokenizers.Digits(individual_digits=False),
    )
    print(FOOTER)
