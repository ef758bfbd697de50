// When Integrate's implicit method pays.
//
// Equations are stiff where a fast mode, which has died out, limits the
// explicit steps. Implicit steps are longer there, but each costs several
// explicit ones. So they are tried once that has gone on for a while, and kept
// while they save work. Only counts decide, never a clock, so results can be
// reproduced.

#ifndef TAPEFLOW_SOLVE_METHOD_CHOICE_H_
#define TAPEFLOW_SOLVE_METHOD_CHOICE_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "tapeflow/solve/band_matrix.h"

namespace tapeflow::internal {

// Here a step's *stiffness* is its length times the fastest rate.
class MethodChoice {
 public:
  // Every so many explicit steps are looked at.
  static constexpr int64_t kPeriod = 4;

  // How many explicit steps like the last would be needed, and are allowed.
  struct Outlook {
    double to_target;
    double to_end;
    double allowed;  // On the way to the target.
  };

  // Above this stiffness, an explicit step is far longer than it could be if
  // its fastest mode were part of the solution. It is stable up to 3.3.
  static double Threshold(double relative_tolerance) {
    return std::clamp(13 * std::pow(relative_tolerance, 0.2), 0.1, 2.5);
  }

  bool is_implicit() const { return is_implicit_; }

  // Notes an explicit step, and gives whether to ask Switch. A fast mode that
  // oscillates makes only some steps look stiff.
  bool NoteExplicit(double length, bool looks_stiff, const Outlook& outlook) {
    if (!looks_stiff) {
      stiff_steps_ = std::max<int64_t>(0, stiff_steps_ - kPeriod / 2);
      return false;
    }
    explicit_step_ = length;
    stiff_steps_ += kPeriod;
    return stiff_steps_ >= patience_ && Pays(kLeastCost, outlook);
  }

  // Turns to the implicit method if it pays with a Jacobian of this band, in a
  // state of so many blocks. Matrices that dwarf the state are a last resort.
  bool Switch(const Band& band, size_t num_blocks, const Outlook& outlook) {
    cost_ = Cost(band, num_blocks);
    const size_t entries = band.num_entries();
    if (outlook.to_target > outlook.allowed && entries <= kMostEntries) {
      cost_ = std::clamp(outlook.to_target / 1000, kLeastCost, cost_);
    } else if (entries > std::max<size_t>(16 * band.size, 1 << 15) ||
               !Pays(cost_, outlook)) {
      BackOff();
      return false;
    }
    is_implicit_ = true;
    reach_ = 0;
    savings_ = 0;
    has_paid_ = false;
    return true;
  }

  // Notes an implicit step, or after a failure the next try, and may turn back.
  // It keeps an account of the explicit steps that were saved, which forgets
  // old gains.
  void NoteImplicit(double fastest_rate, double length, bool is_accepted) {
    if (reach_ == 0)
      reach_ = std::clamp(explicit_step_ * fastest_rate, 0.1, 3.3);
    const double stiffness = length * fastest_rate;
    const double limit = 8 * cost_;
    if (is_accepted) {
      savings_ =
          std::min(limit, savings_ + std::max(1.0, stiffness / reach_) - cost_);
      has_paid_ |= savings_ == limit;
    }
    if (savings_ < -limit || (!is_accepted && stiffness < reach_)) GiveUp();
  }

  void GiveUp() {
    is_implicit_ = false;
    BackOff();
    if (has_paid_) patience_ = kLeastPatience;
  }

 private:
  static constexpr double kLeastCost = 3;
  static constexpr int64_t kLeastPatience = 3 * kPeriod;
  // The Jacobian and its factors then take 256 MB.
  static constexpr size_t kMostEntries = size_t{1} << 23;

  // That of an implicit step in explicit ones, by their arithmetic if f is
  // cheap. A dearer f only favours the implicit method.
  static double Cost(const Band& band, size_t num_blocks) {
    const auto width = static_cast<double>(band.width());
    const double factors = std::min(
        static_cast<double>(band.lower * band.upper), width * width / 3);
    return kLeastCost +
           (5 * factors / static_cast<double>(num_blocks) + 36 * width) / 150;
  }

  // A smooth solution takes some dozens of implicit steps.
  static bool Pays(double cost, const Outlook& outlook) {
    return outlook.to_target > outlook.allowed ||
           (outlook.to_target > 2 * cost && outlook.to_end > 100 * cost);
  }

  void BackOff() {
    stiff_steps_ = 0;
    patience_ = std::min<int64_t>(2 * patience_, 4096);
  }

  bool is_implicit_ = false;
  bool has_paid_ = false;
  int64_t stiff_steps_ = 0;
  int64_t patience_ = kLeastPatience;  // How many of those call for a switch.
  double explicit_step_ = 0;
  double reach_ = 0;  // The stiffness of the explicit steps.
  double cost_ = kLeastCost;
  double savings_ = 0;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_METHOD_CHOICE_H_
