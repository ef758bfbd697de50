#include "tapeflow/ops/print.h"

#include <algorithm>
#include <ostream>
#include <sstream>
#include <string>
#include <vector>

#include "src/core/fail.h"
#include "src/core/float_mode.h"
#include "src/core/level.h"
#include "src/core/narrow_float.h"
#include "src/core/read.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace {

// Past this many elements, an axis shows only kEdge at each end.
constexpr int64_t kMaxPrinted = 1000;
constexpr int64_t kEdge = 3;
constexpr std::string_view kPrefix = "Tensor(";

class Printer {
 public:
  // Formats numbers as `format` would in the "C" locale, since a decimal comma
  // could not be told from those between the numbers.
  Printer(const Tensor& tensor, const std::ostream& format)
      : shape_(tensor.shape()), abridged_(tensor.size() > kMaxPrinted) {
    const internal::DefaultFloatMode mode;
    Tensor shown = tensor;
    for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
      if (!Elides(axis)) continue;
      shown = Concat({Slice(shown, axis, 0, kEdge),
                      Slice(shown, axis, -kEdge, shape_[axis])},
                     axis);
    }
    internal::VisitAnyDType(shown.dtype(), [&]<class T>(T) {
      for (const T value : shown.ToVector<T>()) {
        std::ostringstream cell = internal::ClassicStream();
        cell.flags(format.flags());
        cell.precision(format.precision());
        if constexpr (std::is_same_v<T, bool>) {
          cell << std::boolalpha << value;
        } else if constexpr (internal::ComplexNumber<T>) {
          cell << value.real() << std::showpos << value.imag() << 'i';
        } else if constexpr (internal::NarrowElement<T>) {
          cell << internal::Widened(value);
        } else {
          cell << +value;
        }
        cells_.push_back(cell.str());
        if (shape_.size() > 1) width_ = std::max(width_, cells_.back().size());
      }
    });
  }

  void Print(std::ostream& out, int64_t axis = 0) {
    const auto rank = static_cast<int64_t>(shape_.size());
    if (axis == rank) {
      const std::string& cell = cells_[next_++];
      out << std::string(width_ - std::min(width_, cell.size()), ' ') << cell;
      return;
    }
    std::string separator = ",";
    separator.append(rank - axis - 1, '\n');
    separator.append(axis + 1 == rank ? 1 : kPrefix.size() + axis + 1, ' ');
    const int64_t count = Elides(axis) ? 2 * kEdge : shape_[axis];
    out << '[';
    for (int64_t i = 0; i < count; ++i) {
      if (i > 0) out << separator;
      if (i == kEdge && Elides(axis)) out << "..." << separator;
      Print(out, axis + 1);
    }
    out << ']';
  }

 private:
  bool Elides(int64_t axis) const {
    return abridged_ && shape_[axis] > 2 * kEdge;
  }

  Shape shape_;
  bool abridged_;
  std::vector<std::string> cells_;
  size_t width_ = 0;
  size_t next_ = 0;
};

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  out << kPrefix;
  if (!tensor.defined()) return out << "undefined)";
  if (!internal::HasValues(tensor)) {
    const bool batched = internal::StripTransparent(tensor).handle().kind() ==
                         internal::HandleKind::kBatched;
    out << (batched ? "batched" : "traced");
  } else if (std::ranges::count(tensor.shape(), 0) > 0) {
    out << "[]";
  } else {
    Printer(internal::HostValue(tensor, "operator<<"), out).Print(out);
  }
  return out << ", shape=" << tensor.shape() << ", dtype=" << tensor.dtype()
             << ')';
}

}  // namespace tapeflow
