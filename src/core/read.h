#ifndef TAPEFLOW_SRC_CORE_READ_H_
#define TAPEFLOW_SRC_CORE_READ_H_

#include <vector>

#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

// Whether `tensor` has values now, which a traced or batched one has not.
bool HasValues(const Tensor& tensor);

// The concrete tensor that holds the values of `tensor`. If it has none, the
// error says what `who` should do instead.
Tensor ConcreteValue(const Tensor& tensor, const char* who);

// As ConcreteValue, but copied to host memory if it is on a device.
Tensor HostValue(const Tensor& tensor, const char* who);

// HostValue of a tensor that decides a shape. Inside Trace it is computed from
// the call's arguments, and the graph then serves only the calls that give the
// same value. So read as little as will do, such as a count and not its mask.
Tensor KnownValue(const Tensor& tensor, const char* who);

// HostValue of each component of a parallel tensor. Any other tensor has one.
std::vector<Tensor> HostValues(const Tensor& tensor, const char* who);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_READ_H_
