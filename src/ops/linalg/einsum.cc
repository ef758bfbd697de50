#include "tapeflow/ops/einsum.h"

#include <algorithm>
#include <array>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/linalg/product_dtype.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/diagonal.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

// One character for each axis. The axes of an ellipsis count down to 1, so they
// line up from the right and are never letters.
using Labels = std::string;
using LabelSizes = std::array<int64_t, 128>;

constexpr std::string_view kEllipsis = "...";

struct Term {
  Tensor value;
  Labels labels;
};

bool IsLetter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

bool Has(const Labels& labels, char label) {
  return labels.find(label) != Labels::npos;
}

Labels Common(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return !Has(others, label); });
  return labels;
}

Labels Without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return Has(others, label); });
  return labels;
}

Labels EllipsisLabels(int64_t rank) {
  Labels labels;
  for (; rank > 0; --rank) labels += static_cast<char>(rank);
  return labels;
}

void CheckFactors(const char* op, const Tensor& a, const Tensor& b) {
  CheckSameDType(op, a, b);
  CheckNumeric(op, a);
}

// Checks that both are batches of vectors.
void CheckVectors(const char* op, const Tensor& a, const Tensor& b) {
  CheckFactors(op, a, b);
  if (a.rank() == 0 || b.rank() == 0) {
    Fail(op, "needs operands of rank 1 or more, got shapes ", a.shape(),
         " and ", b.shape());
  }
  BroadcastShapes(op, Shape({a.shape().data(), a.shape().size() - 1}, op),
                  Shape({b.shape().data(), b.shape().size() - 1}, op));
}

// An equation, checked against its operands.
class Equation {
 public:
  Equation(std::string_view text, absl::Span<const Tensor> operands)
      : text_(text) {
    std::string compact(text);
    std::erase(compact, ' ');
    const size_t arrow = compact.find("->");
    const std::string left = compact.substr(0, arrow) + ',';
    const auto count = std::count(left.begin(), left.end(), ',');
    if (count != std::ssize(operands))
      Refuse("names ", count, " operands, but got ", operands.size());
    sizes_.fill(1);
    size_t start = 0;
    for (const Tensor& operand : operands) {
      if (!CanMultiply(operands[0].dtype(), operand.dtype()))
        CheckSameDType("Einsum", operands[0], operand);
      CheckNumeric("Einsum", operand);
      const size_t comma = left.find(',', start);
      AddInput(left.substr(start, comma - start), operand.shape());
      start = comma + 1;
    }
    output_ = arrow == std::string::npos
                  ? ImplicitOutput()
                  : ExplicitOutput(compact.substr(arrow + 2));
  }

  const Labels& input(size_t i) const { return inputs_[i]; }
  const Labels& output() const { return output_; }
  const LabelSizes& sizes() const { return sizes_; }

 private:
  template <class... Parts>
  [[noreturn]] void Refuse(const Parts&... parts) const {
    Fail("Einsum", "equation '", text_, "' ", parts...);
  }

  // Removes the ellipsis, if any, and tells where it was.
  size_t TakeEllipsis(std::string& subscripts) const {
    const size_t at = subscripts.find(kEllipsis);
    if (at != std::string::npos) subscripts.erase(at, kEllipsis.size());
    if (!std::all_of(subscripts.begin(), subscripts.end(), IsLetter)) {
      Refuse(
          "is malformed; each operand and the output take letters and at "
          "most one '...', as in '...ij,jk->...ik'");
    }
    return at;
  }

