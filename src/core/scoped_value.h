#ifndef TAPEFLOW_SRC_CORE_SCOPED_VALUE_H_
#define TAPEFLOW_SRC_CORE_SCOPED_VALUE_H_

#include <type_traits>
#include <utility>

namespace tapeflow::internal {

// Gives a variable a new value, and restores the old one when the scope ends.
template <class T>
class ScopedValue {
 public:
  ScopedValue(T& variable, std::type_identity_t<T> value)
      : variable_(variable), enclosing_(std::exchange(variable, value)) {}
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = enclosing_; }

  const T& enclosing() const { return enclosing_; }

 private:
  T& variable_;
  T enclosing_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_SCOPED_VALUE_H_
