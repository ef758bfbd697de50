#include "tapeflow/tape/tape.h"

#include "src/c/tensor.h"

namespace c = tapeflow::internal::c;

struct tapeflow_tape {
  tapeflow::Tape value;
};

tapeflow_tape* tapeflow_tape_new(int32_t persistent, tapeflow_status* status) {
  return c::GuardResult(status, [&] {
    return new tapeflow_tape{tapeflow::Tape({.persistent = persistent != 0})};
  });
}

void tapeflow_tape_delete(tapeflow_tape* tape) { delete tape; }

tapeflow_code tapeflow_tape_watch(tapeflow_tape* tape, tapeflow_tensor* tensor,
                                  tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    args.NotNull(tape, "tape")
        ->value.Watch(args.NotNull(tensor, "tensor")->value);
  });
}

tapeflow_list* tapeflow_tape_gradient(
    tapeflow_tape* tape, const tapeflow_tensor* const* targets,
    const tapeflow_tensor* const* output_gradients, size_t num_targets,
    const tapeflow_tensor* const* sources, size_t num_sources,
    tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    using List = absl::Span<const tapeflow::Tensor>;
    const c::Tensors y = c::TensorsFromC(args, targets, num_targets, "targets");
    const c::Tensors x = c::TensorsFromC(args, sources, num_sources, "sources");
    c::Tensors dy(output_gradients == nullptr ? 0 : num_targets);
    for (size_t i = 0; i < dy.size(); ++i) {
      if (output_gradients[i] != nullptr) dy[i] = output_gradients[i]->value;
    }
    return new tapeflow_list(
        args.NotNull(tape, "tape")->value.Gradient(List(y), List(x), List(dy)));
  });
}
