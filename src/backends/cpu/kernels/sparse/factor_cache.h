// Finds the factors and the analyses that exist already. They are found by a
// hash and then compared whole, so none is ever stale.
//
// Factors live only as long as something holds them, such as a tape through
// their key. An analysis is small, and the last few stay for later calls.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_SPARSE_FACTOR_CACHE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_SPARSE_FACTOR_CACHE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "src/backends/cpu/kernels/sparse/compressed_rows.h"
#include "src/backends/cpu/kernels/sparse/factors.h"

namespace tapeflow::internal::cpu {

uint64_t SparseFactorKey(const CompressedRows& pattern,
                         const std::vector<double>& values);

// The factors that have `key`, or null unless they are this matrix's.
std::shared_ptr<const SparseFactors> FindSparseFactors(
    uint64_t key, const CompressedRows& pattern,
    const std::vector<double>& values);

// The factors of this matrix, which are computed unless they are alive.
std::shared_ptr<const SparseFactors> SparseFactorsOf(
    const CompressedRows& pattern, std::vector<double> values);

// For tests and benchmarks.
struct SparseCacheCounts {
  int64_t analyses_made;
  int64_t factors_made;
  int64_t analyses_alive;
  int64_t factors_alive;
};
SparseCacheCounts CountSparseCache();

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_SPARSE_FACTOR_CACHE_H_
