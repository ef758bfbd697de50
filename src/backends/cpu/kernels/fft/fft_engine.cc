// There are two ways to fill a vector's lanes. Many lines take a lane each. A
// line that is alone, or too long for that, is cut up by the four-step method.

#include "src/backends/cpu/kernels/fft/fft_engine.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <type_traits>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/simd/fft/fft_kernels.h"
#include "src/core/fork.h"
#include "tapeflow/fft/kinds.h"
#include "tapeflow/fft/plan_cache.h"
#include "tapeflow/fft/tables.h"

namespace tapeflow::internal::cpu {
namespace fourier {
namespace {

constexpr size_t kCachedBytes = size_t{256} << 20;

template <class T>
struct Plan {
  size_t bytes() const {
    return in_lanes.bytes() + four_step.of_columns.bytes() +
           four_step.of_rows.bytes() + chirp.bytes() +
           fft::BytesOf(four_step.group_twiddles, four_step.lane_twiddles,
                        unpacking_twiddles);
  }

  // Just one of the first two is made. With a chirp, the second has the padded
  // length.
  fft::MixedRadixPlan<T> in_lanes;
  FourStepPlan<T> four_step;
  fft::Chirp<T> chirp;
  fft::Table<T> unpacking_twiddles;
};

// The plans of both precisions. A key has all that a plan depends on.
struct SharedPlans {
  using Key = std::array<int64_t, 5>;

  Mutex mutex;
  fft::PlanCache<Key, void> cache{kCachedBytes};
};

SharedPlans& Plans() {
  return Singleton([] { return SharedPlans(); });
}

int64_t Groups(int64_t count, int64_t size) { return (count - 1) / size + 1; }

// How many tasks of `size` numbers each are worth a thread.
int64_t GrainFor(int64_t size) { return kGrain / size + 1; }

// The number of rows, among the divisors of n, that leaves the fewest lanes
// empty without making a side too long for the cache.
int64_t ChooseRows(int64_t n, int lanes) {
  int64_t best = 1;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t rows = 1; rows * rows <= n; ++rows) {
    if (n % rows != 0) continue;
    const int64_t columns = n / rows;
    const double cost =
        static_cast<double>(Groups(rows, lanes) * Groups(columns, lanes)) *
        static_cast<double>(4096 + columns);
    if (cost >= least) continue;
    least = cost;
    best = rows;
  }
  return best;
}

template <class T>
FourStepPlan<T> MakeFourStepPlan(int64_t n, int lanes) {
  const int64_t rows = ChooseRows(n, lanes);
  FourStepPlan<T> plan;
  plan.of_columns = fft::MixedRadixPlan<T>(rows);
  plan.of_rows = fft::MixedRadixPlan<T>(n / rows);
  plan.column_groups = Groups(n / rows, lanes);
  plan.row_groups = Groups(rows, lanes);
  plan.group_twiddles.resize(plan.column_groups * rows);
  plan.lane_twiddles.resize(2 * rows * lanes);
  for (int64_t k = 0; k < rows; ++k) {
    for (int64_t group = 0; group < plan.column_groups; ++group) {
      plan.group_twiddles[group * rows + k] =
          fft::UnitRoot<T>(k * group * lanes, n);
    }
    for (int lane = 0; lane < lanes; ++lane) {
      const auto [re, im] = fft::UnitRoot<T>(k * lane, n);
      plan.lane_twiddles[2 * k * lanes + lane] = re;
      plan.lane_twiddles[(2 * k + 1) * lanes + lane] = im;
    }
  }
  return plan;
}

// One call of FftAlongAxis.
template <class T>
class Engine {
 public:
  Engine(const char* who, const fft::Transform& transform, int64_t outer,
         int64_t inner)
      : who_(who),
        transform_(transform),
        outer_(outer),
        inner_(inner),
        in_size_(transform.input_size() * transform.input_parts()),
        out_size_(transform.output_size() * transform.output_parts()),
        takes_lanes_(TakesLanes()),
        plan_(FindPlan()) {}

  void Run(const T* in, T* out) const {
    if (takes_lanes_) return RunInLanes(in, out);
    if (inner_ > 1) return RunColumnsAsRows(in, out);
    ParallelForEach(outer_, GrainFor(in_size_), [&](int64_t row) {
      RunRow(in + row * in_size_, out + row * out_size_);
    });
  }

 private:
  static const FftLoops<T>& ActiveLoops() {
    if constexpr (std::is_same_v<T, float>) {
      return Kernels().fft->float32;
    } else {
      return Kernels().fft->float64;
    }
  }

