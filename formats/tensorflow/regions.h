#pragma once

#include "formats/tensorflow/op_table.h"

/// Loops and branches over data that need not all be tensors. Strings and handles must be the same on every path.
namespace assay::tf {

/// Runs `state = body(state)` as long as `condition(state)`, and returns the last state. The body must give back the
/// entries that are marked as invariant; they are not carried, so that what is known of them stays known.
Data build_while(Builder& b, const Data& initial, const std::vector<bool>& is_invariant,
                 FunctionRef<Value*(Builder&, const Data&)> condition, FunctionRef<Data(Builder&, const Data&)> body);

/// The results of one of `count` sides. `selector` is a boolean (false is side 0) or an index; one out of range means
/// the last side.
Data build_choice(Builder& b, Value* selector, int count, FunctionRef<Data(Builder&, int)> side);

}  // namespace assay::tf
