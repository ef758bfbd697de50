// What a shared library offers to the tests of active scalars across its
// border.

#ifndef TAPEFLOW_TESTS_SCALAR_LIBRARY_H_
#define TAPEFLOW_TESTS_SCALAR_LIBRARY_H_

#include "tapeflow/scalar.h"

namespace scalar_testing {

struct Library {
  tapeflow::Real (*square)(const tapeflow::Real& x);
  tapeflow::Reverse<tapeflow::Real> (*nested_square)(
      const tapeflow::Reverse<tapeflow::Real>& x);
  // The same, with a tangent that is set by hand.
  tapeflow::Dual<double> (*square_by_rule)(const tapeflow::Dual<double>& x);
  // The slope of a y by y, in a transform of the library's own.
  double (*reverse_slope)(const tapeflow::Real& a);
  double (*forward_slope)(const tapeflow::Dual<double>& a);
};

}  // namespace scalar_testing

extern "C" [[gnu::visibility("default")]] const scalar_testing::Library*
ScalarTestLibrary();

#endif  // TAPEFLOW_TESTS_SCALAR_LIBRARY_H_