  // Whether each line takes a lane. Columns lie that way already, so they do up
  // to a greater length than rows.
  bool TakesLanes() const {
    const int64_t n = transform_.complex_length();
    const int64_t lines = inner_ > 1 ? inner_ : outer_;
    const int64_t longest = inner_ > 1 ? 1 << 15 : 1 << 8;
    return (n < 32 || (n <= longest && 2 * lines > loops_.lanes)) &&
           fft::IsSmooth(n);
  }

  // A plan is made outside the lock, so two threads may both make it.
  std::shared_ptr<const Plan<T>> FindPlan() const {
    const SharedPlans::Key key = {transform_.length, transform_.is_packed(),
                                  takes_lanes_, loops_.lanes, sizeof(T)};
    SharedPlans& plans = Plans();
    {
      const std::lock_guard lock(plans.mutex);
      if (const auto found = plans.cache.Find(key))
        return std::static_pointer_cast<const Plan<T>>(found);
    }
    const auto plan = std::make_shared<const Plan<T>>(MakePlan());
    const std::lock_guard lock(plans.mutex);
    plans.cache.Add(key, plan, plan->bytes());
    return plan;
  }

  Plan<T> MakePlan() const {
    const int64_t n = transform_.complex_length();
    Plan<T> plan;
    plan.unpacking_twiddles = fft::UnpackingTwiddles<T>(transform_);
    if (takes_lanes_) {
      plan.in_lanes = fft::MixedRadixPlan<T>(n);
    } else if (fft::IsSmooth(n)) {
      plan.four_step = MakeFourStepPlan<T>(n, loops_.lanes);
    } else {
      plan.four_step =
          MakeFourStepPlan<T>(fft::Chirp<T>::PaddedLength(n), loops_.lanes);
      plan.chirp = fft::Chirp<T>(n, [&](T* data) {
        FourStep(plan.four_step, /*inverse=*/false, 1, data, data);
      });
    }
    return plan;
  }

  Tensor Scratch(int64_t size) const {
    return Allocate(who_, {kDTypeOf<T>, {size}});
  }

  void RunInLanes(const T* in, T* out) const {
    const FftLines<T> lines = {transform_, plan_->in_lanes,
                               plan_->unpacking_twiddles.data(), inner_};
    const int64_t lanes = loops_.lanes;
    const bool are_rows = inner_ == 1;
    const int64_t neighbours = are_rows ? outer_ : inner_;
    const int64_t groups = Groups(neighbours, lanes);
    const int64_t in_step = are_rows ? in_size_ : transform_.input_parts();
    const int64_t out_step = are_rows ? out_size_ : transform_.output_parts();
    const auto run = [&](int64_t task, int64_t end) {
      const Tensor work = Scratch(2 * fft::WorkSize(transform_) * lanes);
      for (; task < end; ++task) {
        const int64_t before = task / groups * inner_;
        const int64_t first = task % groups * lanes;
        loops_.lines(lines, std::min(lanes, neighbours - first),
                     in + before * in_size_ + first * in_step,
                     out + before * out_size_ + first * out_step,
                     Data<T>(work));
      }
    };
    ParallelFor(are_rows ? groups : outer_ * groups, GrainFor(in_size_ * lanes),
                run);
  }

  // Copies a [rows, columns] matrix of elements of `parts` numbers, transposed.
  static void CopyTransposed(int64_t rows, int64_t columns, int parts,
                             const T* in, int64_t in_stride, T* out,
                             int64_t out_stride) {
    constexpr int64_t kTile = 16;
    for (int64_t first = 0; first < columns; first += kTile) {
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t c = first; c < std::min(columns, first + kTile); ++c) {
          const T* from = in + (r * in_stride + c) * parts;
          T* to = out + (c * out_stride + r) * parts;
          to[0] = from[0];
          to[parts - 1] = from[parts - 1];
        }
      }
    }
  }

  // A few columns are copied at a time, which between them fill a cache line.
  void RunColumnsAsRows(const T* in, T* out) const {
    const int64_t width = std::min<int64_t>(inner_, 8);
    const int64_t groups = Groups(inner_, width);
    const int in_parts = transform_.input_parts();
    const int out_parts = transform_.output_parts();
    const auto run = [&](int64_t task, int64_t end) {
      const Tensor rows = Scratch(width * in_size_);
      const Tensor results = Scratch(width * out_size_);
      for (; task < end; ++task) {
        const int64_t before = task / groups * inner_;
        const int64_t first = task % groups * width;
        const int64_t count = std::min(width, inner_ - first);
        CopyTransposed(transform_.input_size(), count, in_parts,
                       in + before * in_size_ + first * in_parts, inner_,
                       Data<T>(rows), transform_.input_size());
        for (int64_t i = 0; i < count; ++i)
          RunRow(Data<T>(rows) + i * in_size_,
                 Data<T>(results) + i * out_size_);
        CopyTransposed(count, transform_.output_size(), out_parts,
                       Data<T>(results), transform_.output_size(),
                       out + before * out_size_ + first * out_parts, inner_);
      }
    };
    ParallelFor(outer_ * groups, GrainFor(in_size_ * width), run);
  }

