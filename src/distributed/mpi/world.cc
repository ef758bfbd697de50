#include "src/distributed/mpi/world.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

#include "src/backends/cpu/runtime/thread_count.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/distributed/mpi/launcher.h"

namespace tapeflow::internal {
namespace {

void CheckMpi(int code) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(code, text, &length);
  FailWith(ErrorCode::kUnavailable, "MPI", text);
}

// MPI counts in an int, so longer memory goes as several messages.
void ForEachMessage(MpiWorld::Memory memory,
                    absl::FunctionRef<int(char* data, int bytes)> post) {
  constexpr size_t kMaxBytes = size_t{1} << 24;
  for (size_t at = 0; at < memory.size(); at += kMaxBytes) {
    CheckMpi(post(&memory[at],
                  static_cast<int>(std::min(kMaxBytes, memory.size() - at))));
  }
}

bool MpiHas(int (*query)(int*)) {
  int answer = 0;
  CheckMpi(query(&answer));
  return answer != 0;
}

void CheckNotFinalized(const char* who) {
  if (MpiHas(MPI_Finalized))
    FailWith(ErrorCode::kFailedPrecondition, who, "MPI has been finalized");
}

// A child shares its parent's connections to the other ranks.
constinit ProcessAffinity mpi_process;

// Throws unless this thread may call MPI. Any thread may ask.
void CheckMayCallMpi(const char* who) {
  CheckNotFinalized(who);
  int provided = MPI_THREAD_SINGLE;
  CheckMpi(MPI_Query_thread(&provided));
  if (provided >= MPI_THREAD_SERIALIZED || MpiHas(MPI_Is_thread_main)) return;
  FailWith(ErrorCode::kFailedPrecondition, who,
           "MPI provides a thread level at which only the thread that started "
           "it may call it. Call from that thread, or start MPI with "
           "MPI_Init_thread and MPI_THREAD_SERIALIZED");
}

// The number of cores on which any rank of `machine` may run.
int CoresOf([[maybe_unused]] MPI_Comm machine) {
#if defined(__linux__)
  cpu_set_t mask = {};
  sched_getaffinity(0, sizeof(mask), &mask);
  CheckMpi(MPI_Allreduce(MPI_IN_PLACE, &mask, sizeof(mask), MPI_BYTE, MPI_BOR,
                         machine));
  if (CPU_COUNT(&mask) > 0) return CPU_COUNT(&mask);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

MpiWorld* MpiWorld::Get() {
  if (!StartedByLauncher() && !MpiHas(MPI_Initialized)) return nullptr;
  mpi_process.Check("MpiGroup", "MPI");
  static auto* const world = new MpiWorld;
  return world;
}

MpiWorld::MpiWorld() {
  CheckNotFinalized("MpiGroup");
  const bool starts_mpi = !MpiHas(MPI_Initialized);
  if (starts_mpi) {
    int provided = 0;
    CheckMpi(
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
  }
  CheckMayCallMpi("MpiGroup");
  // We use a copy of the communicator, so that the program's own messages never
  // meet ours.
  CheckMpi(MPI_Comm_dup(MPI_COMM_WORLD, &ranks_));
  CheckMpi(MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN));
  CheckMpi(MPI_Comm_size(ranks_, &size_));
  CheckMpi(MPI_Comm_rank(ranks_, &rank_));
  ShareCores();
  if (starts_mpi)
    std::atexit([] {
      if (!mpi_process.is_inherited()) Get()->Leave();
    });
}

void MpiWorld::ShareCores() const {
  MPI_Comm machine = MPI_COMM_NULL;
  CheckMpi(MPI_Comm_split_type(ranks_, MPI_COMM_TYPE_SHARED, rank_,
                               MPI_INFO_NULL, &machine));
  int neighbours = 1;
  CheckMpi(MPI_Comm_size(machine, &neighbours));
  const int cores = std::min(CoresOf(machine), cpu::CgroupCoreLimit(""));
  CheckMpi(MPI_Comm_free(&machine));
  cpu::LimitDefaultNumThreads(std::max(1, cores / neighbours));
}

// Ranks that still call collectives are told, each time, that this one is done.
void MpiWorld::Leave() noexcept {
  try {
    const std::lock_guard lock(mutex_);
    if (MpiHas(MPI_Finalized)) return;
    CheckMayCallMpi("exit");
    if (!broken_) {
      while (Disagreement("the end of the program")) {
      }
      MPI_Finalize();
      return;
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tapeflow: %s\n", error.what());
  }
  MPI_Abort(ranks_, EXIT_FAILURE);
}

std::optional<std::string> MpiWorld::Disagreement(
    const std::string& purpose) const {
  struct Digest {
    uint64_t hash;
    uint64_t length;
  };
  const Digest own = {std::hash<std::string>()(purpose), purpose.size()};
  std::vector<Digest> all(size_);
  CheckMpi(MPI_Allgather(&own, sizeof(own), MPI_BYTE, all.data(), sizeof(own),
                         MPI_BYTE, ranks_));
  const auto odd = std::ranges::find_if(
      all, [&](const Digest& digest) { return digest.hash != all[0].hash; });
  if (odd == all.end()) return std::nullopt;
  const auto report = [&](int rank) {
    std::string text = purpose;
    text.resize(all[rank].length);
    Broadcast(absl::MakeSpan(text), rank);
    return Text("rank ", rank, " is at ", text);
  };
  const std::string first = report(0);
  return Text(first, " and ", report(static_cast<int>(odd - all.begin())));
}

void MpiWorld::Meet(const char* who, const std::string& purpose,
                    absl::FunctionRef<void()> transfer) {
  mpi_process.Check(who, "MPI");
  const std::lock_guard lock(mutex_);
  CheckMayCallMpi(who);
  if (broken_) {
    FailWith(ErrorCode::kUnavailable, who,
             "an earlier collective failed halfway, so the job must end");
  }
  broken_ = true;
  const std::optional<std::string> disagreement = Disagreement(purpose);
  if (!disagreement) transfer();
  broken_ = false;
  if (disagreement)
    Fail(who, "needs all ranks to make the same call, but ", *disagreement);
}

void MpiWorld::Exchange(absl::FunctionRef<Memory(int)> to,
                        absl::FunctionRef<Memory(int)> from) const {
  std::vector<MPI_Request> requests;
  // Each rank starts with its neighbour, so that none is everyone's first.
  for (int distance = 1; distance < size_; ++distance) {
    const int peer = (rank_ + size_ - distance) % size_;
    ForEachMessage(from(peer), [&](char* data, int bytes) {
      return MPI_Irecv(data, bytes, MPI_BYTE, peer, 0, ranks_,
                       &requests.emplace_back());
    });
  }
  for (int distance = 1; distance < size_; ++distance) {
    const int peer = (rank_ + distance) % size_;
    ForEachMessage(to(peer), [&](char* data, int bytes) {
      return MPI_Isend(data, bytes, MPI_BYTE, peer, 0, ranks_,
                       &requests.emplace_back());
    });
  }
  CheckMpi(MPI_Waitall(static_cast<int>(requests.size()), requests.data(),
                       MPI_STATUSES_IGNORE));
}

void MpiWorld::Broadcast(Memory memory, int root) const {
  ForEachMessage(memory, [&](char* data, int bytes) {
    return MPI_Bcast(data, bytes, MPI_BYTE, root, ranks_);
  });
}

}  // namespace tapeflow::internal
