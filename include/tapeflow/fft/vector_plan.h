// Transforms of one vector of doubles, or of Symbols, without the library.

#ifndef TAPEFLOW_FFT_VECTOR_PLAN_H_
#define TAPEFLOW_FFT_VECTOR_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/fft/complex.h"
#include "tapeflow/fft/kinds.h"
#include "tapeflow/fft/mixed_radix.h"
#include "tapeflow/fft/plan_cache.h"
#include "tapeflow/fft/tables.h"
#include "tapeflow/fft/transform.h"

namespace tapeflow::internal::fft {

// It serves a transform and its adjoint, at any scale.
class VectorPlan {
 public:
  explicit VectorPlan(const Transform& transform)
      : unpacking_twiddles_(UnpackingTwiddles<double>(transform)) {
    const int64_t n = transform.complex_length();
    const bool is_smooth = IsSmooth(n);
    smooth_ =
        MixedRadixPlan<double>(is_smooth ? n : Chirp<double>::PaddedLength(n));
    if (is_smooth) return;
    chirp_ = Chirp<double>(n, [&](double* data) {
      std::vector<double> work(data, data + 2 * smooth_.length());
      Forward(work.data());
      for (int64_t k = 0; k < smooth_.length(); ++k)
        Frequency(work, k).Store(data, k);
    });
  }

  // Each thread keeps its own plans, so there is no lock for a fork to strand.
  static std::shared_ptr<const VectorPlan> For(const Transform& transform) {
    // The destructor of a static may get here after that of the cache.
    static constinit thread_local bool is_destroyed = false;
    struct Cache {
      ~Cache() { is_destroyed = true; }
      PlanCache<std::pair<int64_t, bool>, VectorPlan> plans{size_t{128} << 20};
    };
    if (is_destroyed) return std::make_shared<const VectorPlan>(transform);
    static thread_local Cache cache;
    const std::pair key(transform.length, transform.is_packed());
    if (auto found = cache.plans.Find(key)) return found;
    auto plan = std::make_shared<const VectorPlan>(transform);
    cache.plans.Add(key, plan, plan->bytes());
    return plan;
  }

  // The real numbers of the output, from those of the input.
  template <class V>
  std::vector<V> Run(const Transform& transform, std::vector<V> data) const {
    data.resize(WorkSize(transform));
    BeforeForward(transform, unpacking_twiddles_.data(), data.data());
    if (chirp_.empty()) {
      Forward(data.data());
    } else {
      data = Bluestein(std::move(data), transform.complex_length());
    }
    std::vector<V> out(transform.output_size() * transform.output_parts());
    AfterForward(
        transform, unpacking_twiddles_.data(),
        [&](int64_t k) {
          return chirp_.empty() ? Frequency(data, k)
                                : ComplexOf<V>::Load(data.data(), k);
        },
        out.data());
    return out;
  }

 private:
  size_t bytes() const {
    return smooth_.bytes() + chirp_.bytes() + BytesOf(unpacking_twiddles_);
  }

  template <class V>
  void Forward(V* data) const {
    Decimate(smooth_, data);
  }
  [[gnu::flatten, gnu::noinline]] void Forward(double* data) const {
    Decimate(smooth_, data);
  }

  // Frequency k, after Forward.
  template <class V>
  ComplexOf<V> Frequency(const std::vector<V>& data, int64_t k) const {
    return ComplexOf<V>::Load(data.data(), smooth_.places[k]);
  }

  // The forward transform of n complex numbers, in order. See Chirp.
  template <class V>
  std::vector<V> Bluestein(std::vector<V> data, int64_t n) const {
    const auto entry = [](const std::vector<double>& table, int64_t i) {
      return ComplexOf<V>::Splat(ComplexOf<double>::Load(table.data(), i));
    };
    std::vector<V> signal(2 * smooth_.length());
    for (int64_t j = 0; j < n; ++j) {
      (ComplexOf<V>::Load(data.data(), j) * entry(chirp_.factors, j))
          .Store(signal.data(), j);
    }
    Forward(signal.data());
    std::vector<V> product(signal.size());
    for (int64_t k = 0; k < smooth_.length(); ++k) {
      (Frequency(signal, k) * entry(chirp_.spectrum, k))
          .Swapped()
          .Store(product.data(), k);
    }
    Forward(product.data());
    for (int64_t k = 0; k < n; ++k) {
      (Frequency(product, k).Swapped() * entry(chirp_.factors, k))
          .Store(data.data(), k);
    }
    return data;
  }

  Table<double> unpacking_twiddles_;
  // With a chirp, this has the padded length.
  MixedRadixPlan<double> smooth_;
  Chirp<double> chirp_;
};

}  // namespace tapeflow::internal::fft

#endif  // TAPEFLOW_FFT_VECTOR_PLAN_H_