  void RunRow(const T* in, T* out) const {
    const fft::ComplexOf<T>* twiddles = plan_->unpacking_twiddles.data();
    const bool inverse = transform_.is_inverse();
    if (!transform_.is_real()) {
      ComplexRow(inverse, static_cast<T>(transform_.scale), in, out);
    } else if (!transform_.is_packed()) {
      const Tensor work = Scratch(fft::WorkSize(transform_));
      T* const data = Data<T>(work);
      std::copy_n(in, in_size_, data);
      fft::BeforeForward(transform_, twiddles, data);
      ComplexRow(/*inverse=*/false, 1, data, data);
      fft::AfterForward(
          transform_, twiddles,
          [data](int64_t k) { return fft::ComplexOf<T>::Load(data, k); }, out);
    } else if (inverse) {
      loops_.unpack(transform_, twiddles, in, out);
      ComplexRow(inverse, 1, out, out);
    } else {
      ComplexRow(inverse, 1, in, out);
      loops_.unpack(transform_, twiddles, out, out);
    }
  }

  // In these two, `out` may be `in`. The conjugates of a chirp and its spectrum
  // are those of the inverse transform.
  void ComplexRow(bool inverse, T scale, const T* in, T* out) const {
    const FourStepPlan<T>& smooth = plan_->four_step;
    const fft::Chirp<T>& chirp = plan_->chirp;
    if (chirp.empty()) return FourStep(smooth, inverse, scale, in, out);
    const int64_t n = transform_.complex_length();
    const int64_t padded = smooth.rows() * smooth.columns();
    const Tensor work = Scratch(2 * padded);
    T* const data = Data<T>(work);
    loops_.multiply(n, 1, in, chirp.factors.data(), inverse, data);
    std::fill(data + 2 * n, data + 2 * padded, 0);
    FourStep(smooth, /*inverse=*/false, 1, data, data);
    loops_.multiply(padded, 1, data, chirp.spectrum.data(), inverse, data);
    FourStep(smooth, /*inverse=*/true, 1, data, data);
    loops_.multiply(n, scale, data, chirp.factors.data(), inverse, out);
  }

  void FourStep(const FourStepPlan<T>& plan, bool inverse, T scale, const T* in,
                T* out) const {
    const int64_t lanes = loops_.lanes;
    const int64_t column_group = 2 * plan.rows() * lanes;
    const int64_t row_group = 2 * plan.column_groups * lanes * lanes;
    const Tensor middle = Scratch(plan.row_groups * row_group);
    ParallelFor(plan.column_groups, GrainFor(column_group),
                [&](int64_t group, int64_t end) {
                  const Tensor work = Scratch(column_group);
                  for (; group < end; ++group) {
                    loops_.column_step(plan, inverse, group, in,
                                       Data<T>(middle), Data<T>(work));
                  }
                });
    ParallelForEach(plan.row_groups, GrainFor(row_group), [&](int64_t group) {
      loops_.row_step(plan, inverse, group, scale, Data<T>(middle), out);
    });
  }

  const FftLoops<T>& loops_ = ActiveLoops();
  const char* who_;
  fft::Transform transform_;
  int64_t outer_;
  int64_t inner_;
  // The real numbers in a line.
  int64_t in_size_;
  int64_t out_size_;
  bool takes_lanes_;
  std::shared_ptr<const Plan<T>> plan_;
};

}  // namespace
}  // namespace fourier

template <class T>
void FftAlongAxis(const char* who, const fft::Transform& transform,
                  int64_t outer, int64_t inner, const T* in, T* out) {
  if (outer == 0 || inner == 0) return;
  fourier::Engine<T>(who, transform, outer, inner).Run(in, out);
}

template void FftAlongAxis(const char*, const fft::Transform&, int64_t, int64_t,
                           const float*, float*);
template void FftAlongAxis(const char*, const fft::Transform&, int64_t, int64_t,
                           const double*, double*);

}  // namespace tapeflow::internal::cpu