  void AddInput(Labels labels, const Shape& shape) {
    const size_t ellipsis = TakeEllipsis(labels);
    const int64_t unnamed = std::ssize(shape) - std::ssize(labels);
    if (unnamed < 0 || (unnamed > 0 && ellipsis == Labels::npos)) {
      Refuse("names ", labels.size(), " axes of operand ", inputs_.size(),
             ", which has shape ", shape);
    }
    if (unnamed > 0) labels.insert(ellipsis, EllipsisLabels(unnamed));
    ellipsis_rank_ = std::max(ellipsis_rank_, unnamed);
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      const char label = labels[axis];
      const int64_t size = shape[axis];
      if (size != shape[labels.find(label)]) {
        Refuse("repeats '", label, "' in operand ", inputs_.size(),
               ", so those sizes of ", shape, " must be equal");
      }
      if (size == 1) continue;
      int64_t& known = sizes_[static_cast<size_t>(label)];
      if (known != 1 && known != size) {
        Refuse("gives '", IsLetter(label) ? Text(label) : Text(kEllipsis),
               "' the sizes ", known, " and ", size,
               ", which must be equal or 1");
      }
      known = size;
    }
    all_labels_ += labels;
    inputs_.push_back(std::move(labels));
  }

  Labels ImplicitOutput() const {
    Labels once = all_labels_;
    std::erase_if(once, [&](char label) {
      return !IsLetter(label) ||
             all_labels_.find(label) != all_labels_.rfind(label);
    });
    std::sort(once.begin(), once.end());
    return EllipsisLabels(ellipsis_rank_) + once;
  }

  Labels ExplicitOutput(Labels labels) const {
    const size_t ellipsis = TakeEllipsis(labels);
    for (const char label : labels) {
      if (!Has(all_labels_, label))
        Refuse("has '", label, "' in its output, but in no operand");
      if (labels.find(label) != labels.rfind(label))
        Refuse("has '", label, "' twice in its output");
    }
    if (ellipsis != Labels::npos) {
      labels.insert(ellipsis, EllipsisLabels(ellipsis_rank_));
    } else if (ellipsis_rank_ > 0) {
      Refuse("needs '...' in its output, as its operands have unnamed axes");
    }
    return labels;
  }

  std::string_view text_;
  std::vector<Labels> inputs_;
  Labels all_labels_;
  Labels output_;
  int64_t ellipsis_rank_ = 0;
  LabelSizes sizes_ = {};
};

// The terms that are still to be multiplied. No term repeats a label, and a
// label has the same size in all of them.
class Contraction {
 public:
  Contraction(const Equation& equation, absl::Span<const Tensor> operands)
      : sizes_(equation.sizes()),
        output_(equation.output()),
        dtype_(operands[0].dtype()) {
    for (size_t i = 0; i < operands.size(); ++i) {
      dtype_ = ProductDType(dtype_, operands[i].dtype());
      terms_.push_back(
          TakeDiagonals(DropBroadcastAxes(operands[i], equation.input(i))));
    }
    if (TakesSeveralSteps()) {
      for (Term& term : terms_) term.value = Widen(term.value);
    }
    for (size_t i = 0; i < terms_.size(); ++i) SumPrivateAxes(i);
  }

  Tensor Run() {
    while (terms_.size() > 1) {
      const auto [i, j] = CheapestPair();
      terms_[i] = Multiply(terms_[i], terms_[j], NeededBeyond(i, j));
      terms_.erase(terms_.begin() + j);
    }
    return UncheckedCast(Arranged(terms_[0], output_), dtype_);
  }

 private:
  Dims SizesOf(const Labels& labels) const {
    Dims dims;
    for (const char label : labels)
      dims.push_back(sizes_[static_cast<size_t>(label)]);
    return dims;
  }

  // A cost is counted in double, since one that is never paid may overflow.
  template <class T = int64_t>
  T Count(const Labels& labels) const {
    T count = 1;
    for (const int64_t size : SizesOf(labels)) count *= static_cast<T>(size);
    return count;
  }

  static Dims AxesOf(const Term& term, const Labels& labels) {
    Dims axes;
    for (const char label : labels) axes.push_back(term.labels.find(label));
    return axes;
  }

  static Tensor Arranged(const Term& term, const Labels& order) {
    return Transpose(term.value, AxesOf(term, order));
  }

