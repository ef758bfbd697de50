// The transforms on Symbols. Each calls the function once, on fresh nodes that
// stand for its argument, and has the library differentiate what that recorded.
// So they nest to any depth with no further scalar type.

#ifndef TAPEFLOW_SYMBOLIC_TRANSFORMS_H_
#define TAPEFLOW_SYMBOLIC_TRANSFORMS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/derivative_options.h"
#include "tapeflow/scalar/custom_gradient.h"
#include "tapeflow/scalar/differentiator.h"
#include "tapeflow/scalar/scalar_tree.h"
#include "tapeflow/symbolic/symbol.h"
#include "tapeflow/symbolic/symbol_math.h"

namespace tapeflow::internal {
namespace symbolic {

using Symbols = std::vector<Symbol>;
using SymbolSpan = std::span<const Symbol>;

// An entry of a Jacobian that is not always zero.
struct JacobianEntry {
  int32_t row;
  int32_t column;
  Symbol value;
};

// Fresh nodes with the values of `x`. They are the `x` of the functions below,
// which so keep apart an argument and a capture of the same value.
Symbols Watch(SymbolSpan x);
// Throws in the name of `who` if `y` is not computed from each of `x`.
void CheckAllUsed(const char* who, SymbolSpan x, SymbolSpan y);
// dyᵀJ and J dx, for the Jacobian J of y by x.
Symbols Pull(SymbolSpan x, SymbolSpan y, SymbolSpan dy);
Symbols Push(SymbolSpan x, SymbolSpan y, SymbolSpan dx);
// J itself, in any order. If it `is_symmetric`, so are the entries, exactly.
std::vector<JacobianEntry> JacobianEntries(SymbolSpan x, SymbolSpan y,
                                           JacobianMode mode,
                                           bool is_symmetric = false);

// The values `y`, with the derivatives by `x` that a pullback gives from dy and
// those same values.
using Pullback = std::function<Symbols(const Symbols& dy, const Symbols& y)>;
Symbols WithPullback(SymbolSpan x, SymbolSpan y, Pullback pullback);

// The body of a Vmap, which is recorded once for all examples. Its values have
// a lane for each.
class Batch {
 public:
  // It is not within another batch, or for only a few examples.
  static bool IsPossible(size_t count);

  explicit Batch(size_t count);
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch();

  // `x` has the scalars of each example in turn. Gives them in lanes.
  Symbols Stack(SymbolSpan x) const;
  // The opposite.
  Symbols Unstack(SymbolSpan y) const;

  // To find a body that has effects, some traces run it more than once. Each
  // further result must be `y` again, or else the trace is abandoned.
  static int num_runs();
  static void CheckSame(SymbolSpan y, SymbolSpan again);

 private:
  size_t count_;
};

// While one lives, no batch is possible.
class Unbatched {
 public:
  Unbatched();
  Unbatched(const Unbatched&) = delete;
  Unbatched& operator=(const Unbatched&) = delete;
  ~Unbatched();
};

// One call of a function on watched Symbols.
template <class Tree, class F>
struct Call {
  Call(F& f, const Tree& at)
      : x(Watch(scalar::FlattenScalars<Symbol>(at))),
        arguments(scalar::UnflattenScalars(at, x.data())),
        result(scalar::CallActive<Symbol>(f, arguments)),
        y(scalar::FlattenScalars<Symbol>(result)) {}

  Symbols x;
  // A pullback may refer to these until the derivative is taken.
  const scalar::WithScalars<Symbol, Tree> arguments;
  decltype(scalar::CallActive<Symbol>(std::declval<F&>(), arguments)) result;
  Symbols y;
};

// The scalars of `tree`, which must have the structure of `like`.
template <class Like, class Tree>
Symbols FlattenLike(const char* who, const Like& like, const Tree& tree) {
  Symbols flat;
  scalar::VisitScalars(
      who, [&](const Symbol& /*like*/, const Symbol& x) { flat.push_back(x); },
      like, tree);
  return flat;
}

}  // namespace symbolic

// It has the members of Differentiator<double>, which hands Symbols on to it.
template <>
struct scalar::SymbolicTransforms<Symbol> {
  template <class F, class Tree>
  static auto ValueAndGrad(F& f, const Tree& x, const GradOptions& options) {
    const symbolic::Call<Tree, F> call(f, x);
    const std::array target = {TargetIn<Symbol>(call.result)};
    if (options.strict) symbolic::CheckAllUsed("Grad", call.x, target);
    const std::array seed = {Symbol(1)};
    return std::pair(
        call.result,
        UnflattenScalars(x, symbolic::Pull(call.x, target, seed).data()));
  }

