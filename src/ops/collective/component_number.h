// Tells apart the copies of a program that run side by side, so that each can
// draw a dropout mask of its own.

#ifndef TAPEFLOW_SRC_OPS_COLLECTIVE_COMPONENT_NUMBER_H_
#define TAPEFLOW_SRC_OPS_COLLECTIVE_COMPONENT_NUMBER_H_

#include <cstdint>

#include "src/core/schema.h"

namespace tapeflow::internal {

// ComponentNumber(x) is an int64 of rank 0 that differs on each component of
// the device that x is on, and in each process of a group. It is 0 on the host
// of a lone process. Of x only the place matters.
//
// It is start + count rank. A parallel device of n components gives its
// component i the attributes start + count i and count n.
struct ComponentAttributes {
  int64_t start = 0;
  int64_t count = 1;
};
extern const Schema<ComponentAttributes> kComponentNumber;

Tensor ComponentNumber(const Tensor& x);

// The value of that op in this process.
int64_t ComponentNumberHere(Attributes attributes);

// Notes the rank of this process in a group of processes.
void SetProcessRank(int rank);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_COLLECTIVE_COMPONENT_NUMBER_H_
