#include "src/backends/cpu/x86/register_allocator.h"

#include <bit>
#include <utility>

namespace tapeflow::internal::x86 {
namespace {

constexpr uint32_t BitOf(int where) { return uint32_t{1} << where; }

}  // namespace

RegisterAllocator::RegisterAllocator(Routine& routine)
    : routine_(routine),
      num_registers_(routine.uses_avx512 ? 32 : 16),
      usable_((~Registers{0} >> (32 - num_registers_)) & ~BitOf(kTemporary)),
      free_(usable_) {}

int32_t RegisterAllocator::NewValue(Memory home) {
  values_.push_back({home});
  return static_cast<int32_t>(values_.size() - 1);
}

int32_t RegisterAllocator::NewPinnedValue() {
  const auto where = static_cast<int8_t>(std::bit_width(usable_) - 1);
  free_ = usable_ &= ~BitOf(where);
  const int32_t value = NewValue();
  values_[value].where = where;
  values_[value].is_pinned = true;
  return value;
}

void RegisterAllocator::LookAhead(const std::vector<Step>& block) {
  futures_.resize(block.size());
  for (auto at = static_cast<int32_t>(block.size()); at-- > 0;) {
    const Step& step = block[at];
    if (step.result >= 0)
      futures_[at].result =
          std::exchange(values_[step.result].next_read, kNever);
    for (int i = 0; i < 3 && step.operands[i] >= 0; ++i)
      futures_[at].operands[i] = values_[step.operands[i]].next_read;
    for (int i = 0; i < 3 && step.operands[i] >= 0; ++i)
      values_[step.operands[i]].next_read = at;
  }
}

// Each value dies at its last read, so a block leaves every register free.
void RegisterAllocator::Allocate(const std::vector<Step>& block) {
  LookAhead(block);
  for (now_ = 0; now_ < std::ssize(block); ++now_)
    Translate(block[now_], futures_[now_]);
}

void RegisterAllocator::Translate(const Step& step, const Future& future) {
  MachineInstruction out = {.code = step.code,
                            .memory = step.memory,
                            .lanes = step.lanes,
                            .immediate = step.immediate};
  const auto [a, b, c] = step.operands;
  in_use_ = 0;
  for (const int32_t operand : step.operands) {
    if (operand >= 0 && values_[operand].where >= 0)
      in_use_ |= BitOf(values_[operand].where);
  }
  if (step.code == Code::kCall) {
    for (Registers held = usable_ & ~free_; held != 0; held &= held - 1)
      Evict(static_cast<int8_t>(std::countr_zero(held)));
  } else if (IsMulAdd(step.code)) {
    PlaceMulAdd(step, future, out);
  } else if (step.code == Code::kSelect) {
    out.first = InRegister(a);
    out.second = InRegister(c);
    PlaceLast(b, future.operands[1], out);
  } else if (step.code == Code::kLookUp) {
    out.first = InRegister(b);
    PlaceLast(c, future.operands[2], out);
    out.result = Consume(a, future.operands[0] == kNever);
  } else if (b >= 0) {
    PlaceBinary(step, future, out);
  } else if (step.code == Code::kMove || step.code == Code::kSqrt) {
    PlaceLast(a, future.operands[0], out);
  } else if (a >= 0) {
    out.first = InRegister(a);
  }

  // An instruction reads before it writes, so its result may take the register
  // of an operand. A spill for the result comes before it, and so may not take
  // the slot of one.
  for (int i = 0; i < 3 && step.operands[i] >= 0; ++i) {
    Value& operand = values_[step.operands[i]];
    operand.next_read = future.operands[i];
    if (operand.next_read == kNever) Free(operand);
  }
  in_use_ = 0;
  if (step.result >= 0 && out.result < 0) {
    const Value& result = values_[step.result];
    out.result = result.is_pinned ? result.where : TakeRegister();
  }
  routine_.instructions.push_back(out);
  for (int i = 0; i < 3 && step.operands[i] >= 0; ++i) {
    Value& operand = values_[step.operands[i]];
    if (operand.next_read == kNever && std::exchange(operand.is_spilled, false))
      free_slots_.push_back(operand.home.displacement);
  }
  if (step.result < 0) return;

  Value& result = values_[step.result];
  result.next_read = future.result;
  if (result.is_pinned) return;
  result.where = out.result;
  occupants_[out.result] = step.result;
  free_ &= ~BitOf(out.result);
  if (result.home.exists()) Save(out.result, result.home);
  if (result.next_read == kNever) Free(result);
}

void RegisterAllocator::PlaceBinary(const Step& step, const Future& future,
                                    MachineInstruction& out) {
  const bool swaps = step.code <= Code::kXor &&
                     values_[step.operands[0]].where < 0 &&
                     (values_[step.operands[1]].where >= 0 ||
                      future.operands[1] < future.operands[0]);
  const int last = swaps ? 0 : 1;
  out.first = InRegister(step.operands[1 - last]);
  PlaceLast(step.operands[last], future.operands[last], out);
}

void RegisterAllocator::PlaceMulAdd(const Step& step, const Future& future,
                                    MachineInstruction& out) {
  const auto is_held = [&](int i) {
    return values_[step.operands[i]].where >= 0;
  };
  const auto is_free_to_take = [&](int i) {
    return is_held(i) && future.operands[i] == kNever &&
           !values_[step.operands[i]].is_pinned;
  };
  // Which operand it writes over, and which of the others may be in memory.
  const int taken = is_free_to_take(2)   ? 2
                    : is_free_to_take(0) ? 0
                    : is_free_to_take(1) ? 1
                    : !is_held(2)        ? 2
                    : !is_held(1)        ? 1
                                         : 0;
  int first = taken == 0 ? 1 : 0;
  int last = taken == 2 ? 1 : 2;
  if (!is_held(first) && is_held(last)) std::swap(first, last);
  out.immediate = taken == 2  ? MachineInstruction::kOntoSum
                  : last == 2 ? MachineInstruction::kTimesFirst
                              : MachineInstruction::kTimesLast;
  out.first = InRegister(step.operands[first]);
  PlaceLast(step.operands[last], future.operands[last], out);
  out.result = Consume(step.operands[taken], future.operands[taken] == kNever);
}

int8_t RegisterAllocator::InRegister(int32_t value) {
  if (values_[value].where < 0) {
    const int8_t where = TakeRegister();
    Move(where, values_[value]);
    values_[value].where = where;
    occupants_[where] = value;
  }
  return values_[value].where;
}

void RegisterAllocator::PlaceLast(int32_t value, int32_t next_read,
                                  MachineInstruction& out) {
  // A load of its own pays if the value is soon read again, and pushes none
  // out.
  constexpr int32_t kSoon = 24;
  if (next_read - now_ <= kSoon && std::popcount(free_) > 1) InRegister(value);
  out.last = values_[value].where;
  if (out.last < 0) out.memory = values_[value].home;
}

int8_t RegisterAllocator::Consume(int32_t value, bool dies) {
  if (dies && values_[value].where >= 0 && !values_[value].is_pinned)
    return values_[value].where;
  const int8_t where = TakeRegister();
  Move(where, values_[value]);
  return where;
}

int8_t RegisterAllocator::TakeRegister() {
  if (free_ == 0) {
    int8_t victim = -1;
    int64_t best = -1;
    for (Registers held = usable_ & ~in_use_; held != 0; held &= held - 1) {
      const auto where = static_cast<int8_t>(std::countr_zero(held));
      const Value& value = values_[occupants_[where]];
      // One that is in memory already needs no store.
      const int64_t gain =
          int64_t{value.next_read - now_} * (value.home.exists() ? 4 : 1);
      if (gain <= best) continue;
      victim = where;
      best = gain;
    }
    Evict(victim);
  }
  const auto where = static_cast<int8_t>(std::countr_zero(free_));
  free_ &= ~BitOf(where);
  in_use_ |= BitOf(where);
  return where;
}

void RegisterAllocator::Evict(int8_t where) {
  Value& value = values_[occupants_[where]];
  if (!value.home.exists()) {
    if (free_slots_.empty()) free_slots_.push_back(routine_.Reserve(1));
    value.home = {Memory::kFrame, free_slots_.back()};
    value.is_spilled = true;
    free_slots_.pop_back();
    Save(where, value.home);
  }
  Free(value);
}

void RegisterAllocator::Free(Value& value) {
  if (value.where < 0 || value.is_pinned) return;
  free_ |= BitOf(value.where);
  value.where = -1;
}

void RegisterAllocator::Move(int8_t to, const Value& from) {
  routine_.instructions.push_back(
      {.code = Code::kMove,
       .result = to,
       .last = from.where,
       .memory = from.where < 0 ? from.home : Memory()});
}

void RegisterAllocator::Save(int8_t from, Memory to) {
  routine_.instructions.push_back(
      {.code = Code::kStore,
       .first = from,
       .memory = to,
       .lanes = {routine_.element_bytes(), 0,
                 static_cast<int8_t>(routine_.lanes())}});
}

}  // namespace tapeflow::internal::x86
