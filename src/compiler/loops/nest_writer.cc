#include "src/compiler/loops/nest_writer.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "src/compiler/node_kinds.h"

namespace tapeflow::internal::loops {

int32_t NestWriter::Add(const Instruction& instruction, const Access* access) {
  nest_.body.push_back(instruction);
  if (access != nullptr) {
    nest_.body.back().access = static_cast<int32_t>(nest_.accesses.size());
    nest_.accesses.push_back(*access);
  }
  return static_cast<int32_t>(nest_.body.size() - 1);
}

int32_t NestWriter::Constant(DType dtype, uint64_t bits) {
  return Add({.opcode = Opcode::kConstant, .dtype = dtype, .bits = bits});
}

int32_t NestWriter::Padding(DType dtype) {
  return Add({.opcode = Opcode::kConstant, .dtype = dtype, .is_padding = true});
}

bool NestWriter::Clip(PerLoop<Range>& bounds) const {
  for (int loop = 0; loop < nest_.depth(); ++loop) {
    Range& range = bounds[loop];
    range.begin = std::max<int64_t>(range.begin, 0);
    if (range.begin >= std::min(range.end, nest_.extents[loop])) return false;
    if (range.end >= nest_.extents[loop]) range.end = Range().end;
  }
  return true;
}

int32_t NestWriter::Load(DType dtype, Access access) {
  if (!Clip(access.bounds)) return Constant(dtype, 0);
  return Add({Opcode::kLoad, dtype}, &access);
}

int32_t NestWriter::Inside(const PerLoop<Range>& bounds) {
  Access access = {.bounds = bounds};
  if (!Clip(access.bounds)) return Constant(DType::kBool, 0);
  if (!access.is_bounded()) return Constant(DType::kBool, 1);
  return Add({Opcode::kInside, DType::kBool}, &access);
}

bool NestWriter::IsNumber(int32_t value, double number) const {
  const Instruction& constant = nest_.body[value];
  return constant.opcode == Opcode::kConstant && !IsNarrow(constant.dtype) &&
         VisitDType(constant.dtype, [&]<class T>(T element) {
           std::memcpy(&element, &constant.bits, sizeof(T));
           return static_cast<double>(element) == number;
         });
}

int32_t NestWriter::Folded(const OpDef& op,
                           const std::array<int32_t, 3>& operands) const {
  const auto [a, b, c] = operands;
  const auto is_padding = [&](int32_t x) { return nest_.body[x].is_padding; };
  if (&op == &kWhere) return IsNumber(a, 1) ? b : IsNumber(a, 0) ? c : -1;
  if (&op == &DefOf<formula::Add>())
    return is_padding(a) ? b : is_padding(b) ? a : -1;
  if (&op == &DefOf<formula::Sub>()) return is_padding(b) ? a : -1;
  if (&op == &DefOf<formula::Neg>()) return is_padding(a) ? a : -1;
  if (&op == &DefOf<formula::Mul>())
    return IsNumber(a, 1) ? b : IsNumber(b, 1) ? a : -1;
  if (&op == &DefOf<formula::ChainMul>())
    return is_padding(a) ? a : is_padding(b) ? b : -1;
  return -1;
}

int32_t NestWriter::Apply(const OpDef& op, DType dtype,
                          std::array<int32_t, 3> operands) {
  const int32_t known = Folded(op, operands);
  return known >= 0 ? known : Add({Opcode::kApply, dtype, operands, &op});
}

void NestWriter::Write(const Access& access, int32_t value, const OpDef* op) {
  Add({op == nullptr ? Opcode::kStore : Opcode::kReduce,
       nest_.body[value].dtype,
       {value, -1, -1},
       op},
      &access);
}

// A leaf, and a product that one sum takes, wait for their first reader, so
// that they do not fill the registers.
Nest NestWriter::Finish() && {
  const std::vector<Instruction>& body = nest_.body;
  std::vector<int32_t> uses(body.size());
  std::vector<bool> is_added(body.size());
  for (size_t id = body.size(); id-- > 0;) {
    if (uses[id] == 0 && !body[id].writes()) continue;
    for (int i = 0; i < body[id].arity(); ++i) {
      ++uses[body[id].operands[i]];
      is_added[body[id].operands[i]] = body[id].op == &DefOf<formula::Add>();
    }
  }
  NestWriter kept(nest_.extents);
  kept.nest_.body.reserve(body.size());
  std::vector<int32_t> places(body.size(), -1);
  const auto keep = [&](const auto& self, int32_t id) -> int32_t {
    if (places[id] >= 0) return places[id];
    Instruction copy = body[id];
    for (int i = 0; i < copy.arity(); ++i)
      copy.operands[i] = self(self, copy.operands[i]);
    return places[id] = kept.Add(
               copy, copy.access < 0 ? nullptr : &nest_.accesses[copy.access]);
  };
  for (int32_t id = 0; id < std::ssize(body); ++id) {
    const Instruction& each = body[id];
    const bool is_term = uses[id] == 1 && is_added[id] &&
                         (each.op == &DefOf<formula::Mul>() ||
                          each.op == &DefOf<formula::ChainMul>());
    if (each.writes() || (uses[id] > 0 && each.arity() > 0 && !is_term))
      keep(keep, id);
  }
  return std::move(kept.nest_);
}

Nest PartOf(const Nest& nest, const PerLoop<int64_t>& corner, Dims extents) {
  NestWriter part(std::move(extents));
  std::vector<int32_t> places;
  places.reserve(nest.body.size());
  for (Instruction each : nest.body) {
    for (int i = 0; i < each.arity(); ++i)
      each.operands[i] = places[each.operands[i]];
    Access access;
    if (each.access >= 0) access = nest.accesses[each.access];
    for (int loop = 0; each.access >= 0 && loop < nest.depth(); ++loop) {
      access.offset += access.strides[loop] * corner[loop];
      access.bounds[loop].begin -= corner[loop];
      access.bounds[loop].end -= corner[loop];
    }
    if (each.writes()) {
      access.bounds = {};
      part.Write(access, each.operands[0], each.op);
    }
    places.push_back(
        each.writes()                    ? -1
        : each.opcode == Opcode::kLoad   ? part.Load(each.dtype, access)
        : each.opcode == Opcode::kInside ? part.Inside(access.bounds)
        : each.opcode == Opcode::kApply
            ? part.Apply(*each.op, each.dtype, each.operands)
        : each.is_padding ? part.Padding(each.dtype)
                          : part.Constant(each.dtype, each.bits));
  }
  return std::move(part).Finish();
}

}  // namespace tapeflow::internal::loops
