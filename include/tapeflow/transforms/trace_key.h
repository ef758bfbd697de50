// What a trace fixes of a function's arguments and of its result.

#ifndef TAPEFLOW_TRANSFORMS_TRACE_KEY_H_
#define TAPEFLOW_TRANSFORMS_TRACE_KEY_H_

#include <concepts>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "tapeflow/base/mistakes.h"
#include "tapeflow/base/tree.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

// The key of the trace cache: all that a graph assumed of its arguments.
class TraceKey {
 public:
  // `signature` is an address that stands for the arguments' C++ types.
  explicit TraceKey(const void* signature) : signature_(signature) {}

  void AddTensor(const Tensor& tensor);

  template <class T>
  void AddValue(const T& value) {
    if constexpr (std::is_convertible_v<const T&, std::string_view> &&
                  !std::is_null_pointer_v<T>) {
      AddText(value);
    } else if constexpr (std::is_scalar_v<T> && sizeof(T) <= sizeof(int64_t)) {
      // By its bits, which tell 0 from -0 and find a NaN equal to itself.
      std::memcpy(&values_.emplace_back(), &value, sizeof(T));
    } else if constexpr (std::is_empty_v<T>) {
      // An empty type has only one value, so there is nothing to record.
    } else if constexpr (!std::equality_comparable<T> ||
                         !std::is_copy_constructible_v<T>) {
      Explain<Mistake::kNotComparable, T>();
    } else {
      // Eigen's == takes it for granted that the shapes agree.
      if constexpr (requires { value.rows() * value.cols(); }) {
        AddValue(value.rows());
        AddValue(value.cols());
      }
      others_.push_back({std::make_shared<const T>(value),
                         [](const void* a, const void* b) -> bool {
                           return *static_cast<const T*>(a) ==
                                  *static_cast<const T*>(b);
                         }});
    }
  }

  bool operator==(const TraceKey&) const = default;
  bool HasTypesOf(const TraceKey& other) const {
    return types_ == other.types_;
  }

 private:
  struct Other {
    std::shared_ptr<const void> value;
    bool (*equal)(const void*, const void*);

    bool operator==(const Other& other) const {
      return equal(value.get(), other.value.get());
    }
  };

  void AddText(std::string_view text);
  void AddText(const char* text);

  // The members are compared in this order, so `others_` are compared only once
  // their types are known to match. A key of up to about 64 named tensors fits
  // without the heap.
  const void* signature_;
  absl::InlinedVector<int64_t, 320> types_;
  absl::InlinedVector<int64_t, 256> values_;
  std::vector<Other> others_;
};

template <class... Args>
inline constinit char signature_tag = 0;

// Writes the bytes of a result's sizes, numbers and strings. It is the visitor
// of the result's tree.
struct ValueWriter {
  template <class Result>
  static std::string Of(const Result& result) {
    ValueWriter writer;
    TreeWalker<Tensor, ValueWriter>(writer).Walk(nullptr, result);
    return std::move(writer.bytes);
  }

  void OnLeaf(const TreePath* /*path*/, const Tensor& leaf) {
    OnOther(leaf.defined());
  }
  template <class T>
  void OnOther([[maybe_unused]] const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      OnOther(value.size());
      bytes += value;
    } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      // A long double has padding bytes, so floating numbers go in as doubles.
      using Plain = std::conditional_t<std::is_floating_point_v<T>, double, T>;
      const auto plain = static_cast<Plain>(value);
      bytes.append(reinterpret_cast<const char*>(&plain), sizeof(plain));
    }
  }

  static constexpr const char* who = "Trace";
  std::string bytes;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_TRACE_KEY_H_
