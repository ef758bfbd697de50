#include "examples/lora/words.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>

#include "examples/lora/character_classes.h"

namespace lora {
namespace {

enum class Class : uint8_t { kSpace, kLetter, kNumber, kOther };

bool IsIn(std::span<const char32_t> bounds, char32_t c) {
  return (std::ranges::upper_bound(bounds, c) - bounds.begin()) % 2 == 1;
}

Class PopClass(std::string_view& text) {
  const char32_t c = PopCharacter(text);
  if (IsIn(kSpaces, c)) return Class::kSpace;
  if (IsIn(kLetters, c)) return Class::kLetter;
  return IsIn(kNumbers, c) ? Class::kNumber : Class::kOther;
}

// Where a run of up to `most` characters of one class ends.
size_t EndOfRun(std::string_view text, size_t start, Class run,
                size_t most = std::string_view::npos) {
  size_t end = start;
  std::string_view rest = text.substr(start);
  for (; most > 0 && !rest.empty() && PopClass(rest) == run; --most)
    end = text.size() - rest.size();
  return end;
}

// Of "'s" and the like at the start of `text`, or else 0.
size_t EndingSize(std::string_view text) {
  for (const std::string_view ending :
       {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
    if (text.starts_with(ending)) return ending.size();
  }
  return 0;
}

// The last of several spaces is left for what follows.
size_t SpacesSize(std::string_view text) {
  const size_t end = EndOfRun(text, 0, Class::kSpace);
  size_t last = end - 1;
  while ((text[last] & 0xC0) == 0x80) --last;
  return end < text.size() && last > 0 ? last : end;
}

size_t Gpt2WordSize(std::string_view text) {
  if (const size_t size = EndingSize(text)) return size;
  const size_t start = text[0] == ' ' && text.size() > 1 ? 1 : 0;
  std::string_view rest = text.substr(start);
  const Class run = PopClass(rest);
  return run == Class::kSpace ? SpacesSize(text) : EndOfRun(text, start, run);
}

size_t Llama3WordSize(std::string_view text) {
  // Unicode counts the long s as a case of s.
  constexpr std::string_view kLongS = "'\u017F";
  if (text.starts_with(kLongS)) return kLongS.size();
  std::string lower(text.substr(0, 3));
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  if (const size_t size = EndingSize(lower)) return size;
  std::string_view rest = text;
  const Class first = PopClass(rest);
  if (first == Class::kNumber) return EndOfRun(text, 0, first, 3);
  if (text[0] != '\r' && text[0] != '\n') {
    const size_t second = text.size() - rest.size();
    const size_t end = EndOfRun(text, second, Class::kLetter);
    if (first == Class::kLetter || end > second) return end;
  }
  const size_t start = text[0] == ' ' ? 1 : 0;
  if (const size_t end = EndOfRun(text, start, Class::kOther); end > start)
    return std::min(text.find_first_not_of("\r\n", end), text.size());
  const size_t line =
      text.substr(0, EndOfRun(text, 0, Class::kSpace)).find_last_of("\r\n");
  return line != std::string_view::npos ? line + 1 : SpacesSize(text);
}

void AddWords(std::string_view text, Pattern pattern,
              std::vector<std::string_view>& words) {
  const auto size_of =
      pattern == Pattern::kLlama3 ? Llama3WordSize : Gpt2WordSize;
  for (; !text.empty(); text.remove_prefix(words.back().size()))
    words.push_back(text.substr(0, size_of(text)));
}

}  // namespace

char32_t PopCharacter(std::string_view& text) {
  constexpr char32_t kLeastOfSize[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto first = static_cast<unsigned char>(text.at(0));
  const int ones = std::countl_one(first);
  const size_t size = std::max(ones, 1);
  bool is_valid = ones != 1 && size <= 4 && size <= text.size();
  char32_t c = first & (0x7F >> ones);
  for (size_t i = 1; is_valid && i < size; ++i) {
    is_valid = (text[i] & 0xC0) == 0x80;
    c = c << 6 | (text[i] & 0x3F);
  }
  if (!is_valid || c < kLeastOfSize[size] || c > 0x10FFFF ||
      (c >= 0xD800 && c < 0xE000))
    throw std::runtime_error("the text is not UTF-8; convert it with iconv");
  text.remove_prefix(size);
  return c;
}

std::vector<std::string_view> SplitIntoWords(std::string_view text,
                                             Pattern pattern) {
  const bool splits_digits = pattern == Pattern::kDigitsThenGpt2;
  std::vector<std::string_view> words;
  for (std::string_view rest = text; splits_digits && !rest.empty();) {
    const size_t start = text.size() - rest.size();
    if (!IsIn(kDigits, PopCharacter(rest))) continue;
    AddWords(text.substr(0, start), pattern, words);
    words.push_back(text.substr(start, text.size() - rest.size() - start));
    text = rest;
  }
  AddWords(text, pattern, words);
  return words;
}

}  // namespace lora
