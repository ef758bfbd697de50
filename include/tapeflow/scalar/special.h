// The special functions on doubles and active scalars, with derivatives by
// every argument. <tapeflow/ops/special.h> says what each is. Arguments of any
// types that mix give the deepest of them, and numbers alone give a double.

#ifndef TAPEFLOW_SCALAR_SPECIAL_H_
#define TAPEFLOW_SCALAR_SPECIAL_H_

#include "tapeflow/base/special_families.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/evaluate_families.h"
#include "tapeflow/scalar/overloads.h"

namespace tapeflow {

TAPEFLOW_OF_ONE_SCALAR(Erfcx, Elementwise<formula::Erfcx>(a, 0.0))
TAPEFLOW_OF_ONE_SCALAR(InverseErf, Elementwise<formula::InverseErf>(a))
TAPEFLOW_OF_TWO_SCALARS(Lbeta, Elementwise<formula::Lbeta>(a, b, 0.0))

// BetaInc(a, b, x).
TAPEFLOW_OF_THREE_SCALARS(BetaInc,
                          Elementwise<formula::BetaInc<false>>(c, a, b))
TAPEFLOW_OF_THREE_SCALARS(LogBetaInc,
                          Elementwise<formula::BetaInc<true>>(c, a, b))

// The shape or the order comes first, and x second.
#define TAPEFLOW_FAMILY(Name) \
  TAPEFLOW_OF_TWO_SCALARS(Name, Elementwise<formula::Name>(b, a, 0.0))
TAPEFLOW_FAMILY(GammaP)
TAPEFLOW_FAMILY(GammaQ)
TAPEFLOW_FAMILY(LogGammaP)
TAPEFLOW_FAMILY(LogGammaQ)
TAPEFLOW_FAMILY(BesselJ)
TAPEFLOW_FAMILY(BesselY)
TAPEFLOW_FAMILY(BesselI)
TAPEFLOW_FAMILY(BesselK)
TAPEFLOW_FAMILY(ScaledBesselI)
TAPEFLOW_FAMILY(ScaledBesselK)
TAPEFLOW_FAMILY(LogBesselI)
TAPEFLOW_FAMILY(LogBesselK)
#undef TAPEFLOW_FAMILY

}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_SPECIAL_H_
