// The derivatives of the solution of a square sparse system m x = b, whatever
// solves it. The solver sees only doubles.
//
// The tangent solves m dx = db - dm x. The adjoint of b solves mᵀ b̄ = x̄, and
// that of m is -b̄ xᵀ at its entries. Both are solves of the same kind on the
// layer beneath, so every order follows.

#ifndef TAPEFLOW_EIGEN_SPARSE_STEP_H_
#define TAPEFLOW_EIGEN_SPARSE_STEP_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/linear_step.h"
#include "tapeflow/scalar/tags.h"

namespace tapeflow::internal::scalar {

// Multiplies doubles by m⁻¹, or by its transpose. It owns what it needs, since
// a sweep may call it after the solver has ended.
using SparseInverse =
    std::function<std::vector<double>(std::vector<double>, bool is_transposed)>;

// Where a matrix has derivatives. Entries at the same place add up.
struct EntryPlaces {
  struct Place {
    uint32_t row;
    uint32_t column;
  };

  // Calls `visit(entry, row, column)` for the matrix or for its transpose.
  template <class Visit>
  void ForEach(bool is_transposed, Visit visit) const {
    for (size_t k = 0; k < places.size(); ++k) {
      auto [i, j] = places[k];
      if (is_transposed) std::swap(i, j);
      visit(k, i, j);
      if (is_symmetric && i != j) visit(k, j, i);
    }
  }

  std::vector<Place> places;
  // Each entry off the diagonal stands for its mirror image too.
  bool is_symmetric = false;
  // A hash of the values of the whole matrix.
  uint64_t digest = 0;
};

template <class A>
std::vector<typename A::Value> LayerBeneath(const std::vector<A>& x) {
  std::vector<typename A::Value> values;
  values.reserve(x.size());
  for (const A& entry : x) values.push_back(entry.value());
  return values;
}

template <class T>
bool AreStructuralZeros(const std::vector<T>& x) {
  return std::all_of(x.begin(), x.end(), IsStructuralZero<T>);
}

// The derivatives of a matrix of the scalars A, which all its solves share.
// This is the end of the layers, where A is `double`.
template <class A>
class SparseSystem {
 public:
  SparseSystem(const std::shared_ptr<const EntryPlaces>& /*places*/,
               const std::vector<A>& /*entries*/) {}

  // m⁻¹ b or m⁻ᵀ b. If its `values` are given, they are not computed again.
  std::vector<A> Solve(const SparseInverse& inverse, std::vector<A> b,
                       bool is_transposed,
                       const std::vector<double>* values = nullptr) const {
    if (values != nullptr) return *values;
    return AreStructuralZeros(b) ? b : inverse(std::move(b), is_transposed);
  }
};

template <Forward A>
class SparseSystem<A> {
  using T = typename A::Value;

 public:
  SparseSystem(const std::shared_ptr<const EntryPlaces>& places,
               std::vector<A> entries)
      : places_(places),
        beneath_(places, LayerBeneath(entries)),
        origin_(OriginOfEach(entries)),
        entries_(std::move(entries)) {}

  std::vector<A> Solve(const SparseInverse& inverse, const std::vector<A>& b,
                       bool is_transposed,
                       const std::vector<double>* values = nullptr) const {
    const std::vector<T> x =
        beneath_.Solve(inverse, LayerBeneath(b), is_transposed, values);
    std::vector<A> result(x.begin(), x.end());
    const Origin origin = origin_ | OriginOfEach(b);
    for (A& entry : result) Layer<A>::AddOrigin(entry, origin);
    // An unknown that happens to be zero does not mask a singular point.
    const bool is_tainted = (origin_ & kTainted) != 0;
    for (int direction = 0; direction < Layer<A>::kDirections; ++direction) {
      std::vector<T> right(b.size());
      for (size_t i = 0; i < b.size(); ++i) right[i] = b[i].tangent(direction);
      places_->ForEach(is_transposed, [&](size_t k, size_t i, size_t j) {
        const T slope = entries_[k].tangent(direction);
        if (IsStructuralZero(slope)) return;
        right[i] -= is_tainted ? slope * x[j] : ChainTimes(slope, x[j]);
      });
      const std::vector<T> dx =
          beneath_.Solve(inverse, std::move(right), is_transposed);
      for (size_t i = 0; i < dx.size(); ++i)
        result[i].set_tangent(direction, dx[i]);
    }
    return result;
  }

