#include "examples/lora/words.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <stdexcept>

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

size_t FirstWordSize(std::string_view text) {
  for (const std::string_view ending :
       {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
    if (text.starts_with(ending)) return ending.size();
  }
  std::string_view rest = text;
  Class run = PopClass(rest);
  size_t last = 0;  // Where the run's last character starts.
  if (text[0] == ' ' && !rest.empty()) {
    last = 1;
    run = PopClass(rest);
  }
  while (!rest.empty()) {
    const size_t end = text.size() - rest.size();
    // The last of several spaces is left for what follows.
    if (PopClass(rest) != run)
      return run == Class::kSpace && last > 0 ? last : end;
    last = end;
  }
  return text.size();
}

void AddWords(std::string_view text, std::vector<std::string_view>& words) {
  for (; !text.empty(); text.remove_prefix(words.back().size()))
    words.push_back(text.substr(0, FirstWordSize(text)));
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
                                             bool splits_digits) {
  std::vector<std::string_view> words;
  for (std::string_view rest = text; splits_digits && !rest.empty();) {
    const size_t start = text.size() - rest.size();
    if (!IsIn(kDigits, PopCharacter(rest))) continue;
    AddWords(text.substr(0, start), words);
    words.push_back(text.substr(start, text.size() - rest.size() - start));
    text = rest;
  }
  AddWords(text, words);
  return words;
}

}  // namespace lora
