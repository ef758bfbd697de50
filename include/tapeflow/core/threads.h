#ifndef TAPEFLOW_CORE_THREADS_H_
#define TAPEFLOW_CORE_THREADS_H_

namespace tapeflow {

// The most that SetNumThreads accepts.
inline constexpr int kMaxNumThreads = 1024;

// Sets how many threads, the caller included, may share the work of one op,
// for the whole process. Throws unless 1 <= count <= kMaxNumThreads.
void SetNumThreads(int count);

// The last value set. Until then it is TAPEFLOW_NUM_THREADS, or else the number
// of cores that the affinity mask and the cgroup's quota let this process use.
// Throws if it needs that variable and the variable is not a valid count.
int NumThreads();

}  // namespace tapeflow

#endif  // TAPEFLOW_CORE_THREADS_H_