 private:
  std::shared_ptr<const EntryPlaces> places_;
  SparseSystem<T> beneath_;
  Origin origin_;
  std::vector<A> entries_;
};

// Lists the slots of a matrix's entries on the tape, once for all its solves.
// They take its only output as an input, which tells the readers of the tape
// what depends on what. No adjoint passes that way: see SparseSolveStep.
template <class T>
struct SparseMatrixStep final : Step<T> {
  void Pull(const std::vector<T>& /*dy*/, const std::vector<char>& /*reached*/,
            Recording<T>& tape, Adjoints<T>& adjoints) override {
    for (const Slot input : this->inputs) {
      if (input >= tape.first_tainted()) adjoints.Reach(input);
    }
  }
};

// What the solves by a matrix of Reverse<T> keep of it.
template <class T>
struct TapedMatrix {
  std::shared_ptr<const EntryPlaces> places;
  SparseSystem<T> beneath;
  // Null unless it is on a tape, where it outlives the steps that follow it.
  const SparseMatrixStep<T>* step = nullptr;
  Id id = kConstantId;
};

// Its inputs are b and then the matrix. It adds to the adjoints of the entries
// directly, so the tape grows by the size of x alone.
template <class T>
class SparseSolveStep final : public Step<T> {
 public:
  SparseSolveStep(std::shared_ptr<const TapedMatrix<T>> matrix,
                  SparseInverse inverse, bool is_transposed, std::vector<T> x)
      : matrix_(std::move(matrix)),
        inverse_(std::move(inverse)),
        is_transposed_(is_transposed),
        x_(std::move(x)) {}

  void Pull(const std::vector<T>& dx, const std::vector<char>& reached,
            Recording<T>& tape, Adjoints<T>& adjoints) override {
    if (!AreStructuralZeros(dx)) AddAdjoints(dx, adjoints);
    if (std::find(reached.begin(), reached.end(), 1) != reached.end())
      ReachInputs(reached, tape, adjoints);
  }

  uint64_t SlopeDigest() override { return matrix_->places->digest; }

 private:
  void AddAdjoints(const std::vector<T>& dx, Adjoints<T>& adjoints) const {
    const std::vector<T> db =
        matrix_->beneath.Solve(inverse_, dx, !is_transposed_);
    for (size_t i = 0; i < db.size(); ++i) {
      if (this->inputs[i] != 0) adjoints.Add(this->inputs[i], db[i]);
    }
    if (matrix_->step == nullptr) return;
    const std::vector<Slot>& slots = matrix_->step->inputs;
    matrix_->places->ForEach(is_transposed_, [&](size_t k, size_t i, size_t j) {
      if (slots[k] != 0) adjoints.Add(slots[k], -ChainTimes(db[i], x_[j]));
    });
  }

  // The zeros in the inverse of a constant matrix are masks. Finding them takes
  // a solve, which only a tainted input with no adjoint is worth.
  void ReachInputs(const std::vector<char>& reached, const Recording<T>& tape,
                   Adjoints<T>& adjoints) const {
    const bool is_constant = matrix_->places->places.empty();
    std::vector<double> probe;
    for (size_t i = 0; i < this->inputs.size(); ++i) {
      const Slot input = this->inputs[i];
      if (input < tape.first_tainted()) continue;
      if (is_constant && ieee::IsZero(ToDouble(adjoints.Get(input)))) {
        if (probe.empty()) {
          for (size_t j = 0; j < reached.size(); ++j)
            probe.push_back(reached[j] != 0 ? ProbeWeight(j) : 0);
          probe = inverse_(std::move(probe), !is_transposed_);
        }
        if (ieee::IsZero(probe[i])) continue;
      }
      adjoints.Reach(input);
    }
  }

