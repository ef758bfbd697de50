// What a sparse derivative works out from the structure of a tape, and keeps
// for its next calls.

#ifndef TAPEFLOW_EIGEN_SPARSE_PLAN_H_
#define TAPEFLOW_EIGEN_SPARSE_PLAN_H_

#include <Eigen/SparseCore>
#include <algorithm>
#include <iterator>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/adjoints.h"
#include "tapeflow/scalar/sparse/block_sweep.h"
#include "tapeflow/scalar/sparse/colouring.h"
#include "tapeflow/scalar/sparse/pattern.h"
#include "tapeflow/scalar/sparse/pattern_finder.h"
#include "tapeflow/scalar/sparse/structure.h"

namespace tapeflow::internal::scalar {

// What is asked of a tape, and so the ways in which it may be answered.
struct SparseRequest {
  bool operator==(const SparseRequest&) const = default;

  bool is_symmetric = false;
  bool may_reverse = true;
  bool may_forward = false;
};

// The result's pattern, by rows and by columns, and its colouring. A change of
// branch that leaves the pattern leaves all of this.
class SparseLayout {
 public:
  SparseLayout(Pattern pattern, SparseRequest request)
      : request_(request),
        by_rows_(std::move(pattern)),
        by_columns_(by_rows_.Transposed(AllRows(by_rows_))) {}

  const SparseRequest& request() const { return request_; }
  const Pattern& pattern() const { return by_rows_; }

  // It is found when first needed, which after a BlockSweep may be never.
  const JacobianPlan& colours() const {
    const std::lock_guard lock(mutex_);
    if (!colours_.has_value()) {
      colours_ = request_.is_symmetric
                     ? JacobianPlan{ColourSymmetric(by_rows_), Colouring(0)}
                     : PlanJacobian(by_rows_, request_.may_reverse,
                                    request_.may_forward);
    }
    return *colours_;
  }

  // Whether the colours cost no more than one forward pass. Then a BlockSweep
  // would not repay its planning.
  bool HasFewColours() const {
    constexpr int kOnePass = 8;
    // A long row makes colouring slow, and mostly means many colours.
    for (int i = 0; i < by_rows_.num_rows(); ++i) {
      if (by_rows_.length(i) > kOnePass) return false;
    }
    return colours().cost() <= kOnePass;
  }

  // Calls `visit(k, i, j, place)` for entry k of `part`, at (i, j), with its
  // place in the result's array of values. `part` is the pattern or within it.
  template <class Visit>
  void ForEachPlace(const Pattern& part, Visit visit) const {
    std::vector<int> next = by_columns_.starts;
    for (int i = 0; i < part.num_rows(); ++i) {
      for (int k = part.starts[i]; k < part.starts[i + 1]; ++k) {
        const int j = part.columns[k];
        while (by_columns_.columns[next[j]] != i) ++next[j];
        visit(k, i, j, next[j]++);
      }
    }
  }

  // Gives `matrix` the pattern, and values that are yet to be set. Eigen keeps
  // storage that is large enough.
  template <class Value>
  Value* Reset(Eigen::SparseMatrix<Value>& matrix) const {
    matrix.resize(by_rows_.num_rows(), by_rows_.num_columns);
    matrix.resizeNonZeros(std::ssize(by_columns_.columns));
    std::copy(by_columns_.starts.begin(), by_columns_.starts.end(),
              matrix.outerIndexPtr());
    std::copy(by_columns_.columns.begin(), by_columns_.columns.end(),
              matrix.innerIndexPtr());
    return matrix.valuePtr();
  }