  template <class F, class Tree>
  static auto Vjp(F& f, const Tree& x, const GradOptions& options) {
    const auto call = std::make_shared<const symbolic::Call<Tree, F>>(f, x);
    if (options.strict) symbolic::CheckAllUsed("Vjp", call->x, call->y);
    auto pullback = [call](const decltype(call->result)& dy) {
      const symbolic::Symbols dx = symbolic::Pull(
          call->x, call->y, symbolic::FlattenLike("Vjp", call->result, dy));
      return UnflattenScalars(call->arguments, dx.data());
    };
    return std::pair(call->result, std::move(pullback));
  }

  template <class F, class Tree, class Direction>
  static auto Jvp(F& f, const Tree& x, const Direction& direction) {
    const symbolic::Call<Tree, F> call(f, x);
    const symbolic::Symbols dy =
        symbolic::Push(call.x, call.y,
                       symbolic::FlattenLike("Jvp", call.arguments, direction));
    return std::pair(call.result, UnflattenScalars(call.result, dy.data()));
  }

  template <class F, class Tree>
  static auto Jacobian(F& f, const Tree& x, JacobianMode mode) {
    const symbolic::Call<Tree, F> call(f, x);
    const size_t columns = call.x.size();
    const auto entries = symbolic::JacobianEntries(call.x, call.y, mode);
    symbolic::Symbols dense(call.y.size() * columns);
    for (const auto& [row, column, value] : entries)
      dense[row * columns + column] = value;
    const Symbol* next = dense.data();
    return MapScalars(call.result, [&](const Symbol& /*y*/) {
      return UnflattenScalars(x, std::exchange(next, next + columns));
    });
  }

  // The number of rows, and the entries. In a batch every output would seem to
  // depend on every example.
  template <class F, class Tree>
  static auto SparseJacobian(F& f, const Tree& x, bool is_symmetric) {
    const symbolic::Unbatched unbatched;
    const symbolic::Call<Tree, F> call(f, x);
    return std::pair(std::ssize(call.y),
                     symbolic::JacobianEntries(
                         call.x, call.y, JacobianMode::kAuto, is_symmetric));
  }

  template <class F, size_t kCount>
  static Symbol CustomSlopes(const F& f, const std::array<Symbol, kCount>& at) {
    return [&]<size_t... I>(std::index_sequence<I...>) -> Symbol {
      if constexpr (!std::is_invocable_v<const F&, decltype(at[I])...>) {
        return f(at[I].value()...).first;
      } else {
        const symbolic::Symbols x = symbolic::Watch(at);
        const auto result = f(x[I]...);
        const std::array y = {Symbol(result.first)};
        const auto pullback = [slopes = result.second](
                                  const symbolic::Symbols& dy,
                                  const symbolic::Symbols& /*y*/) {
          if constexpr (RangeNode<decltype(slopes)>) {
            return symbolic::Symbols{ChainTimes(slopes[I], dy[0])...};
          } else {
            return symbolic::Symbols{ChainTimes(slopes, dy[0])};
          }
        };
        return symbolic::WithPullback(x, y, pullback)[0];
      }
    }(std::make_index_sequence<kCount>());
  }

  // `f` is a template, and `arguments` a tuple.
  template <class F, class Arguments>
  static auto CustomGradient(const std::shared_ptr<F>& f,
                             const Arguments& arguments) {
    const symbolic::Symbols x =
        symbolic::Watch(FlattenScalars<Symbol>(arguments));
    const auto call = std::make_shared<CustomCall<Symbol, F, Arguments>>(
        f, UnflattenScalars(arguments, x.data()));
    const auto result = call->result();
    const symbolic::Symbols y = symbolic::WithPullback(
        x, FlattenScalars<Symbol>(result),
        [call, result](const symbolic::Symbols& dy,
                       const symbolic::Symbols& values) {
          return call->Pull(dy, UnflattenScalars(result, values.data()));
        });
    return UnflattenScalars(result, y.data());
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SYMBOLIC_TRANSFORMS_H_
