#include <memory>
#include <optional>

#include "src/c/status.h"
#include "src/core/fail.h"
#include "tapeflow/core/threads.h"

namespace c = tapeflow::internal::c;

struct tapeflow_context_options {
  std::optional<int> threads;
};

// Every context stands for the default one of C++, which is never destroyed.
struct tapeflow_context {};

tapeflow_context_options* tapeflow_context_options_new(
    tapeflow_status* status) {
  return c::GuardResult(status, [] { return new tapeflow_context_options; });
}

void tapeflow_context_options_delete(tapeflow_context_options* options) {
  delete options;
}

tapeflow_code tapeflow_context_options_set_threads(
    tapeflow_context_options* options, int32_t count, tapeflow_status* status) {
  const c::Arguments args(__func__);
  return c::Guard(status, [&] {
    if (count < 1 || count > tapeflow::kMaxNumThreads) {
      tapeflow::internal::Fail(args.who(), "needs a count from 1 to ",
                               tapeflow::kMaxNumThreads, ", got ", count);
    }
    args.NotNull(options, "options")->threads = count;
  });
}

tapeflow_context* tapeflow_context_new(const tapeflow_context_options* options,
                                       tapeflow_status* status) {
  return c::GuardResult(status, [&] {
    auto context = std::make_unique<tapeflow_context>();
    if (options != nullptr && options->threads)
      tapeflow::SetNumThreads(*options->threads);
    return context.release();
  });
}

void tapeflow_context_delete(tapeflow_context* context) { delete context; }

int32_t tapeflow_context_threads(const tapeflow_context* context,
                                 tapeflow_status* status) {
  const c::Arguments args(__func__);
  return c::GuardResult(status, [&] {
    args.NotNull(context, "context");
    return tapeflow::NumThreads();
  });
}
