#include "runtime/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/kernels/gemm.h"
#include "core/kernels/reductions.h"
#include "core/kernels/row_program.h"
#include "core/parallel.h"
#include "core/signature.h"
#include "passes/match.h"
#include "passes/permutation.h"

namespace assay {
namespace {

constexpr int64_t kScoreBytes = 96 << 10;  // Two blocks of scores and a head's keys and values fit the second cache.
constexpr size_t kMaxSteps = 4;
constexpr int kSides = 3;  // The first input after q, k and v.

// The ops that may adjust the scores. An attribute lists each step as a position here, and that of the scores among
// its inputs; the other inputs follow q, k and v in order.
constexpr const OpDef* kAdjustments[] = {&op::kAdd, &op::kSub, &op::kMul, &op::kDiv, &op::kMax, &op::kSelect};

// Where each head's matrix of one tensor lies.
struct Strided {
  Strided(const Dims& stored, const Dims& order)
      : dims(permuted(stored, order)), strides(permuted(strides_of(stored), order)) {
    for (size_t axis = 0; axis + 2 < dims.size(); ++axis) strides[axis] *= dims[axis] != 1;
  }
  Strided(Dims dims, Dims strides, std::nullopt_t) : dims(std::move(dims)), strides(std::move(strides)) {}

  int64_t rows() const { return dims[dims.size() - 2]; }
  int64_t columns() const { return dims.back(); }
  int64_t row_stride() const { return strides[strides.size() - 2]; }
  int64_t offset(const Dims& heads, int64_t head, int64_t row = 0) const {
    int64_t total = row * row_stride();
    for (size_t axis = heads.size(); axis-- > 0; head /= heads[axis]) total += head % heads[axis] * strides[axis];
    return total;
  }
  MatrixView matrix(const float* start) const { return {start, rows(), columns(), row_stride(), strides.back()}; }

  Dims dims, strides;
};

Strided operand(const Application& node, int i) {
  constexpr std::string_view kOrders[] = {"q", "k", "v"};
  return {node.shape(i).static_dims(), node.attrs.integers(kOrders[i])};
}

class AttentionKernel {
 public:
  explicit AttentionKernel(const Signature& signature)
      : q_(operand(signature, 0)),
        k_(operand(signature, 1)),
        v_(operand(signature, 2)),
        out_(signature.output_dims(), inverted(signature.attrs.integers("out"))),
        heads_(out_.dims.begin(), out_.dims.end() - 2),
        zeroes_nans_(signature.attrs.flag("zero_nans")) {
    const int64_t most_rows = std::max<int64_t>(kScoreBytes / 4 / k_.columns(), 24);
    blocks_ = (q_.rows() + most_rows - 1) / most_rows;
    block_rows_ = (q_.rows() + blocks_ - 1) / blocks_;
    Dims scores = out_.dims;
    scores.back() = k_.columns();
    for (int i = kSides; i < signature.input_count(); ++i) {
      sides_.emplace_back(scores, broadcast_strides(signature.dims(i), scores), std::nullopt);
    }
    if (sides_.empty()) return;
    adjust_.push_back(make_adjustment(signature, block_rows_));
    adjust_.push_back(make_adjustment(signature, q_.rows() - (blocks_ - 1) * block_rows_));
  }

  void operator()(Inputs inputs, Outputs outputs) const {
    const auto block_ns = static_cast<double>(block_rows_ * k_.columns() * (k_.rows() + v_.columns())) / 40;
    parallel_for(element_count(heads_) * blocks_, block_ns, [&](int64_t begin, int64_t end) {
      const SerialScope serial;
      const size_t key_bytes = PackedMatrix<float>::bytes_for(k_.rows(), k_.columns());
      const Scratch packed(key_bytes + PackedMatrix<float>::bytes_for(v_.rows(), v_.columns()));
      for (int64_t head = begin / blocks_; head * blocks_ < end; ++head) {
        const PackedMatrix<float> keys(k_.matrix(inputs[1]->data<float>() + k_.offset(heads_, head)),
                                       packed.as<char>());
        const PackedMatrix<float> values(v_.matrix(inputs[2]->data<float>() + v_.offset(heads_, head)),
                                         packed.as<char>() + key_bytes);
        for (int64_t item = std::max(begin, head * blocks_); item < std::min(end, (head + 1) * blocks_); ++item) {
          run_block(inputs, *outputs[0], keys, values, head, item % blocks_);
        }
      }
    });
  }

