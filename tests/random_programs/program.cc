#include "tests/random_programs/program.h"

#include <cstddef>
#include <ostream>

#include "tapeflow/ops/variable.h"

namespace tapeflow::testing {

Tensors Program::Example::MakeVariables() const {
  return Variable(initial_state);
}

Tensors Program::Run(const Tensors& inputs, const Tensors& variables) const {
  Tensors values;
  const auto values_at = [&](const std::vector<int>& positions) {
    Tensors chosen;
    for (const int position : positions) chosen.push_back(values[position]);
    return chosen;
  };
  size_t next_input = 0;
  size_t next_variable = 0;
  for (const Step& step : steps) {
    switch (step.kind) {
      case Step::Kind::kInput:
        values.push_back(inputs.at(next_input++));
        break;
      case Step::Kind::kVariable:
        values.push_back(variables.at(next_variable++));
        break;
      case Step::Kind::kOp:
        values.push_back(step.op(values_at(step.operands)));
        break;
      case Step::Kind::kAssign:
        Assign(values[step.operands[0]], values[step.operands[1]]);
        values.emplace_back();
        break;
    }
  }
  return values_at(outputs);
}

std::ostream& operator<<(std::ostream& out, const Program& program) {
  out << "seed " << program.seed << "\n";
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const Program::Step& step = program.steps[i];
    if (step.kind != Program::Step::Kind::kAssign) out << "v" << i << " = ";
    auto operand = step.operands.begin();
    for (const char c : step.text) {
      if (c == '$') {
        out << "v" << *operand++;
      } else {
        out << c;
      }
    }
    out << "  // " << step.type << "\n";
  }
  out << "return";
  for (const int output : program.outputs) out << " v" << output;
  return out;
}

}  // namespace tapeflow::testing
