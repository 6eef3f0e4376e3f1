#include "formats/tensorflow/regions.h"

namespace assay::tf {
namespace {

void require_same_kinds(const Data& a, const Data& b) {
  if (a.size() != b.size()) fail("one path gives {} values, and another {}", a.size(), b.size());
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].definition != b[i].definition || (a[i].value == nullptr) != (b[i].value == nullptr)) {
      fail("value {} is a string or a handle that depends on the path taken, which is not supported", i);
    }
  }
}

// The entries of `data` that are tensors or lists, but for those marked in `fixed`.
Values values_in(const Data& data, const std::vector<bool>& fixed) {
  Values values;
  for (size_t i = 0; i < data.size(); ++i) {
    if (data[i].value != nullptr && !fixed[i]) values.push_back(data[i].value);
  }
  return values;
}

// The inverse of `values_in`.
Data with_values(Data data, const std::vector<bool>& fixed, const Values& values) {
  auto next = values.begin();
  for (size_t i = 0; i < data.size(); ++i) {
    if (data[i].value != nullptr && !fixed[i]) data[i].value = *next++;
  }
  return data;
}

Data build_if(Builder& b, Value* condition, FunctionRef<Data(Builder&)> on_true, FunctionRef<Data(Builder&)> on_false) {
  std::optional<Data> kinds;
  const auto build = [&](Builder& inner, FunctionRef<Data(Builder&)> side) {
    const Data results = side(inner);
    require_same_kinds(kinds.value_or(results), results);
    kinds = results;
    return values_in(results, std::vector<bool>(results.size()));
  };
  const Values outputs = b.branch(
      condition, [&](Builder& inner) { return build(inner, on_true); },
      [&](Builder& inner) { return build(inner, on_false); });
  const Data& results = kinds.value();
  return with_values(results, std::vector<bool>(results.size()), outputs);
}

// Halves the sides in [first, end), so that many do not nest deeply.
Data build_sides(Builder& b, Value* index, int first, int end, FunctionRef<Data(Builder&, int)> side) {
  if (end - first == 1) return side(b, first);
  const int middle = (first + end) / 2;
  return build_if(
      b, Expr(b, index) < middle, [&](Builder& inner) { return build_sides(inner, index, first, middle, side); },
      [&](Builder& inner) { return build_sides(inner, index, middle, end, side); });
}

}  // namespace

Data build_while(Builder& b, const Data& initial, const std::vector<bool>& is_invariant,
                 FunctionRef<Value*(Builder&, const Data&)> condition, FunctionRef<Data(Builder&, const Data&)> body) {
  const Origins own = b.origins;
  Value* first = condition(b, initial);
  b.origins = own;
  const LoopInputs inputs{.condition = first, .carried = values_in(initial, is_invariant)};
  const Values last = b.loop(inputs, [&](Builder& inner, const LoopArguments& arguments) {
    const Data next = body(inner, with_values(initial, is_invariant, arguments.carried));
    require_same_kinds(initial, next);
    return LoopResults{.condition = condition(inner, next), .carried = values_in(next, is_invariant)};
  });
  return with_values(initial, is_invariant, last);
}

Data build_choice(Builder& b, Value* selector, int count, FunctionRef<Data(Builder&, int)> side) {
  if (count == 0) fail("there is no branch to choose");
  if (selector->dtype() == DType::boolean && count == 2) {
    return build_if(
        b, selector, [&](Builder& inner) { return side(inner, 1); }, [&](Builder& inner) { return side(inner, 0); });
  }
  if (!is_integer(selector->dtype())) fail("a branch cannot be chosen by {}", selector->type());
  const Expr index(b, selector);
  return build_sides(b, index.where(index >= 0, count - 1), 0, count, side);
}

}  // namespace assay::tf
