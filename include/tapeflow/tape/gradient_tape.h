// Reverse-mode differentiation of anything: this tape knows no tensor and no
// op.
//
// It is told of values by dense ids, and of ops by the ids that they read and
// made. ComputeGradient then visits the ops once, last to first, and leaves all
// arithmetic to a VSpace.

#ifndef TAPEFLOW_TAPE_GRADIENT_TAPE_H_
#define TAPEFLOW_TAPE_GRADIENT_TAPE_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace tapeflow {

// Ids count from 0, in the order of recording.
using TensorId = int64_t;
using OpId = int64_t;

// The id of an input that needs no gradient.
inline constexpr TensorId kUntracked = -1;
// The producer of a value that was watched.
inline constexpr OpId kWatched = -1;

// For each tensor id, the op that produced it.
using TensorTape = std::vector<OpId>;

// One recorded op. Its outputs have consecutive ids.
template <class BackwardFunction>
struct OpTapeEntry {
  BackwardFunction backward;
  size_t first_input = 0;  // In the tape's list of all input ids.
  TensorId first_output = 0;
  int32_t num_inputs = 0;
  int32_t num_outputs = 0;
};

// For each op id, what the sweep needs.
template <class BackwardFunction>
using OpTape = std::vector<OpTapeEntry<BackwardFunction>>;

// The vector space of gradients. A default-constructed Gradient is a symbolic
// zero, for which IsZero holds. A TapeTensor says enough of a value to make
// zeros and ones like it.
template <class Space, class Gradient, class BackwardFunction, class TapeTensor>
concept VSpace =
    requires(Space& space, Gradient gradient, const TapeTensor& like,
             BackwardFunction& backward, absl::Span<Gradient> gradients,
             absl::Span<const bool> wanted) {
      { space.IsZero(gradient) } -> std::convertible_to<bool>;
      { space.Zeros(like) } -> std::convertible_to<Gradient>;
      { space.Ones(like) } -> std::convertible_to<Gradient>;
      {
        space.Add(std::move(gradient), std::move(gradient))
      } -> std::convertible_to<Gradient>;
      // From the outputs' gradients, which it may move from, to the wanted
      // inputs'.
      space.CallBackward(backward, gradients, wanted, gradients);
      // Frees what `backward` saved.
      space.Release(backward);
    };

// For GradientTape::ComputeGradient.
struct SweepOptions {
  // Keeps what the ops saved, so that the tape can be swept again.
  bool persistent = false;
  // Gives a source that no gradient reached a symbolic zero, and not Zeros.
  bool symbolic_zeros = false;
};

// Call Watch for each source, RecordOperation for each op in the order in which
// they ran, and then ComputeGradient. For tensors, use Tape instead.
//
// `Allocator` supplies the arrays that grow with the tape. With the default,
// two of them are a TensorTape and an OpTape.
template <class Gradient, class BackwardFunction, class TapeTensor,
          template <class> class Allocator = std::allocator>
class GradientTape {
  template <class T>
  using Array = std::vector<T, Allocator<T>>;

 public:
  GradientTape() {
    constexpr size_t kRoomAtFirst = 32;
    tensor_tape_.reserve(kRoomAtFirst);
    tensors_.reserve(kRoomAtFirst);
    op_tape_.reserve(kRoomAtFirst);
    input_ids_.reserve(kRoomAtFirst);
  }

  // A new id for a value that gradients can be taken by.
  TensorId Watch(TapeTensor tensor) {
    return AddTensor(kWatched, std::move(tensor));
  }

  // Records an op, whose inputs may be kUntracked. Gives the id of the first
  // output; the others follow it.
  TensorId RecordOperation(absl::Span<const TensorId> inputs,
                           absl::Span<const TapeTensor> outputs,
                           BackwardFunction backward) {
    const auto first_output = static_cast<TensorId>(tensors_.size());
    const size_t first_input = input_ids_.size();
    for (const TensorId input : inputs) input_ids_.push_back(input);
    for (const TapeTensor& output : outputs)
      AddTensor(static_cast<OpId>(op_tape_.size()), output);
    op_tape_.push_back({std::move(backward), first_input, first_output,
                        static_cast<int32_t>(inputs.size()),
                        static_cast<int32_t>(outputs.size())});
    return first_output;
  }

  // What has been recorded so far.
  const TapeTensor& tensor(TensorId id) const { return tensors_[id]; }
  const Array<OpId>& tensor_tape() const { return tensor_tape_; }
  const Array<OpTapeEntry<BackwardFunction>>& op_tape() const {
    return op_tape_;
  }
  absl::Span<const TensorId> InputsOf(
      const OpTapeEntry<BackwardFunction>& entry) const {
    return {input_ids_.data() + entry.first_input,
            static_cast<size_t>(entry.num_inputs)};
  }

