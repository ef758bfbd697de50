// What the tests use in place of std::function where they have many lambdas.
// Unoptimised, std::function compiles about 18 functions for each, and this 3.

#ifndef TAPEFLOW_TESTS_SUPPORT_CALLABLE_H_
#define TAPEFLOW_TESTS_SUPPORT_CALLABLE_H_

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

namespace tapeflow::testing {

template <class Signature>
class Callable;

// Copies share one target, which is why that must be callable as const.
template <class Result, class... Args>
class Callable<Result(Args...)> {
 public:
  Callable() = default;

  // NOLINTBEGIN(google-explicit-constructor)
  Callable(std::nullptr_t) {}

  template <class F>
    requires(!std::is_same_v<F, Callable> &&
             requires(const F& f) { f(std::declval<Args>()...); })
  Callable(F f)
      : target_(Own(static_cast<void*>(new F(std::move(f))), Delete<F>)),
        call_(Call<F>) {}
  // NOLINTEND(google-explicit-constructor)

  // NOLINTNEXTLINE(performance-unnecessary-value-param)
  Result operator()(Args... args) const {
    return call_(target_.get(), std::forward<Args>(args)...);
  }

  bool operator==(std::nullptr_t) const { return call_ == nullptr; }

 private:
  // The types are erased first, so that one kind of shared_ptr serves all.
  static std::shared_ptr<void> Own(void* target, void (*deleter)(void*)) {
    return {target, deleter};
  }

  template <class F>
  static void Delete(void* target) {
    delete static_cast<F*>(target);
  }

  template <class F>
  static Result Call(const void* target, Args&&... args) {
    const F& f = *static_cast<const F*>(target);
    if constexpr (std::is_void_v<Result>) {
      f(std::forward<Args>(args)...);
    } else {
      return f(std::forward<Args>(args)...);
    }
  }

  std::shared_ptr<void> target_;
  Result (*call_)(const void*, Args&&...) = nullptr;
};

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_SUPPORT_CALLABLE_H_