 private:
  RowProgram make_adjustment(const Signature& signature, int64_t rows) const {
    std::vector<RowProgram::Operand> operands = {{DType::f32, {k_.columns(), 1}}};
    for (size_t i = 0; i < sides_.size(); ++i) {
      operands.push_back(
          {signature.dtype(kSides + static_cast<int>(i)), {sides_[i].row_stride(), sides_[i].strides.back()}});
    }
    const Fact scores = Type{DType::f32, Dims{rows, k_.columns()}};
    const Dims& code = signature.attrs.integers("steps");
    std::vector<RowProgram::Step> steps;
    for (int next = 0, side = 0, previous = 0; next < std::ssize(code); next += 2) {
      const OpDef& op = *kAdjustments[code[next]];
      std::vector<int> arguments;
      std::vector<const Fact*> facts;
      for (int i = 0; !op.accepts_input_count(i); ++i) {
        facts.push_back(i == code[next + 1] ? &scores : &signature.input(kSides + side));
        arguments.push_back(i == code[next + 1] ? previous : ++side);
      }
      previous = static_cast<int>(operands.size() + steps.size());
      steps.push_back({op.row(Signature(op, Attributes(), facts, {&scores, 1})), arguments, DType::f32});
    }
    steps.back().output = 0;
    return {{rows, k_.columns()}, std::move(operands), std::move(steps)};
  }

  void run_block(Inputs inputs, Tensor& output, const PackedMatrix<float>& keys, const PackedMatrix<float>& values,
                 int64_t head, int64_t block) const {
    const int64_t first = block * block_rows_, rows = std::min(block_rows_, q_.rows() - first), length = k_.columns();
    const Scratch raw(rows * length * sizeof(float)), adjusted(rows * length * sizeof(float));
    auto* scores = raw.as<float>();
    multiply<float>({inputs[0]->data<float>() + q_.offset(heads_, head, first), rows, q_.row_stride()}, keys, scores,
                    length);
    if (!adjust_.empty()) {
      const void* operands[RowProgram::kMaxOperands] = {scores};
      for (size_t i = 0; i < sides_.size(); ++i) {
        const Tensor& side = *inputs[kSides + i];
        operands[1 + i] = side.bytes() + sides_[i].offset(heads_, head, first) * size_of(side.dtype());
      }
      void* const results[] = {scores = adjusted.as<float>()};
      adjust_[block == blocks_ - 1].run(operands, results);
    }
    softmax_rows(scores, scores, rows, length);
    for (int64_t row = 0; zeroes_nans_ && row < rows; ++row) {
      if (std::isnan(scores[row * length])) std::fill_n(scores + row * length, length, 0.F);  // One NaN fills its row.
    }
    multiply<float>({scores, rows, length}, values, output.mutable_data<float>() + out_.offset(heads_, head, first),
                    out_.row_stride());
  }

