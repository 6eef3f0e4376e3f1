// RNN, GRU and LSTM layers. One product serves the inputs of all steps; each step then adds the recurrent one.
#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <sstream>

#include "core/kernels/gemm.h"
#include "core/kernels/row_kernel.h"
#include "core/ops/ops.h"
#include "core/ops/shape_rules.h"
#include "core/parallel.h"

namespace assay {
namespace {

enum Input { kX, kW, kR, kBias, kLengths, kH, kC, kPeepholes };
enum class Cell { rnn, gru, lstm };

Cell cell_of(const Application& node) { return static_cast<Cell>(choice_of(node, "cell", {"rnn", "gru", "lstm"})); }
int64_t gate_count(Cell cell) { return cell == Cell::rnn ? 1 : cell == Cell::gru ? 3 : 4; }

/// "HardSigmoid:0.2:0.5", say.
RowKernel parse_activation(const std::string& text, DType dtype) {
  std::istringstream fields(text);
  std::string field;
  std::getline(fields, field, ':');
  const OpDef* op = find_op(field);
  if (op == nullptr || op->row == nullptr || !op->accepts_input_count(1)) fail("there is no activation '{}'", field);
  Attributes attrs;
  for (const std::string_view name : {"alpha", "beta"}) {
    if (!std::getline(fields, field, ':')) break;
    double value = 0;
    const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
    if (error != std::errc() || *end != '\0') fail("the activation '{}' has a bad {}", text, name);
    attrs.set({name, value});
  }
  const Fact input = Type{dtype, Shape()};
  const std::array inputs = {&input};
  const std::vector<Fact> outputs = infer_types(*op, attrs, inputs);
  if (outputs[0].dtype() != dtype) fail("there is no activation '{}'", op->name);
  return op->row(Signature(*op, attrs, inputs, outputs));
}

std::vector<RowKernel> parse_activations(const Application& node, DType dtype) {
  constexpr std::string_view kDefaults[] = {"Tanh", "Sigmoid,Tanh", "Sigmoid,Tanh,Tanh"};
  const auto cell = static_cast<size_t>(cell_of(node));
  std::istringstream entries{std::string(node.attrs.text("activations", kDefaults[cell]))};
  std::vector<RowKernel> rows;
  for (std::string entry; std::getline(entries, entry, ',');) rows.push_back(parse_activation(entry, dtype));
  if (rows.size() != cell + 1) fail("this cell takes {} activations, but was given {}", cell + 1, rows.size());
  return rows;
}

void infer_recurrent(Inference& node) {
  const Cell cell = cell_of(node);
  if (node.has_input(kC) != (cell == Cell::lstm)) fail("an LSTM takes the input c, and no other cell does");
  node.require_float(kX);
  node.require_integer(kLengths);
  const DType dtype = node.common_dtype({kX, kW, kR, kBias, kH, kC, kPeepholes});
  parse_activations(node, DType::f32);
  if (!(node.attrs.real("clip", 0) >= 0)) fail("clip must not be negative");

  node.require_rank(kX, 3);
  node.require_rank(kR, 2);
  const Shape& x = node.shape(kX);
  const Dim batch = x[1], width = node.shape(kR)[1], gates = width * gate_count(cell);
  const Shape state = Shape::of({batch, width});
  const Shape wanted[] = {
      x,     Shape::of({gates, x[2]}), Shape::of({gates, width}), Shape::of({gates * 2}), Shape::of({batch}), state,
      state, Shape::of({width * 3})};
  for (int i = kW; i < node.input_count(); ++i) {
    if (!merge(node.shape(i), wanted[i])) fail("{} must have the shape {}", node.describe(i), wanted[i]);
  }
  node.add_output(dtype, Shape::of({x[0], batch, width}));
  node.add_output(dtype, state);
  if (cell == Cell::lstm) node.add_output(dtype, state);
}

/// Some rows of a weight matrix, as the right operand of a product: packed once if the matrix is constant.
template <class T>
class GateWeights {
 public:
  GateWeights(const Signature& signature, int input, int64_t first_row, int64_t rows)
      : input_(input), first_row_(first_row), rows_(rows), depth_(signature.dims(input)[1]) {
    if (const Tensor* weight = signature.weight(input)) {
      constant_ = signature.packed(input, fmt::format("gates {}+{}", first_row, rows), [&] { return pack(*weight); });
    }
  }

  PackedMatrix<T> get(Inputs in) const { return constant_ ? *constant_ : pack(*in[input_]); }

 private:
  PackedMatrix<T> pack(const Tensor& weight) const {
    return PackedMatrix<T>({weight.bytes() + first_row_ * depth_ * sizeof(T), depth_, rows_, 1, depth_});
  }

  int input_;
  int64_t first_row_, rows_, depth_;
  std::shared_ptr<const PackedMatrix<T>> constant_;
};

/// Elementwise arithmetic on the gates and states of one row of the batch.
template <class T>
class GateMath {
 public:
  GateMath(const Signature& signature, int64_t width)
      : width_(width), activations_(parse_activations(signature, dtype_of<T>())) {
    if (signature.attrs.has("clip")) limit_ = static_cast<T>(signature.attrs.real("clip"));
  }