  // The gradient of Σ ⟨output_gradients[i], targets[i]⟩ by each source, which
  // may be any id. No output gradients at all means ones. A target may be
  // kUntracked, and then adds nothing.
  template <VSpace<Gradient, BackwardFunction, TapeTensor> Space>
  std::vector<Gradient> ComputeGradient(
      Space& space, absl::Span<const TensorId> targets,
      absl::Span<const TensorId> sources,
      absl::Span<const Gradient> output_gradients = {},
      SweepOptions options = {}) {
    Sweep<Space> sweep = {space, MarkPathsFrom(sources),
                          Array<Gradient>(tensors_.size())};
    for (size_t i = 0; i < targets.size(); ++i) {
      if (targets[i] == kUntracked) continue;
      sweep.Accumulate(targets[i], output_gradients.empty()
                                       ? space.Ones(tensors_[targets[i]])
                                       : Gradient(output_gradients[i]));
    }
    for (auto entry = op_tape_.rbegin(); entry != op_tape_.rend(); ++entry) {
      sweep.Visit(*entry, InputsOf(*entry));
      if (!options.persistent) space.Release(entry->backward);
    }
    std::vector<Gradient> result;
    result.reserve(sources.size());
    for (const TensorId source : sources) {
      const Gradient& adjoint = sweep.adjoints[source];
      result.push_back(space.IsZero(adjoint) && !options.symbolic_zeros
                           ? space.Zeros(tensors_[source])
                           : adjoint);
    }
    return result;
  }

 private:
  using Entry = OpTapeEntry<BackwardFunction>;

  enum class Role : uint8_t { kUnrelated, kFollowsSource, kSource };

  template <class Space>
  struct Sweep {
    Space& space;
    Array<Role> roles;
    Array<Gradient> adjoints;
    // Reused from op to op, and all zeros between them.
    std::vector<Gradient> input_gradients = {};
    absl::InlinedVector<bool, 16> wanted = {};

    void Accumulate(TensorId id, Gradient&& gradient) {
      if (space.IsZero(gradient)) return;
      Gradient& adjoint = adjoints[id];
      adjoint = space.IsZero(adjoint)
                    ? std::move(gradient)
                    : space.Add(std::move(adjoint), std::move(gradient));
    }

    void Visit(Entry& entry, absl::Span<const TensorId> inputs) {
      const absl::Span<Gradient> outputs(&adjoints[entry.first_output],
                                         entry.num_outputs);
      const Role* output_roles = &roles[entry.first_output];
      bool reached = false;
      bool makes_source = false;
      for (size_t i = 0; i < outputs.size(); ++i) {
        reached |= !space.IsZero(outputs[i]);
        makes_source |= output_roles[i] == Role::kSource;
      }
      if (!reached) return;
      if (makes_source) {
        // These adjoints are results of the sweep, and the op may move from
        // what it gets, so it gets copies.
        std::vector<Gradient> copies(outputs.begin(), outputs.end());
        return Propagate(entry, inputs, absl::MakeSpan(copies));
      }
      Propagate(entry, inputs, outputs);
    }

    void Propagate(Entry& entry, absl::Span<const TensorId> inputs,
                   absl::Span<Gradient> outputs) {
      const size_t count = inputs.size();
      if (count > input_gradients.size()) {
        input_gradients.resize(count + 2);
        wanted.resize(count + 2);
      }
      bool any_wanted = false;
      for (size_t i = 0; i < count; ++i) {
        wanted[i] =
            inputs[i] != kUntracked && roles[inputs[i]] != Role::kUnrelated;
        any_wanted |= wanted[i];
      }
      if (any_wanted) {
        space.CallBackward(entry.backward, outputs,
                           absl::MakeConstSpan(wanted.data(), count),
                           absl::MakeSpan(input_gradients.data(), count));
      }
      for (Gradient& output : outputs) output = Gradient();
      for (size_t i = 0; i < count; ++i) {
        Gradient gradient = std::exchange(input_gradients[i], Gradient());
        if (wanted[i]) Accumulate(inputs[i], std::move(gradient));
      }
    }
  };

  TensorId AddTensor(OpId producer, TapeTensor tensor) {
    tensor_tape_.push_back(producer);
    tensors_.push_back(std::move(tensor));
    return static_cast<TensorId>(tensors_.size()) - 1;
  }

  // A gradient is worth computing only for what depends on a source.
  Array<Role> MarkPathsFrom(absl::Span<const TensorId> sources) const {
    Array<Role> roles(tensors_.size(), Role::kUnrelated);
    for (const TensorId source : sources) roles[source] = Role::kSource;
    for (size_t id = 0; id < roles.size(); ++id) {
      if (roles[id] == Role::kSource || tensor_tape_[id] == kWatched) continue;
      for (const TensorId input : InputsOf(op_tape_[tensor_tape_[id]])) {
        if (input == kUntracked || roles[input] == Role::kUnrelated) continue;
        roles[id] = Role::kFollowsSource;
        break;
      }
    }
    return roles;
  }

  Array<OpId> tensor_tape_;
  Array<Entry> op_tape_;
  Array<TapeTensor> tensors_;
  Array<TensorId> input_ids_;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_TAPE_GRADIENT_TAPE_H_