  Strided q_, k_, v_, out_;
  std::vector<Strided> sides_;
  Dims heads_;
  bool zeroes_nans_;
  int64_t blocks_, block_rows_;
  std::vector<RowProgram> adjust_;  // For a whole block of rows, and for the last one.
};

constinit const OpDef kAttention{
    .name = "Attention",
    .inputs = "q k v sides...",
    .attributes = "q k v out shape steps zero_nans",
    .traits = Trait::rounds,
    .infer = [](Inference& node) { node.add_output(DType::f32, node.attrs.integers("shape")); },
    .prepare = [](const Signature& signature) -> Kernel { return AttentionKernel(signature); },
    .flops =
        [](const Signature& signature) {
          const Strided k = operand(signature, 1), v = operand(signature, 2);
          const int64_t queries = element_count(signature.output_dims()) / v.columns();
          return 2 * static_cast<double>(queries) * static_cast<double>(k.columns() * (k.rows() + v.columns()));
        },
};

Dims in_order(int rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

bool is_plain_product(const Node* node, int rank) {
  const auto fits = [&](const Value* input) {
    return input->type().is_static() && input->rank() == rank && !input->shape().element_count().is(0);
  };
  return node && node->is(op::kMatMul) && node->inputs().size() == 2 && !node->attrs.flag("transpose_a") &&
         fits(node->input(0)) && fits(node->input(1));
}

// Reads through a Transpose. The rows of a left operand must stay dense.
Value* take_operand(const Node& product, int position, std::string_view name, Attributes& attrs) {
  Value* value = product.input(position);
  const int rank = value->rank();
  Dims order = in_order(rank);
  if (const Node* transpose = value->producer_if(op::kTranspose)) {
    if (const Dims moved = *permutation_of(value); position == 1 || moved.back() == rank - 1) {
      order = moved;
      value = transpose->input(0);
    }
  }
  if (position == 1 && product.attrs.flag("transpose_b")) std::swap(order[rank - 2], order[rank - 1]);
  attrs.set({name, order});
  return value;
}

// Follows the scores back to their product, and lists the steps on the way.
const Node* find_product(const Value* scores, size_t depth, Dims& steps, Values& sides) {
  const Node* node = scores->producer();
  if (!node || !scores->only_user()) return nullptr;
  if (is_plain_product(node, scores->rank())) return node;
  const auto* known = std::find(std::begin(kAdjustments), std::end(kAdjustments), &node->op());
  const auto is_static = [](const Value* input) { return input->type().is_static(); };
  if (known == std::end(kAdjustments) || depth == kMaxSteps ||
      !std::all_of(node->inputs().begin(), node->inputs().end(), is_static)) {
    return nullptr;
  }
  for (int i = 0; i < std::ssize(node->inputs()); ++i) {
    const Node* product =
        node->input(i)->type() == scores->type() ? find_product(node->input(i), depth + 1, steps, sides) : nullptr;
    if (!product) continue;
    steps.insert(steps.end(), {known - std::begin(kAdjustments), i});
    std::remove_copy(node->inputs().begin(), node->inputs().end(), std::back_inserter(sides), node->input(i));
    return product;
  }
  return nullptr;
}

// The result of Select(IsNan(p), 0, p), which exporters add for rows that are masked whole; otherwise null.
Value* without_nans(const Value* p) {
  if (p->uses().size() != 2) return nullptr;
  for (const Use use : p->uses()) {
    const Node& select = *use.node;
    const Node* test = select.is(op::kSelect) && use.position == 2 ? select.input(0)->producer_if(op::kIsNan) : nullptr;
    if (test && test->input(0) == p && test->output()->only_user() && is_all(select.input(1), 0) &&
        select.output()->shape() == p->shape()) {
      return select.output();
    }
  }
  return nullptr;
}

Outcome fuse(const Node& softmax, Patch& patch) {
  const Value* scores = softmax.input(0);
  if (!scores->type().is_static() || scores->dtype() != DType::f32 || scores->rank() < 3)
    return declined("no f32 heads");
  const int rank = scores->rank();
  if (normalize_axis(softmax.attrs.integer("axis"), rank) != rank - 1) return declined("it is not along the keys");

  const Value* cleaned = without_nans(softmax.output());
  const Value* weights = cleaned ? cleaned : softmax.output();
  const Node* second = weights->only_user();
  if (!is_plain_product(second, rank) || second->input(0) != weights) return declined("no product follows");
  Shape expected = scores->shape();
  expected.dims().back() = second->output()->shape()[-1];
  if (second->output()->shape() != expected) return declined("the values broadcast the scores");
  Dims steps;
  Values inputs(kSides);
  const Node* first = find_product(scores, 0, steps, inputs);
  if (!first) return declined("no product comes before");

  Attributes attrs = {{"steps", steps}, {"zero_nans", cleaned != nullptr}, {"out", in_order(rank)}};
  inputs[0] = take_operand(*first, 0, "q", attrs);
  inputs[1] = take_operand(*first, 1, "k", attrs);
  inputs[2] = take_operand(*second, 1, "v", attrs);
  Value* result = second->output();
  if (const Node* user = result->only_user(); user && user->is(op::kTranspose)) {
    if (const Dims order = *permutation_of(user->output()); order.back() == rank - 1) {
      attrs.set({"out", order});
      result = user->output();
    }
  }
  return patch.replace(result, patch.add(kAttention, inputs, attrs.set({"shape", result->shape().static_dims()})));
}

}  // namespace

void fuse_attention(Graph& graph) {
  static constexpr Rule kRules[] = {{.name = "fuse-attention", .root = &op::kSoftmax, .apply = fuse}};
  apply_rules(graph, kRules);
}

}  // namespace assay
