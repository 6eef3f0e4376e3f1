#pragma once

#include <optional>

#include "passes/rewrite.h"

/// What the rules for lists share.
namespace assay {

/// Each read retraces the writes before it, so following more of them would cost quadratic time.
inline constexpr int64_t kMaxTraced = 256;

/// The tensor whose rows a list is made of, if it comes straight from a ListUnstack; else null.
Value* unstacked(const Value* list);

/// What a ListSet, ListInsert or ListScatter writes.
Value* written_element(const Node& write);

/// `count` is a vector of one i64.
Value* append_zero_rows(Builder& builder, Value* rows, Value* count);

enum class Writes : uint8_t {
  in_place,  ///< Only writes that keep the length.
  growing,   ///< Also those that may lengthen the list.
};

/// The earliest list in reach, in the same graph, that `list` comes from by such writes alone, also through Loops and
/// Ifs.
Value* unwritten_list(Value* list, Writes writes);

/// Whether every tensor that fits the shape in one run has the same lengths.
bool is_uniform(const Shape& shape);

/// The node that makes all the change to a carried list or buffer, with nothing else in the body seeing it; else null.
const Node* only_write(const Node& loop, int carried);

/// How a Loop fills a new list, with one element per iteration.
enum class Filling : uint8_t {
  whole,
  backwards,
  part,  ///< From the start, but the trips may be more or fewer than the slots.
};
std::optional<Filling> filling_of(const Node& loop, const Node& write, const Node& reserve);

/// Copies of a node's regions.
Regions clone_regions(const Node& node);

/// Passes the tensor in place of each ListUnstack that a Loop's invariant or an If's input is, if `is_wanted` holds of
/// the input in every region.
Outcome unstack_inside(const Node& node, Patch& patch, bool (*is_wanted)(const Value*));

}  // namespace assay
