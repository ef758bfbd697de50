// How types, numbers, names and text are spelled in C.

#ifndef TAPEFLOW_SRC_BACKENDS_C99_SYNTAX_H_
#define TAPEFLOW_SRC_BACKENDS_C99_SYNTAX_H_

#include <string>
#include <vector>

#include "tapeflow/core/tensor.h"

namespace tapeflow::internal::c99 {

// A bool is a uint8_t that holds 0 or 1.
const char* TypeName(DType dtype);
// A short word for use in names, such as "f32".
std::string Tag(DType dtype);

// An exact constant expression for each element, in row-major order.
std::vector<std::string> Literals(const Tensor& tensor);

// Throws unless a C file can define a function of this name.
void CheckFunctionName(const std::string& name);

// A block comment from which no part of `text` can escape.
std::string Comment(const std::string& text);

}  // namespace tapeflow::internal::c99

#endif  // TAPEFLOW_SRC_BACKENDS_C99_SYNTAX_H_
