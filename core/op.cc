#include "core/op.h"

#include <algorithm>
#include <unordered_map>

#include "core/ops/ops.h"

namespace assay {
namespace {

constexpr const OpDef* kOps[] = {
#define ASSAY_OP(Name) &op::k##Name,
#include "core/ops/ops.def"
#undef ASSAY_OP
};

std::string_view take_word(std::string_view& words) {
  const std::string_view word = words.substr(0, words.find(' '));
  words.remove_prefix(std::min(words.size(), word.size() + 1));
  return word;
}

}  // namespace

std::string_view OpDef::input_name(size_t position) const {
  std::string_view rest = inputs, word;
  for (size_t i = 0; i <= position && !rest.empty(); ++i) word = take_word(rest);
  return word.substr(0, word.find_first_of("?."));
}

bool OpDef::accepts_input_count(size_t count) const {
  size_t required = 0, most = 0;
  for (std::string_view rest = inputs; !rest.empty(); ++most) {
    const char last = take_word(rest).back();
    // A variadic input may be empty unless it is the only one.
    if (last == '.') return count >= std::max<size_t>(required, 1);
    if (last != '?') ++required;
  }
  return count >= required && count <= most;
}

std::string_view OpDef::find_attribute(std::string_view name) const {
  for (std::string_view rest = attributes; !rest.empty();) {
    if (const std::string_view word = take_word(rest); word == name) return word;
  }
  return {};
}

const OpDef* find_op(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const OpDef*> table;
    for (const OpDef* op : kOps) table[op->name] = op;
    return table;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

}  // namespace assay
