#include "src/core/variable_handle.h"

#include "src/core/fail.h"

namespace tapeflow::internal {

void CheckVariable(const OpCall& call, size_t i) {
  if (!call.input(i).handle().assignable()) {
    Fail(call.op.name, "got a plain ", call.input(i).type(),
         " tensor where it needs a variable; make one with Variable(tensor)");
  }
}

constinit const OpDef kReadVariable = {
    .name = "ReadVariable",
    .infer =
        [](const OpCall& call, int) {
          CheckVariable(call, 0);
          return call.input(0).type();
        },
    .run =
        [](const OpCall& call) {
          CheckVariable(call, 0);
          call.outputs[0] = As<VariableHandle>(call.input(0)).Read();
        },
    .linearity = Linearity::kLinear,
    .num_variables = 1,
    .takes_complex = true,
    .takes_narrow = true,
};

}  // namespace tapeflow::internal
