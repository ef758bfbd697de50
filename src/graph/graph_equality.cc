#include "src/graph/graph_equality.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>
#include <variant>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/host.h"
#include "src/core/level.h"
#include "src/core/read.h"
#include "src/graph/subgraph.h"
#include "src/ops/collective/placement.h"

namespace tapeflow::internal {
namespace {

// Numbers are compared by their bits, which tell 0 from -0 and find a NaN equal
// to itself.
bool AreSameAttribute(const Attribute& a, const Attribute& b) {
  const auto* x = std::get_if<double>(&a);
  const auto* y = std::get_if<double>(&b);
  if (x == nullptr || y == nullptr) return a == b;
  return std::bit_cast<uint64_t>(*x) == std::bit_cast<uint64_t>(*y);
}

// Compares two host tensors of one type. A broadcast may stand for more
// elements than memory holds, so an axis along which both repeat is cut to its
// first element.
bool HaveSameElements(const Tensor& a, const Tensor& b) {
  const Dims a_strides = cpu::StridesOf(a);
  const Dims b_strides = cpu::StridesOf(b);
  const char* const a_data = cpu::Host(a).data();
  const char* const b_data = cpu::Host(b).data();
  if (a.size() == 0 || (a_data == b_data && a_strides == b_strides))
    return true;
  if (cpu::Host(a).dense() && cpu::Host(b).dense())
    return std::memcmp(a_data, b_data, a.size() * SizeOf(a.dtype())) == 0;
  Dims dims(a.shape().begin(), a.shape().end());
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] > 1 && a_strides[i] == 0 && b_strides[i] == 0) dims[i] = 1;
  }
  const TensorType type = {a.dtype(), Shape(dims)};
  return ElementBytes(cpu::View(a, type, 0, a_strides.data())) ==
         ElementBytes(cpu::View(b, type, 0, b_strides.data()));
}

bool AreSameCapture(const Graph::Capture& a, const Graph::Capture& b) {
  if (a.value != b.value) return false;
  if (&a.tensor.handle() == &b.tensor.handle()) return true;
  const auto is_constant = [](const Tensor& tensor) {
    return tensor.handle().level() == 0 && !tensor.handle().assignable();
  };
  return is_constant(a.tensor) && is_constant(b.tensor) &&
         AreSameConstant(a.tensor, b.tensor);
}

// Compares everything but the attributes and origins of the nodes.
bool HaveSameStructure(const Graph& a, const Graph& b) {
  const auto same_node = [](const Graph::Node& x, const Graph::Node& y) {
    return x.op == y.op && x.inputs == y.inputs && x.outputs == y.outputs &&
           x.attributes.size() == y.attributes.size();
  };
  return a.inputs == b.inputs && a.outputs == b.outputs &&
         std::ranges::equal(a.nodes, b.nodes, same_node) &&
         std::ranges::equal(a.values, b.values, {}, &Graph::Value::type,
                            &Graph::Value::type) &&
         std::ranges::equal(a.captures, b.captures, AreSameCapture);
}

Likeness CompareAttributes(const OpDef& op, const Attribute& a,
                           const Attribute& b) {
  // A rule computes no values, and checks itself when it is used.
  if (AreSameAttribute(a, b) || op.control == Control::kRuleOnly)
    return Likeness::kSame;
  if (FunctionAs<Subgraph>(a) && FunctionAs<Subgraph>(b))
    return CompareTraces(SubgraphOf(a).graph(), SubgraphOf(b).graph());
  const auto* x = FunctionAs<DeviceAttribute>(a);
  const auto* y = FunctionAs<DeviceAttribute>(b);
  if (x != nullptr && y != nullptr)
    return x->device == y->device ? Likeness::kSame : Likeness::kDifferent;
  return FunctionAs<Function>(a) && FunctionAs<Function>(b)
             ? Likeness::kUnknown
             : Likeness::kDifferent;
}

}  // namespace

std::string ElementBytes(const Tensor& constant) {
  std::string bytes(constant.size() * SizeOf(constant.dtype()), '\0');
  ToMemory(OnHost(constant), bytes.data());
  return bytes;
}

bool AreSameConstant(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type()) return false;
  const OutsideTransforms outside;
  const auto same = [](const Tensor& x, const Tensor& y) {
    return x.type() == y.type() && HaveSameElements(x, y);
  };
  return std::ranges::equal(HostValues(a, "Trace"), HostValues(b, "Trace"),
                            same);
}

bool AreSameGraph(const Graph& a, const Graph& b) {
  const auto same_node = [](const Graph::Node& x, const Graph::Node& y) {
    return x.origin == y.origin &&
           std::ranges::equal(x.attributes, y.attributes, AreSameAttribute);
  };
  return std::ranges::equal(a.nodes, b.nodes, same_node) &&
         HaveSameStructure(a, b);
}

Likeness CompareTraces(const Graph& a, const Graph& b) {
  if (!HaveSameStructure(a, b)) return Likeness::kDifferent;
  Likeness likeness = Likeness::kSame;
  for (size_t n = 0; n < a.nodes.size(); ++n) {
    const Graph::Node& node = a.nodes[n];
    for (size_t i = 0; i < node.attributes.size(); ++i) {
      likeness =
          std::min(likeness, CompareAttributes(*node.op, node.attributes[i],
                                               b.nodes[n].attributes[i]));
    }
  }
  return likeness;
}

}  // namespace tapeflow::internal