  std::shared_ptr<const TapedMatrix<T>> matrix_;
  SparseInverse inverse_;
  bool is_transposed_;
  std::vector<T> x_;
};

template <Backward A>
class SparseSystem<A> {
  using T = typename A::Value;

 public:
  SparseSystem(const std::shared_ptr<const EntryPlaces>& places,
               const std::vector<A>& entries)
      : matrix_(std::make_shared<TapedMatrix<T>>(
            TapedMatrix<T>{places, {places, LayerBeneath(entries)}})) {
    if (AreConstants(entries)) return;
    matrix_->id = kUnrecordedId;
    Recording<T>* tape = cursor<T>.tape;
    if (tape == nullptr) return;
    auto step = std::make_unique<SparseMatrixStep<T>>();
    matrix_->step = step.get();
    matrix_->id = Append(*tape, std::move(step), SlotsOf(*tape, entries), 1);
  }

  std::vector<A> Solve(const SparseInverse& inverse, const std::vector<A>& b,
                       bool is_transposed,
                       const std::vector<double>* values = nullptr) const {
    std::vector<T> x =
        matrix_->beneath.Solve(inverse, LayerBeneath(b), is_transposed, values);
    std::vector<A> result(x.begin(), x.end());
    if (matrix_->id == kConstantId && AreConstants(b)) return result;
    Recording<T>* tape = cursor<T>.tape;
    if (tape == nullptr) {
      for (A& entry : result) entry = WithId(entry.value(), kUnrecordedId);
      return result;
    }
    std::vector<Slot> inputs = SlotsOf(*tape, b);
    inputs.push_back(tape->CheckedSlot(matrix_->id));
    Id id = Append(*tape,
                   std::make_unique<SparseSolveStep<T>>(
                       matrix_, inverse, is_transposed, std::move(x)),
                   std::move(inputs), b.size());
    for (A& entry : result) entry = WithId(entry.value(), id++);
    return result;
  }

 private:
  static bool AreConstants(const std::vector<A>& x) {
    return std::all_of(x.begin(), x.end(), Layer<A>::IsConstant);
  }

  // It leaves room for one more.
  static std::vector<Slot> SlotsOf(const Recording<T>& tape,
                                   const std::vector<A>& x) {
    std::vector<Slot> slots;
    slots.reserve(x.size() + 1);
    for (const A& entry : x) slots.push_back(tape.CheckedSlot(IdOf(entry)));
    return slots;
  }

  static Id Append(Recording<T>& tape, std::unique_ptr<Step<T>> step,
                   std::vector<Slot> inputs, size_t num_outputs) {
    step->inputs = std::move(inputs);
    step->num_outputs = static_cast<Slot>(num_outputs);
    step->may_be_singular = false;
    return tape.AppendStep(std::move(step));
  }

  std::shared_ptr<TapedMatrix<T>> matrix_;
};

// Where the tapes of A's layers stood, to tell later if what they had recorded
// by then can still be used. A default one always can.
template <class A>
class TapePlace {
 public:
  static TapePlace Here() { return {}; }
  bool IsKept() const { return true; }
};

template <Active A>
class TapePlace<A> {
  using T = typename A::Value;

 public:
  static TapePlace Here() {
    TapePlace place;
    place.beneath_ = TapePlace<T>::Here();
    if constexpr (Backward<A>) {
      if (cursor<T>.tape != nullptr) place.last_ = cursor<T>.tape->mark().last;
    }
    return place;
  }

  bool IsKept() const {
    if constexpr (Backward<A>) {
      const Recording<T>* tape = cursor<T>.tape;
      if (last_ != kConstantId && (tape == nullptr || !tape->Holds(last_)))
        return false;
    }
    return beneath_.IsKept();
  }

 private:
  TapePlace<T> beneath_;
  Id last_ = kConstantId;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_SPARSE_STEP_H_