 private:
  SparseRequest request_;
  Pattern by_rows_;
  Pattern by_columns_;
  mutable std::mutex mutex_;
  mutable std::optional<JacobianPlan> colours_;
};

// How to get the result from any tape of one structure.
class SparsePlan {
 public:
  // `last`, unless it is null, lends its layout if that is the same.
  SparsePlan(TapeStructure structure, SparseRequest request,
             const SparsePlan* last)
      : structure_(std::move(structure)) {
    Pattern found = PatternFinder(structure_).Find();
    Pattern pattern = request.is_symmetric ? WithTranspose(found) : found;
    if (last != nullptr && last->layout().request() == request &&
        last->layout().pattern() == pattern) {
      layout_ = last->layout_;
    } else {
      layout_ = std::make_shared<SparseLayout>(std::move(pattern), request);
    }
    if (request.may_reverse && !layout_->HasFewColours())
      sweep_ = BlockSweep::Plan(structure_, RowBlocks::Of(found), found);
    if (sweep_.has_value()) FindSources(found);
  }

  const TapeStructure& structure() const { return structure_; }
  const SparseLayout& layout() const { return *layout_; }

  // Sets `matrix` by the BlockSweep, if there is one and it serves for `run`.
  // Otherwise leaves it, and returns false.
  template <class Value>
  bool SweepInto(Eigen::SparseMatrix<Value>& matrix, const TapeRun& run) const {
    Adjoints<double> adjoints;
    const double* const data =
        sweep_ ? sweep_->Run(run, structure_, adjoints) : nullptr;
    if (data == nullptr) return false;
    const auto is_nan = [&](BlockSweep::Offset entry) {
      return ieee::IsNan(data[entry]);
    };
    if (std::ranges::any_of(sweep_->entries(), is_nan)) return false;
    Value* value = layout_->Reset(matrix);
    for (const BlockSweep::Offset source : sources_) *value++ = data[source];
    return true;
  }

 private:
  void FindSources(const Pattern& found) {
    const Pattern& pattern = layout_->pattern();
    sources_.resize(pattern.columns.size());
    layout_->ForEachPlace(found, [&](int k, int /*i*/, int /*j*/, int place) {
      sources_[place] = sweep_->entries()[k];
    });
    if (!layout_->request().is_symmetric) return;
    // Entry k by columns is the mirror image of entry k by rows. Both take one
    // source, so as to be exactly equal; at most one has none, which is 0.
    layout_->ForEachPlace(pattern, [&](int k, int /*i*/, int /*j*/, int place) {
      sources_[place] = std::max(sources_[place], sources_[k]);
    });
  }

  TapeStructure structure_;
  std::shared_ptr<const SparseLayout> layout_;
  std::optional<BlockSweep> sweep_;
  // For each value of the result, its place among the sweep's adjoints.
  std::vector<BlockSweep::Offset> sources_;
};

// The plan of the latest call. Copies share it, and a call holds on to the plan
// that it uses, so another thread may replace it meanwhile.
class KeptPlan {
 public:
  KeptPlan() = default;
  // A move copies too, so that no function object is left without its state.
  KeptPlan(const KeptPlan&) = default;
  KeptPlan& operator=(const KeptPlan&) = default;

  // Sets `matrix` to the Jacobian of `run`. Where no BlockSweep serves, it
  // leaves that to `by_colours(layout)`.
  template <class Value, class ByColours>
  void Fill(Eigen::SparseMatrix<Value>& matrix, const TapeRun& run,
            SparseRequest request, ByColours by_colours) const {
    std::shared_ptr<const SparsePlan> plan = Latest();
    if (plan != nullptr && plan->SweepInto(matrix, run)) return;
    if (plan == nullptr || !plan->structure().Matches(run)) {
      plan = std::make_shared<const SparsePlan>(TapeStructure(run), request,
                                                plan.get());
      Keep(plan);
      if (plan->SweepInto(matrix, run)) return;
    }
    by_colours(plan->layout());
  }

 private:
  struct State {
    std::mutex mutex;
    std::shared_ptr<const SparsePlan> plan;
  };

  std::shared_ptr<const SparsePlan> Latest() const {
    const std::lock_guard lock(state_->mutex);
    return state_->plan;
  }

  // A swap, so that the old plan is freed outside the lock.
  void Keep(std::shared_ptr<const SparsePlan> plan) const {
    const std::lock_guard lock(state_->mutex);
    state_->plan.swap(plan);
  }

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_SPARSE_PLAN_H_
