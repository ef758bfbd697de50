// The scalar models. Each is an ordinary template on its scalar type, and knows
// nothing of the library.

#ifndef TAPEFLOW_BENCH_SCALAR_MODELS_H_
#define TAPEFLOW_BENCH_SCALAR_MODELS_H_

#include "bench/scalar/arm.h"      // IWYU pragma: export
#include "bench/scalar/density.h"  // IWYU pragma: export
#include "bench/scalar/libor.h"    // IWYU pragma: export

#endif  // TAPEFLOW_BENCH_SCALAR_MODELS_H_
