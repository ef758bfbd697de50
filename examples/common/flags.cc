#include "examples/common/flags.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <stdexcept>

namespace examples {

void Flags::AddText(const std::string& name, const std::string& placeholder,
                    std::string& value) {
  flags_.push_back(
      {name, placeholder, [&value](const std::string& text) { value = text; }});
}

void Flags::AddInteger(const std::string& name, int64_t least, int64_t& value) {
  flags_.push_back(
      {name, "N", [=, &value](const std::string& text) {
         const char* end = text.data() + text.size();
         const auto [stop, error] = std::from_chars(text.data(), end, value);
         if (error != std::errc() || stop != end || value < least) {
           throw std::runtime_error(name + " takes an integer of at least " +
                                    std::to_string(least) + ", not '" + text +
                                    "'");
         }
       }});
}

void Flags::AddPositive(const std::string& name, double& value) {
  flags_.push_back(
      {name, "X", [=, &value](const std::string& text) {
         char* stop = nullptr;
         value = std::strtod(text.c_str(), &stop);
         if (*stop != '\0' || !std::isfinite(value) || value <= 0) {
           throw std::runtime_error(name + " takes a number above 0, not '" +
                                    text + "'");
         }
       }});
}

void Flags::AddOperand(const std::string& placeholder, std::string& value) {
  operand_ = {"", placeholder,
              [&value](const std::string& text) { value = text; }};
}

std::string Flags::Usage() const {
  std::string usage = "usage: " + program_;
  if (operand_.set) usage.append(" ").append(operand_.placeholder);
  for (const Flag& flag : flags_)
    usage.append(" [")
        .append(flag.name)
        .append(" ")
        .append(flag.placeholder)
        .append("]");
  return usage;
}

void Flags::Parse(const std::vector<std::string>& arguments) const {
  bool needs_operand = operand_.set != nullptr;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (needs_operand && !argument.starts_with("--")) {
      operand_.set(argument);
      needs_operand = false;
      continue;
    }
    const auto flag = std::ranges::find(flags_, argument, &Flag::name);
    if (flag == flags_.end())
      throw std::runtime_error("unknown option '" + argument + "'\n" + Usage());
    if (++i == arguments.size())
      throw std::runtime_error(argument + " needs a value\n" + Usage());
    flag->set(arguments[i]);
  }
  if (needs_operand)
    throw std::runtime_error(operand_.placeholder + " is missing\n" + Usage());
}

int Flags::Run(int argc, char** argv, const std::function<bool()>& body) const {
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (std::ranges::count(arguments, "--help") > 0) {
      std::cout << Usage() << '\n';
      return 0;
    }
    Parse(arguments);
    return body() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << program_ << ": " << error.what() << '\n';
    return 1;
  }
}

}  // namespace examples
