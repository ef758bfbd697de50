// Models from ONNX files. docs/onnx.md has the operators and the limits.

#ifndef TAPEFLOW_ONNX_H_
#define TAPEFLOW_ONNX_H_

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/tapeflow.h"  // IWYU pragma: export

namespace tapeflow {

// An input or an output, as the file declares it. A dynamic axis has the size
// kUnknownDim.
struct OnnxSpec : TensorSpec {
  std::string name;
  // For each axis, the name of its dynamic size, such as "batch", or nothing.
  std::vector<std::string> axis_names;
};

// Prints "image: float32[batch, 3, 224, 224]".
std::ostream& operator<<(std::ostream& out, const OnnxSpec& spec);

// For example LoadOnnx(path, {.max_iterations = 100}).
struct OnnxOptions {
  // Whether to train a floating tensor of the file, given its name and what
  // would be chosen otherwise. It is not asked about settings, such as the
  // scales of a Resize.
  std::function<bool(const std::string& name, bool by_default)> trains = {};
  // It is an error if a Loop takes more steps. Reverse mode inside Trace or
  // Vmap needs this for a Loop that the file does not bound.
  std::optional<int64_t> max_iterations = {};
  // What random operators draw from, in place of any seeds in the file. Their
  // results match no other runtime's, so without this they are refused.
  std::optional<Generator> generator = {};
};

namespace internal {

// The part of a model that never changes.
class OnnxProgram {
 public:
  using Named = std::map<std::string, Tensor>;

  virtual ~OnnxProgram() = default;

  virtual const std::vector<OnnxSpec>& inputs() const = 0;
  virtual const std::vector<OnnxSpec>& outputs() const = 0;
  virtual std::vector<Tensor> Run(const Named& weights, const Named& frozen,
                                  absl::Span<const Tensor> inputs) const = 0;
  virtual Named RunByName(const Named& weights, const Named& frozen,
                          const Named& inputs) const = 0;
};

}  // namespace internal

// A function of tensors that is also a tree of its weights. It runs ordinary
// ops, so every transform applies. Copies share the graph and the variables.
struct OnnxModel {
  // Variables, under their names in the file.
  std::map<std::string, Tensor> weights;
  // Those that are not trained, such as running statistics and masks. Their
  // gradients are zero. An entry may be moved from either map to the other.
  nn::Frozen<std::map<std::string, Tensor>> frozen;
  // Not for use outside the library.
  std::shared_ptr<const internal::OnnxProgram> program;
  TAPEFLOW_FIELDS(weights, frozen, program);

  const std::vector<OnnxSpec>& inputs() const { return loaded().inputs(); }
  const std::vector<OnnxSpec>& outputs() const { return loaded().outputs(); }

  // The outputs in order, from the inputs in order: model({x, y}), or
  // model(x, y). Dtypes, ranks and fixed sizes must be as declared.
  std::vector<Tensor> operator()(absl::Span<const Tensor> inputs) const {
    return loaded().Run(weights, frozen.value, inputs);
  }
  std::vector<Tensor> operator()(std::initializer_list<Tensor> inputs) const {
    return (*this)(absl::MakeConstSpan(inputs.begin(), inputs.size()));
  }
  template <std::same_as<Tensor>... Tensors>
  std::vector<Tensor> operator()(const Tensors&... inputs) const {
    return (*this)(std::initializer_list<Tensor>{inputs...});
  }

  // The same by name: model({{"image", x}}).at("logits").
  std::map<std::string, Tensor> operator()(
      const std::map<std::string, Tensor>& inputs) const {
    return loaded().RunByName(weights, frozen.value, inputs);
  }

 private:
  const internal::OnnxProgram& loaded() const {
    if (program != nullptr) return *program;
    throw Error(ErrorCode::kFailedPrecondition,
                "OnnxModel: it is empty; get one from LoadOnnx");
  }
};

// Reads a model, and any external data in its folder. If it needs what tapeflow
// lacks, one Error with ErrorCode::kUnimplemented lists all of that.
OnnxModel LoadOnnx(const std::string& path_or_url,
                   const OnnxOptions& options = {});

}  // namespace tapeflow

#endif  // TAPEFLOW_ONNX_H_
