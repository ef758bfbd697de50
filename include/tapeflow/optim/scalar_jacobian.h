// The Jacobians of one run of a least-squares solver on scalars.

#ifndef TAPEFLOW_OPTIM_SCALAR_JACOBIAN_H_
#define TAPEFLOW_OPTIM_SCALAR_JACOBIAN_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/optim/flat/jacobian.h"
#include "tapeflow/scalar/differentiator.h"
#include "tapeflow/scalar/sparse/block_sweep.h"
#include "tapeflow/scalar/sparse/colouring.h"
#include "tapeflow/scalar/sparse/pass.h"
#include "tapeflow/scalar/sparse/pattern_finder.h"
#include "tapeflow/scalar/sparse/structure.h"

namespace tapeflow::internal::scalar {

// The first tape tells whether they are sparse. If so, each point is recorded
// anew, and its tape is compared with the one that the pattern was read from.
class ScalarJacobian {
 public:
  // Whether At would record a function of `n` unknowns, and so call it just
  // once.
  template <class Named>
  bool Records(size_t n) const {
    return kCanRecord<Named> && n >= kLeast && !is_dense_;
  }

  // `f` gives a vector, and Named is the scalar type that the user's function
  // names.
  template <class Named, class F, class Tree>
  flat::JacobianRows At(F& f, const Tree& x) {
    const auto n = static_cast<size_t>(CountScalars(x));
    if constexpr (kCanRecord<Named> &&
                  static_cast<size_t>(kCountOf<Tree>) >= kLeast) {
      if (Records<Named>(n)) {
        if (std::optional<flat::Vector> values = SparseValues<Named>(f, x)) {
          return {static_cast<size_t>(pattern_->num_rows()), n, pattern_,
                  std::move(*values)};
        }
      }
    }
    flat::Vector values =
        FlattenScalars<double>(JacobianOf<Named>(f, x, JacobianMode::kAuto));
    return {n > 0 ? values.size() / n : 0, n, nullptr, std::move(values)};
  }

 private:
  static constexpr size_t kLeast = flat::JacobianRows::kLeastSparseColumns;
  template <class Named>
  static constexpr bool kCanRecord =
      std::is_void_v<Named> || std::is_same_v<Named, Real>;

  template <class Named, class F, class Tree>
  std::optional<flat::Vector> SparseValues(F& f, const Tree& x) {
    std::optional<SparsePass> pass;
    try {
      pass.emplace(f, x);
    } catch (const Error& error) {
      // Forward mode needs no tape, and may still succeed.
      is_dense_ =
          pattern_ == nullptr && error.code() == ErrorCode::kResourceExhausted;
      if (is_dense_) return std::nullopt;
      throw;
    }
    const TapeRun run = pass->run();
    if (std::optional<flat::Vector> values = SweepBlocks(run)) return values;
    if (!structure_ || !structure_->Matches(run)) {
      Plan(run);
      if (is_dense_) return std::nullopt;
      if (std::optional<flat::Vector> values = SweepBlocks(run)) return values;
    }
    if (!colours_) {
      colours_ = PlanJacobian(*pattern_, /*may_reverse=*/true,
                              std::is_void_v<Named> || !structure_->has_steps);
    }
    return ValuesByColours<Named>(*pass, f, x, *pattern_, *colours_);
  }

  void Plan(const TapeRun& run) {
    sweep_.reset();
    colours_.reset();
    structure_.reset();
    TapeStructure structure(run);
    Pattern found;
    if (!structure.has_steps)
      sweep_ = BlockSweep::Plan(structure, RowBlocks::Of(structure), found);
    if (!sweep_) found = PatternFinder(structure).Find();
    is_dense_ = pattern_ == nullptr && !flat::JacobianRows::IsSparse(found);
    if (is_dense_) return sweep_.reset();
    if (pattern_ == nullptr || *pattern_ != found)
      pattern_ = std::make_shared<const Pattern>(std::move(found));
    structure_ = std::move(structure);
  }

  std::optional<flat::Vector> SweepBlocks(const TapeRun& run) const {
    Adjoints<double> adjoints;
    const double* const data =
        sweep_ ? sweep_->Run(run, *structure_, adjoints) : nullptr;
    if (data == nullptr) return std::nullopt;
    flat::Vector values(sweep_->entries().size());
    for (size_t k = 0; k < values.size(); ++k) {
      values[k] = data[sweep_->entries()[k]];
      if (ieee::IsNan(values[k])) return std::nullopt;
    }
    return values;
  }

  bool is_dense_ = false;
  std::optional<TapeStructure> structure_;
  std::shared_ptr<const Pattern> pattern_;
  std::optional<BlockSweep> sweep_;
  std::optional<JacobianPlan> colours_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_OPTIM_SCALAR_JACOBIAN_H_
