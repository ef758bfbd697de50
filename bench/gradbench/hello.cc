// The square of a number.

#include "bench/gradbench/eval.h"
#include "tapeflow/scalar.h"

namespace tapeflow::gradbench::hello {
namespace {

constexpr auto kSquare = [](const auto& x) { return x * x; };

Job Square(const Input& input) {
  return MakeJob([x = input.AsDouble()] { return kSquare(x); });
}

Job Double(const Input& input) {
  return MakeJob([x = input.AsDouble()] { return Grad(kSquare)(x); });
}

const Eval kEval("hello", {{"square", Square}, {"double", Double}});

}  // namespace
}  // namespace tapeflow::gradbench::hello
