#include "src/c/context.h"

#include <limits>

#include "src/c/status.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/device/backend_device.h"
#include "src/device/device_list.h"
#include "src/distributed/remote/protocol.h"
#include "tapeflow/core/threads.h"
#include "tapeflow/ops/placement.h"

namespace tapeflow::internal::c {
namespace {

static_assert(TAPEFLOW_PLACEMENT_EXPLICIT ==
                  static_cast<int>(Placement::kExplicit) &&
              TAPEFLOW_PLACEMENT_WARN == static_cast<int>(Placement::kWarn) &&
              TAPEFLOW_PLACEMENT_SILENT ==
                  static_cast<int>(Placement::kSilent));

template <class Field>
tapeflow_code SetCountOption(const char* who, tapeflow_context_options* options,
                             Field ContextOptions::* field, int32_t count,
                             int32_t most, tapeflow_status* status) {
  return Guard(who, status, [&](Arguments args) {
    if (count < 1 || count > most)
      Fail(who, "needs a count from 1 to ", most, ", got ", count);
    args.NotNull(options, "options")->value.*field = count;
  });
}

bool NeedsOnlyHost(const ContextOptions& options) {
  return options.cpu_devices == 1 && options.target == "local" &&
         options.execution == Execution::kSynchronous &&
         options.placement == Placement::kSilent;
}

}  // namespace
}  // namespace tapeflow::internal::c

namespace c = tapeflow::internal::c;

tapeflow_context::tapeflow_context(const tapeflow::ContextOptions& given)
    : options(given), on_host(c::NeedsOnlyHost(given)) {
  if (!on_host) {
    devices = tapeflow::Context(options).devices();
    return;
  }
  devices.emplace_back();
  if (options.threads) tapeflow::SetNumThreads(*options.threads);
}

tapeflow::Tensor tapeflow_context::Place(const tapeflow::Tensor& tensor) const {
  return !on_host && tapeflow::internal::thread_state.tracer == nullptr
             ? tapeflow::CopyTo(tensor, devices[0])
             : tensor;
}

tapeflow_context_options* tapeflow_context_options_new(
    tapeflow_status* status) {
  return c::GuardResult(status, [] { return new tapeflow_context_options; });
}

void tapeflow_context_options_delete(tapeflow_context_options* options) {
  delete options;
}

tapeflow_code tapeflow_context_options_set_threads(
    tapeflow_context_options* options, int32_t count, tapeflow_status* status) {
  return c::SetCountOption(__func__, options,
                           &tapeflow::ContextOptions::threads, count,
                           tapeflow::kMaxNumThreads, status);
}

tapeflow_code tapeflow_context_options_set_cpu_devices(
    tapeflow_context_options* options, int32_t count, tapeflow_status* status) {
  return c::SetCountOption(__func__, options,
                           &tapeflow::ContextOptions::cpu_devices, count,
                           tapeflow::internal::kMaxCpuDevices, status);
}

tapeflow_code tapeflow_context_options_set_max_ops_in_flight(
    tapeflow_context_options* options, int32_t count, tapeflow_status* status) {
  return c::SetCountOption(__func__, options,
                           &tapeflow::ContextOptions::max_ops_in_flight, count,
                           std::numeric_limits<int32_t>::max(), status);
}

tapeflow_code tapeflow_context_options_set_async(
    tapeflow_context_options* options, int32_t async, tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    args.NotNull(options, "options")->value.execution =
        async != 0 ? tapeflow::Execution::kAsynchronous
                   : tapeflow::Execution::kSynchronous;
  });
}

tapeflow_code tapeflow_context_options_set_placement(
    tapeflow_context_options* options, tapeflow_placement placement,
    tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    if (placement < TAPEFLOW_PLACEMENT_EXPLICIT ||
        placement > TAPEFLOW_PLACEMENT_SILENT) {
      tapeflow::internal::Fail(
          args.who(), "needs a TAPEFLOW_PLACEMENT_ value, got ", placement);
    }
    args.NotNull(options, "options")->value.placement =
        static_cast<tapeflow::Placement>(placement);
  });
}

tapeflow_code tapeflow_context_options_set_target(
    tapeflow_context_options* options, const char* target,
    tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    args.NotNull(options, "options")->value.target =
        args.NotNull(target, "target");
  });
}

tapeflow_code tapeflow_context_options_set_credentials(
    tapeflow_context_options* options, const char* token,
    const char* trusted_certificates, tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    auto& client = args.NotNull(options, "options")->value.client;
    client.token = token != nullptr ? token : "";
    client.trusted_certificates =
        trusted_certificates != nullptr ? trusted_certificates : "";
  });
}

tapeflow_code tapeflow_context_options_set_timeout(
    tapeflow_context_options* options, double seconds,
    tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    tapeflow::internal::remote::CheckSeconds(args.who(), "the timeout", seconds,
                                             0.001);
    args.NotNull(options, "options")->value.client.timeout_seconds = seconds;
  });
}

tapeflow_context* tapeflow_context_new(const tapeflow_context_options* options,
                                       tapeflow_status* status) {
  return c::GuardResult(status, [&] {
    return new tapeflow_context(
        options != nullptr ? options->value : tapeflow::ContextOptions());
  });
}

void tapeflow_context_delete(tapeflow_context* context) { delete context; }

int32_t tapeflow_context_threads(const tapeflow_context* context,
                                 tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    args.NotNull(context, "context");
    return tapeflow::NumThreads();
  });
}

tapeflow_code tapeflow_context_synchronize(const tapeflow_context* context,
                                           tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    tapeflow::internal::SynchronizeAll(
        args.NotNull(context, "context")->devices);
  });
}

tapeflow_code tapeflow_context_clear_error(const tapeflow_context* context,
                                           tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    tapeflow::internal::ClearAllErrors(
        args.NotNull(context, "context")->devices);
  });
}
