#ifndef TAPEFLOW_OPS_PRINT_H_
#define TAPEFLOW_OPS_PRINT_H_

#include <iosfwd>

#include "tapeflow/core/tensor.h"

namespace tapeflow {

// Prints the values as nested lists, then the shape and dtype. A large tensor
// shows only its corners, and a traced or batched one only its type.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_PRINT_H_
