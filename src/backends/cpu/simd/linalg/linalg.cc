// The table of the factorisations' inner loops.

#include "src/backends/cpu/simd/linalg/linalg_kernels.h"
#include "src/backends/cpu/simd/linalg/rows.h"
#include "src/backends/cpu/simd/linalg/secular.h"
#include "src/backends/cpu/simd/linalg/tiny.h"
#include "src/backends/cpu/simd/linalg/triangles.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {
namespace linalg {
namespace {

static_assert(Vec<float>::kLanes <= kLanePadding);

template <class T>
constexpr LinalgLoops<T> kLoops = {.largest = Largest<T>,
                                   .scale = Scale<T>,
                                   .swap = Swap<T>,
                                   .rotate = Rotate<T>,
                                   .dot_rows = DotRows<T>,
                                   .add_rows = AddRows<T>,
                                   .reflect_rows = ReflectRows<T>,
                                   .add_symmetric = AddSymmetric<T>,
                                   .mirror = Mirror<T>,
                                   .substitute = Substitute<T>,
                                   .cholesky = Cholesky<T>,
                                   .eliminate = Eliminate<T>,
                                   .tiny = RunTiny<T>};

constexpr LinalgKernels kKernels = {.float32 = kLoops<float>,
                                    .float64 = kLoops<double>,
                                    .secular = {.sums = SumOverPoles,
                                                .weights = LoewnerWeights,
                                                .quotients = DivideByPoles}};

}  // namespace
}  // namespace linalg

const LinalgKernels& GetLinalgKernels() { return linalg::kKernels; }

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
