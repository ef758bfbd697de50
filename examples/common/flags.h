#ifndef TAPEFLOW_EXAMPLES_COMMON_FLAGS_H_
#define TAPEFLOW_EXAMPLES_COMMON_FLAGS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace examples {

// An example's command line: `--name VALUE` pairs, and perhaps one file.
class Flags {
 public:
  explicit Flags(std::string program) : program_(std::move(program)) {}

  // Each sets `value`, which holds the default, when Run reads the flag.
  void AddText(const std::string& name, const std::string& placeholder,
               std::string& value);
  void AddInteger(const std::string& name, int64_t least, int64_t& value);
  void AddPositive(const std::string& name, double& value);
  // The one argument that has no name. It must be given.
  void AddOperand(const std::string& placeholder, std::string& value);

  // Reads the command line, calls `body` and gives the exit status: 0 for
  // --help or if `body` gives true. It prints what either throws.
  int Run(int argc, char** argv, const std::function<bool()>& body) const;

 private:
  struct Flag {
    std::string name;
    std::string placeholder;
    std::function<void(const std::string&)> set;
  };

  std::string Usage() const;
  void Parse(const std::vector<std::string>& arguments) const;

  std::string program_;
  std::vector<Flag> flags_;
  Flag operand_;
};

}  // namespace examples

#endif  // TAPEFLOW_EXAMPLES_COMMON_FLAGS_H_
