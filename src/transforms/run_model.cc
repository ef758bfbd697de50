#include "tapeflow/transforms/run_model.h"

#include <exception>
#include <new>

#include "absl/status/status.h"
#include "src/core/variable_handle.h"
#include "tapeflow/transforms/trace.h"

namespace tapeflow {

absl::StatusOr<std::vector<Tensor>> RunModel(const Model& model,
                                             absl::Span<const Tensor> inputs,
                                             Mode mode) {
  if (!model) return absl::InvalidArgumentError("RunModel: the model is empty");
  try {
    const std::span<const Tensor> arguments(inputs.data(), inputs.size());
    if (mode == Mode::kTraced) return Trace(std::cref(model))(arguments);
    return MapTree(internal::Snapshot, model(arguments));
  } catch (const Error& error) {
    return absl::Status(static_cast<absl::StatusCode>(error.code()),
                        error.what());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("RunModel: out of memory");
  } catch (const std::exception& error) {
    return absl::UnknownError(error.what());
  } catch (...) {
    return absl::UnknownError(
        "RunModel: the model threw something that is not a std::exception");
  }
}

}  // namespace tapeflow
