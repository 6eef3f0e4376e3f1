#pragma once

#include <string_view>

#include "formats/common/expr.h"

/// Ops that several formats have and the core does not, lowered to core ops. Lengths may be unknown unless a comment
/// says otherwise; most need a known rank. Axes may be negative.
namespace assay::composite {

// Shapes and indices.

/// begin, begin + 1, ..., end - 1.
Dims axis_range(int64_t begin, int64_t end);
/// An i64 vector that joins numbers, integer scalars and integer vectors.
Value* join_dims(Builder& b, std::initializer_list<Expr::Operand> parts);
/// The product of the lengths of axes [begin, end), as an i64 scalar.
Value* count_of(Builder& b, Value* x, int64_t begin, int64_t end);
/// The i64 vector 0, 1, ..., length - 1, for a one-element integer.
Value* iota(Builder& b, Value* length);
/// All the axes of `x`, as an i64 vector. The rank may be unknown.
Value* all_axes(Builder& b, Value* x);
/// A vector, shaped so that it broadcasts along `axis` of a tensor of rank `rank`. A scalar stays as it is.
Value* along_axis(Builder& b, Value* vector, int64_t axis, int rank);
/// The permutation that takes axis `from` out and puts it back so that it is axis `to`, and the transposition by it.
Dims axis_move(int rank, int64_t from, int64_t to);
Value* move_axis(Builder& b, Value* x, int64_t from, int64_t to);
/// Joins the axes before `axis`, and those from it on, into a matrix. `axis` may equal the rank.
Value* flatten(Builder& b, Value* x, int64_t axis);

// Movement.

/// A new `axis` of length `depth`: `on` at each index and `off` elsewhere. Indices outside [0, depth) give only `off`.
Value* one_hot(Builder& b, Value* indices, Value* depth, Value* on, Value* off, int64_t axis);

/// Which part of a channel's number varies slowest: the position in the block (TensorFlow, ONNX's DCR) or the depth.
enum class BlockOrder { blocks_first, depth_first };
/// Of x[N, C, ...], or with `channels_last` of x[N, ..., C].
Value* depth_to_space(Builder& b, Value* x, int64_t block, BlockOrder order, bool channels_last = false);
Value* space_to_depth(Builder& b, Value* x, int64_t block, BlockOrder order, bool channels_last = false);
/// `blocks` applies to axes 1, 2, and so on; `before` and `after` are integer vectors of the same length, the pads or
/// the crops. Later axes stay as they are.
Value* space_to_batch(Builder& b, Value* x, const Dims& blocks, Value* before, Value* after);
Value* batch_to_space(Builder& b, Value* x, const Dims& blocks, Value* before, Value* after);

/// Zeroes the elements of the last two axes whose column - row lies outside [lowest, highest]. These are one-element
/// integers; null sets no bound.
Value* keep_diagonals(Builder& b, Value* x, Value* lowest, Value* highest);
/// For each position i of `batch_axis`, reverses the first `lengths[i]` positions of `time_axis`.
Value* reverse_sequence(Builder& b, Value* x, Value* lengths, int64_t batch_axis, int64_t time_axis);

// Arithmetic.

/// In the type that a formula of several steps is best computed in: f32 for narrower floats, and f64 for integers.
Expr as_real(Builder& b, Value* x);

/// NumPy's einsum, with ellipses, diagonals and implicit outputs. Contractions become matrix products.
Value* einsum(Builder& b, std::string_view equation, const Values& operands);

/// `axes` is an integer vector, as for ReduceSum.
Value* reduce_l1(Builder& b, Value* x, Value* axes, bool keep_dims);
Value* reduce_l2(Builder& b, Value* x, Value* axes, bool keep_dims);
Value* reduce_sum_square(Builder& b, Value* x, Value* axes, bool keep_dims);
Value* reduce_log_sum_exp(Builder& b, Value* x, Value* axes, bool keep_dims);

/// gamma * (x > 0 ? x : alpha * (exp(x) - 1))
Value* selu(Builder& b, Value* x, double alpha = 1.6732632423543772, double gamma = 1.0507009873554805);
Value* mish(Builder& b, Value* x);
Value* softsign(Builder& b, Value* x);
Value* is_finite(Builder& b, Value* x);

/// x / (bias + alpha * s)^beta, where s sums the squares from `before` positions below to `after` above, along `axis`.
/// ONNX and OpenVINO divide their alpha by the window's size; TensorFlow does not.
Value* local_response_norm(Builder& b, Value* x, int64_t axis, int64_t before, int64_t after, double bias, double alpha,
                           double beta);
/// Of x[N, C, ...]. Scale and bias have one entry per channel.
Value* instance_norm(Builder& b, Value* x, Value* scale, Value* bias, double epsilon);
Value* group_norm(Builder& b, Value* x, int64_t groups, Value* scale, Value* bias, double epsilon);
/// x / sqrt(mean(x^2) + epsilon), over the axes from `axis` on.
Value* rms_norm(Builder& b, Value* x, int64_t axis, double epsilon);

struct AttentionOptions {
  Value* mask = nullptr;   ///< Broadcasts to the scores: a float that is added, or a boolean that is true to attend.
  Value* scale = nullptr;  ///< A scalar; null for 1 / sqrt(D).
  bool causal = false;     ///< Query i sees keys 0 to i.
};
/// softmax(scale * q k^T + mask) v, for q[..., L, D], k[..., S, D] and v[..., S, E].
Value* attention(Builder& b, Value* q, Value* k, Value* v, const AttentionOptions& options = {});
/// 1 / sqrt(D), as a scalar of the type of q[..., D].
Value* attention_scale(Builder& b, Value* q);

}  // namespace assay::composite
