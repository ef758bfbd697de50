// A job that starts MPI for its main thread alone. It succeeds if tapeflow
// serves that thread, and refuses another.

#include <mpi.h>

#include <string>
#include <thread>

#include "tapeflow/device/mpi.h"
#include "tapeflow/tapeflow.h"

int main() {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  const tapeflow::Group group = tapeflow::MpiGroup();
  const auto count = [&] {
    return AllReduce(tapeflow::Scalar(1.0), group).item<double>();
  };
  bool was_refused = false;
  std::thread([&] {
    try {
      count();
    } catch (const tapeflow::Error& error) {
      was_refused = std::string(error.what()).find("MPI_THREAD_SERIALIZED") !=
                    std::string::npos;
    }
  }).join();
  const bool is_right =
      was_refused == (provided < MPI_THREAD_SERIALIZED) && count() == 2;
  MPI_Finalize();
  return is_right ? 0 : 1;
}