  /// Clips and activates `gates` neighbouring gates in place.
  void activate(int which, T* x, int64_t gates = 1) const {
    if (limit_) {
      const T low = -*limit_;
      clip_(std::array<const void*, 3>{x, &low, &*limit_}.data(), operands(1, 2), x, gates * width_);
    }
    activations_[which](x, x, gates * width_);
  }
  void activate_unclipped(int which, const T* x, T* y) const { activations_[which](x, y, width_); }
  void multiply(const T* a, const T* b, T* y) const { apply(multiply_, {a, b}, y); }
  void subtract(const T* a, const T* b, T* y) const { apply(subtract_, {a, b}, y); }
  void multiply_add(const T* a, const T* b, const T* c, T* y) const { apply(multiply_add_, {a, b, c}, y); }

 private:
  void apply(const RowKernel& row, std::array<const void*, 3> inputs, T* y) const { row(inputs.data(), 0, y, width_); }

  int64_t width_;
  std::vector<RowKernel> activations_;
  std::optional<T> limit_;
  RowKernel clip_ = float_row("Clip", dtype_of<T>());
  RowKernel multiply_ = float_row("Mul", dtype_of<T>());
  RowKernel subtract_ = float_row("Sub", dtype_of<T>());
  RowKernel multiply_add_ = float_row("MultiplyAdd", dtype_of<T>());
};

template <class T>
class Layer {
 public:
  explicit Layer(const Signature& signature)
      : cell_(cell_of(signature)),
        steps_(signature.dims(kX)[0]),
        batch_(signature.dims(kX)[1]),
        width_(signature.dims(kR)[1]),
        gates_(gate_count(cell_) * width_),
        reverse_(signature.attrs.flag("reverse")),
        resets_last_(cell_ == Cell::gru && signature.attrs.flag("linear_before_reset")),
        is_coupled_(signature.attrs.flag("couple_input_forget")),
        math_(signature, width_),
        input_weights_(signature, kW, 0, gates_),
        state_weights_(signature, kR, 0, cell_ == Cell::gru ? 2 * width_ : gates_) {
    if (cell_ == Cell::gru) candidate_weights_.emplace(signature, kR, 2 * width_, width_);
  }

  void operator()(Inputs in, Outputs out) const {
    const Scratch lengths(batch_ * sizeof(int64_t)), sums(steps_ * batch_ * gates_ * sizeof(T));
    read_lengths(*in[kLengths], lengths.as<int64_t>());
    for (size_t i = 1; i < out.size(); ++i)
      std::memcpy(out[i]->mutable_bytes(), in[kH + i - 1]->bytes(), out[i]->byte_size());
    if (steps_ == 0) return;
    project_inputs(in, sums.as<T>());

    const Run run = {
        .lengths = lengths.as<int64_t>(),
        .state_weights = state_weights_.get(in),
        .candidate_weights = candidate_weights_ ? std::optional(candidate_weights_->get(in)) : std::nullopt,
        .candidate_bias = in[kBias]->data<T>() + 2 * gates_ - width_,
        .peepholes = in.size() > kPeepholes ? in[kPeepholes]->data<T>() : nullptr,
        .sums = sums.as<T>(),
        .y = out[0]->mutable_data<T>(),
        .h = out[1]->mutable_data<T>(),
        .c = cell_ == Cell::lstm ? out[2]->mutable_data<T>() : nullptr};
    // One share of the batch for each thread, since each share reads all the weights at every step.
    const int64_t shares = std::min<int64_t>(batch_, available_threads());
    const double nanoseconds =
        0.02 * static_cast<double>(steps_ * batch_) * static_cast<double>(gates_ * (width_ + 16));
    parallel_for(shares, nanoseconds / static_cast<double>(shares), [&](int64_t begin, int64_t end) {
      const SerialScope scope(shares > 1);
      run_rows(run, begin * batch_ / shares, end * batch_ / shares);
    });
  }

 private:
  struct Run {
    const int64_t* lengths;
    PackedMatrix<T> state_weights;
    std::optional<PackedMatrix<T>> candidate_weights;
    const T* candidate_bias;
    const T* peepholes;
    T *sums, *y, *h, *c;
  };

  void read_lengths(const Tensor& given, int64_t* lengths) const {
    convert_elements(given.bytes(), given.dtype(), lengths, DType::i64, batch_);
    for (const int64_t length : std::span(lengths, batch_)) {
      if (length < 0 || length > steps_) fail("the sequence length {} is outside [0, {}]", length, steps_);
    }
  }

  void project_inputs(Inputs in, T* sums) const {
    const Scratch scratch(gates_ * sizeof(T));
    T* const bias = scratch.as<T>();
    const T* const given = in[kBias]->data<T>();
    const int64_t merged = resets_last_ ? 2 * width_ : gates_;
    for (int64_t i = 0; i < gates_; ++i) bias[i] = i < merged ? given[i] + given[gates_ + i] : given[i];
    multiply<T>({in[kX]->data<T>(), steps_ * batch_, in[kX]->dim(2)}, input_weights_.get(in), sums, gates_,
                {.bias = bias});
  }