  Term DropBroadcastAxes(const Tensor& x, const Labels& labels) const {
    const Dims sizes = SizesOf(labels);
    Labels kept;
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      if (x.shape()[axis] == sizes[axis]) kept += labels[axis];
    }
    return {Reshape(x, SizesOf(kept)), kept};
  }

  static Term TakeDiagonals(Term term) {
    for (size_t first = 0; first < term.labels.size(); ++first) {
      const char label = term.labels[first];
      const size_t last = term.labels.rfind(label);
      if (last == first) continue;
      term.value =
          Diagonal(MoveAxis(MoveAxis(term.value, last, -1), first, -1));
      term.labels.erase(last, 1).erase(first, 1).push_back(label);
      return TakeDiagonals(std::move(term));
    }
    return term;
  }

  // The labels of the output and of all terms but these two.
  Labels NeededBeyond(size_t i, size_t j) const {
    Labels needed = output_;
    for (size_t other = 0; other < terms_.size(); ++other) {
      if (other != i && other != j) needed += terms_[other].labels;
    }
    return needed;
  }

  Labels PrivateLabels(size_t i) const {
    return Without(terms_[i].labels, NeededBeyond(i, i));
  }

  // One product reads narrow operands as they are, and rounds once.
  bool TakesSeveralSteps() const {
    return terms_.size() != 2 || !PrivateLabels(0).empty() ||
           !PrivateLabels(1).empty();
  }

  void SumPrivateAxes(size_t i) {
    Term& term = terms_[i];
    const Labels summed = PrivateLabels(i);
    if (summed.empty()) return;
    term = {UncheckedCast(Sum(term.value, AxesOf(term, summed)),
                          term.value.dtype()),
            Without(term.labels, summed)};
  }

  // By the number of multiplications, plus the size of the result.
  std::pair<size_t, size_t> CheapestPair() const {
    std::pair<size_t, size_t> cheapest = {0, 1};
    double least = std::numeric_limits<double>::infinity();
    for (size_t j = 1; j < terms_.size(); ++j) {
      for (size_t i = 0; i < j; ++i) {
        const Labels all =
            terms_[i].labels + Without(terms_[j].labels, terms_[i].labels);
        const double cost =
            Count<double>(all) + Count<double>(Common(all, NeededBeyond(i, j)));
        if (cost >= least) continue;
        least = cost;
        cheapest = {i, j};
      }
    }
    return cheapest;
  }

  // [batch, rows, inner] times [batch, inner, columns].
  Term Multiply(const Term& a, const Term& b, const Labels& needed) const {
    const Labels shared = Common(a.labels, b.labels);
    const Labels batch = Common(shared, needed);
    const Labels inner = Without(shared, needed);
    const Labels rows = Without(a.labels, shared);
    const Labels columns = Without(b.labels, shared);
    const Labels labels = batch + rows + columns;
    const Shape shape(SizesOf(labels), "Einsum");
    const auto matrices = [&](const Term& term, const Labels& down,
                              const Labels& across) {
      Dims dims = SizesOf(batch);
      dims.insert(dims.end(), {Count(down), Count(across)});
      return Reshape(Arranged(term, batch + down + across), dims);
    };
    const Tensor left = matrices(a, rows, inner);
    const Tensor right = matrices(b, inner, columns);
    return {Reshape(inner.empty() ? Widen(left) * Widen(right)
                                  : MatMul(left, right),
                    shape),
            labels};
  }

  LabelSizes sizes_;
  Labels output_;
  DType dtype_;
  std::vector<Term> terms_;
};

}  // namespace

void AddEinsumOps(OpRegistry& ops) {
  ops.AddFunction("Dot", Dot);
  ops.AddFunction("Outer", Outer);
  ops.AddFunction("Cross", Cross, {{"axis", -1}});
  ops.AddFunction("Einsum", Einsum, {"equation"});
}

}  // namespace internal

Tensor Dot(const Tensor& a, const Tensor& b) {
  return internal::Composite(a, b, [&](const Tensor& a, const Tensor& b) {
    internal::CheckVectors("Dot", a, b);
    if (a.shape()[-1] != b.shape()[-1]) {
      internal::Fail("Dot", "the last sizes of ", a.shape(), " and ", b.shape(),
                     " must be equal");
    }
    if (b.rank() == 1) return MatMul(a, b);
    if (a.rank() == 1) return MatMul(b, a);
    return internal::UncheckedCast(
        Sum(internal::Widen(a) * internal::Widen(b), {-1}), a.dtype());
  });
}

Tensor Outer(const Tensor& a, const Tensor& b) {
  internal::CheckVectors("Outer", a, b);
  return ExpandDims(a, -1) * ExpandDims(b, -2);
}

Tensor Cross(const Tensor& a, const Tensor& b, int64_t axis) {
  if (const internal::Widening wide("Cross", a); wide)
    return wide.Round(Cross(wide(a), wide(b), axis));
  return internal::Composite(a, b, [&](const Tensor& a, const Tensor& b) {
    const auto to_last = [&](const Tensor& x) {
      const int64_t own = internal::NormalizeAxis("Cross", axis, x.shape());
      if (!internal::MayEqual(x.shape()[own], 3)) {
        internal::Fail("Cross", "needs size 3 on axis ", axis, ", got shapes ",
                       a.shape(), " and ", b.shape());
      }
      return MoveAxis(x, own, -1);
    };
    const Tensor left = to_last(a);
    const Tensor right = to_last(b);
    internal::CheckVectors("Cross", left, right);
    const std::vector<Tensor> u = Split(left, {1, 1, 1}, -1);
    const std::vector<Tensor> v = Split(right, {1, 1, 1}, -1);
    return MoveAxis(
        Concat({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2],
                u[0] * v[1] - u[1] * v[0]},
               -1),
        -1, axis);
  });
}

Tensor Einsum(std::string_view equation, absl::Span<const Tensor> operands) {
  const internal::InputList inputs = internal::Borrow(operands);
  return internal::Composite(inputs, [&](internal::Inputs own) {
    std::vector<Tensor> tensors;
    for (const Tensor* operand : own) tensors.push_back(*operand);
    return internal::Contraction({equation, tensors}, tensors).Run();
  });
}

}  // namespace tapeflow
