// Stands in for the rest of this folder where there is no protozero.

#include "tapeflow/onnx.h"

namespace tapeflow {

OnnxModel LoadOnnx(const std::string& /*path_or_url*/,
                   const OnnxOptions& /*options*/) {
  throw Error(ErrorCode::kUnimplemented,
              "LoadOnnx: this tapeflow was built without protozero, which ONNX "
              "needs. Install it, and configure with -Donnx=enabled");
}

}  // namespace tapeflow