  void run_rows(const Run& run, int64_t begin, int64_t end) const {
    const Scratch scratch((end - begin) * width_ * sizeof(T));
    for (int64_t count = 0; count < steps_; ++count) {
      const int64_t step = reverse_ ? steps_ - 1 - count : count;
      T* const sums = run.sums + (step * batch_ + begin) * gates_;
      T* const h = run.h + begin * width_;
      accumulate(h, end - begin, run.state_weights, sums);
      if (cell_ == Cell::gru) add_gru_candidates(run, h, end - begin, sums, scratch.as<T>());
      for (int64_t row = begin; row < end; ++row) {
        T* const y = run.y + (step * batch_ + row) * width_;
        if (step >= run.lengths[row]) {
          std::fill_n(y, width_, T{0});
          continue;
        }
        update_state(run, row, sums + (row - begin) * gates_);
        std::copy_n(run.h + row * width_, width_, y);
      }
    }
  }

  void accumulate(const T* states, int64_t rows, const PackedMatrix<T>& weights, T* sums) const {
    multiply<T>({states, rows, width_}, weights, sums, gates_, {.residual = sums, .residual_stride = gates_});
  }

  /// Activates the update and reset gates, and completes the sums of the candidates, which depend on the latter.
  void add_gru_candidates(const Run& run, const T* h, int64_t rows, T* sums, T* scratch) const {
    const PackedMatrix<T>& weights = run.candidate_weights.value();
    if (resets_last_) multiply<T>({h, rows, width_}, weights, scratch, width_, {.bias = run.candidate_bias});
    for (int64_t row = 0; row < rows; ++row) {
      T *const update = sums + row * gates_, *const reset = update + width_, *const candidate = reset + width_;
      math_.activate(0, update, 2);
      if (resets_last_) {
        math_.multiply_add(reset, scratch + row * width_, candidate, candidate);
      } else {
        math_.multiply(reset, h + row * width_, scratch + row * width_);
      }
    }
    if (!resets_last_) accumulate(scratch, rows, weights, sums + 2 * width_);
  }

  void update_state(const Run& run, int64_t row, T* sums) const {
    T* const h = run.h + row * width_;
    if (cell_ == Cell::lstm) return update_lstm(sums, run.peepholes, h, run.c + row * width_);
    T* const candidate = sums + gates_ - width_;
    math_.activate(cell_ == Cell::gru ? 1 : 0, candidate);
    if (cell_ == Cell::gru) return blend(sums, h, candidate, h);
    std::copy_n(candidate, width_, h);
  }

  /// `y = share * a + (1 - share) * b`. It overwrites `a`.
  void blend(const T* share, T* a, const T* b, T* y) const {
    math_.subtract(a, b, a);
    math_.multiply_add(share, a, b, y);
  }

  void update_lstm(T* sums, const T* peepholes, T* h, T* c) const {
    T *const input = sums, *const output = input + width_, *const forget = output + width_,
             *const cell = forget + width_;
    const auto peep_and_activate = [&](T* gate) {
      math_.multiply_add(peepholes + (gate - sums), c, gate, gate);
      math_.activate(0, gate);
    };
    if (peepholes != nullptr) {
      peep_and_activate(input);
      peep_and_activate(forget);
    } else {
      math_.activate(0, sums, 3);
    }
    math_.activate(1, cell);
    if (is_coupled_) {
      blend(input, cell, c, c);
    } else {
      math_.multiply(input, cell, cell);
      math_.multiply_add(forget, c, cell, c);
    }
    if (peepholes != nullptr) peep_and_activate(output);
    math_.activate_unclipped(2, c, h);
    math_.multiply(output, h, h);
  }

  Cell cell_;
  int64_t steps_, batch_, width_, gates_;
  bool reverse_, resets_last_, is_coupled_;
  GateMath<T> math_;
  GateWeights<T> input_weights_, state_weights_;
  std::optional<GateWeights<T>> candidate_weights_;
};

Kernel prepare_recurrent(const Signature& signature) {
  return with_float(signature.dtype(kX), [&]<class T>() -> Kernel { return Layer<T>(signature); });
}

double recurrent_flops(const Signature& signature) {
  const Dims x = signature.dims(kX), r = signature.dims(kR);
  return 2 * static_cast<double>(x[0] * x[1]) * static_cast<double>(r[0]) * static_cast<double>(x[2] + r[1]);
}

}  // namespace

constinit const OpDef op::kRecurrent{
    .name = "Recurrent",
    .inputs = "x w r bias lengths h c? peepholes?",
    .attributes = "cell reverse clip linear_before_reset couple_input_forget activations",
    .traits = Trait::widens | Trait::rounds,
    .infer = infer_recurrent,
    .prepare = prepare_recurrent,
    .flops = recurrent_flops,
};

}  // namespace assay
