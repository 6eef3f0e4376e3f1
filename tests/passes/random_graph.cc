#include "tests/passes/random_graph.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "core/builder.h"
#include "core/ops/ops.h"

namespace assay {
namespace {

constexpr int kMaxRank = 5;
constexpr int64_t kMaxElements = 4000;

class Dice {
 public:
  explicit Dice(uint64_t seed) : bits_(seed) {}

  int64_t below(int64_t count) { return static_cast<int64_t>(bits_() % std::max<int64_t>(count, 1)); }
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
  bool one_in(int64_t count) { return below(count) == 0; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  Tensor tensor(const Dims& dims, double low = -1, double high = 1) {
    std::vector<double> values(element_count(dims));
    for (double& value : values) value = low + (high - low) * static_cast<double>(below(1000)) / 1000;
    return Tensor::of(dims, values, DType::f32);
  }

 private:
  std::mt19937_64 bits_;
};

/// Adds random nodes to one graph or region. Each step takes an f32 tensor and gives one; a step that does not fit
/// its input fails, and is passed over.
class Generator {
 public:
  /// `count` is a small i32 scalar that is known only at run time.
  Generator(Dice& dice, Builder& builder, Values pool, Value* count, int depth)
      : dice_(dice), b_(builder), pool_(std::move(pool)), count_(count), depth_(depth) {}

  Value* grow(Value* x, int64_t steps) {
    using Step = Value* (Generator::*)(Value*);
    static constexpr Step kSteps[] = {
        &Generator::unary,     &Generator::binary,    &Generator::binary, &Generator::transpose, &Generator::transpose,
        &Generator::reshape,   &Generator::unsqueeze, &Generator::slice,  &Generator::pad,       &Generator::concat,
        &Generator::split,     &Generator::gather,    &Generator::reduce, &Generator::matmul,    &Generator::conv,
        &Generator::normalize, &Generator::select,    &Generator::branch, &Generator::scan,      &Generator::map_fn,
        &Generator::map_fn};
    for (int64_t i = 0; i < steps; ++i) {
      try {
        Value* y = (this->*kSteps[dice_.below(std::size(kSteps))])(depth_ == 0 && dice_.one_in(5) ? pick() : x);
        if (is_modest(y->shape())) pool_.push_back(x = y);
      } catch (const Error&) {
        continue;
      }
    }
    return x;
  }

  Value* pick() { return pool_[dice_.below(std::ssize(pool_))]; }

 private:
  static bool is_modest(const Shape& shape) {
    int64_t elements = 1;
    for (const Dim length : shape.dims()) elements *= length.is_known() ? length.value() : 6;
    return shape.has_rank() && shape.rank() <= kMaxRank && elements <= kMaxElements;
  }
  static int64_t known(Dim length) {
    if (!length.is_known()) fail("the step needs a static length");
    return length.value();
  }

  int64_t axis_of(const Value* x) {
    if (x->rank() == 0) fail("the step needs an axis");
    return dice_.between(-x->rank(), x->rank() - 1);
  }
  Value* weights(const Dims& dims) { return b_.constant(dice_.tensor(dims)); }
  Value* i32(int64_t number) { return b_.scalar(number, DType::i32); }

  /// Something that broadcasts into `x`.
  Value* operand_for(Value* x) {
    for (int tries = 0; tries < 4; ++tries) {
      if (Value* other = pick(); provably_equal(other->shape(), x->shape())) return other;
    }
    if (dice_.one_in(3)) return b_.scalar(dice_.among({0.0f, -0.0f, 1.0f, 0.5f}));
    Dims dims;
    for (int axis = static_cast<int>(dice_.below(x->rank() + 1)); axis < x->rank(); ++axis) {
      dims.push_back(x->shape()[axis].is_known() && dice_.one_in(2) ? x->shape()[axis].value() : 1);
    }
    return weights(dims);
  }

  Value* unary(Value* x) {
    if (dice_.one_in(5)) return b_.cast(b_.cast(x, DType::f64), DType::f32);
    if (dice_.one_in(5)) return b_.add(op::kMul, {x, b_.add(op::kSigmoid, {x})});
    return b_.add(*dice_.among({&op::kTanh, &op::kRelu, &op::kNeg, &op::kAbs, &op::kIdentity}), {x});
  }

  Value* binary(Value* x) {
    Values inputs = {x, operand_for(x)};
    if (dice_.one_in(2)) std::swap(inputs[0], inputs[1]);
    return b_.add(*dice_.among({&op::kAdd, &op::kSub, &op::kMul, &op::kMin, &op::kMax}), inputs);
  }

  Value* transpose(Value* x) {
    Dims order(x->rank());
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = 1; i < x->rank(); ++i) std::swap(order[i], order[dice_.below(i + 1)]);
    return b_.add(op::kTranspose, {x}, {{"perm", order}});
  }

  /// Joins two axes, with a target that is computed as exporters do it.
  Value* reshape(Value* x) {
    const int64_t joined = normalize_axis(axis_of(x), x->rank());
    Values lengths;
    for (int64_t axis = 0; axis < x->rank(); ++axis) {
      Value* length = b_.add(op::kGather, {b_.add(op::kShapeOf, {x}), b_.i64s({axis})});
      if (axis > 0 && axis == joined) {
        lengths.back() = b_.add(op::kMul, {lengths.back(), length});
      } else {
        lengths.push_back(length);
      }
    }
    return b_.add(op::kReshape, {x, b_.concat(lengths, 0)});
  }

  Value* unsqueeze(Value* x) {
    const int64_t axis = dice_.between(-x->rank() - 1, x->rank());
    Value* y = b_.unsqueeze(x, {axis});
    return dice_.one_in(2) ? y : b_.squeeze(unary(y), {axis});
  }

  Value* slice(Value* x) {
    const int64_t axis = axis_of(x), step = dice_.among<int64_t>({1, 1, 2, -1});
    if (step < 0) return b_.reverse(x, {axis});
    return b_.slice(x, axis, dice_.among<int64_t>({0, 0, -2}), dice_.among<int64_t>({2, 9, kUnlimitedTrips}), step);
  }

  Value* pad(Value* x) {
    Dims pads(2 * x->rank());
    for (int64_t& amount : pads) amount = dice_.one_in(4);
    axis_of(x);
    return b_.add(op::kPad, {x, b_.i64s(pads), b_.scalar(dice_.among({0.0f, 0.5f}))});
  }

  Value* concat(Value* x) { return b_.concat({x, dice_.one_in(2) ? unary(x) : binary(x)}, axis_of(x)); }

  Value* split(Value* x) {
    const int64_t axis = axis_of(x), length = known(x->shape()[axis]);
    if (length < 2) return x;
    return b_.add_node(op::kSplit, {x, b_.i64s({1, length - 1})}, {{"axis", axis}})->output(dice_.below(2));
  }

  Value* gather(Value* x) {
    const int64_t axis = axis_of(x), length = known(x->shape()[axis]), index = dice_.between(-length, length - 1);
    return b_.add(op::kGather, {x, dice_.one_in(2) ? b_.i64(index) : b_.i64s({index, 0})}, {{"axis", axis}});
  }

  Value* reduce(Value* x) {
    const int64_t axis = axis_of(x);
    if (dice_.one_in(3)) return b_.add(op::kSoftmax, {x}, {{"axis", axis}});
    // Runtimes disagree on the mean and the maximum of nothing.
    const bool has_terms = (x->shape()[axis] - 1).is_non_negative();
    const OpDef& op = has_terms ? *dice_.among({&op::kReduceMean, &op::kReduceMax}) : op::kReduceSum;
    return b_.add(op::kTanh, {b_.add(op, {x, b_.i64s({axis})}, {{"keep_dims", dice_.one_in(2)}})});
  }

  Value* matmul(Value* x) {
    axis_of(x);
    Value* y = b_.add(op::kMatMul, {x, weights({known(x->shape()[-1]), dice_.among<int64_t>({1, 3, 4, 40})})});
    return b_.add(op::kTanh, {b_.add(op::kAdd, {y, operand_for(y)})});
  }

  Value* conv(Value* x) {
    if (x->rank() < 3) x = b_.unsqueeze(x, {0});
    if (x->rank() < 3) fail("the step needs an image");
    if (dice_.one_in(2)) x = pad(x);
    const int64_t filters = dice_.between(1, 4);
    Dims dims = {filters, known(x->shape()[1])};
    dims.resize(x->rank(), 2);
    Value* y = b_.add(op::kConv, {x, weights(dims)}, {{"pads", Dims(2 * x->rank() - 4, 1)}});
    if (dice_.one_in(2)) {
      Value* variance = b_.constant(dice_.tensor({filters}, 0.5, 2));
      y = b_.add(op::kBatchNorm, {y, weights({filters}), weights({filters}), weights({filters}), variance},
                 {{"epsilon", 0.125}});
    }
    return b_.add(op::kTanh, {binary(y)});
  }

  Value* normalize(Value* x) {
    Value* axes = b_.i64s({dice_.one_in(3) ? axis_of(x) : -1});
    const auto mean = [&](Value* v) { return b_.add(op::kReduceMean, {v, axes}, {{"keep_dims", true}}); };
    Value* centered = b_.add(op::kSub, {x, mean(x)});
    Value* variance = mean(b_.add(op::kMul, {centered, centered}));
    return binary(b_.add(op::kDiv, {centered, b_.add(op::kSqrt, {b_.add(op::kAdd, {variance, b_.scalar(0.5f)})})}));
  }

  Value* condition() { return b_.add(op::kLess, {dice_.one_in(4) ? i32(1) : count_, i32(dice_.between(0, 3))}); }

  Value* select(Value* x) { return b_.add(op::kSelect, {condition(), x, operand_for(x)}); }

  Generator inside(Builder& region, Value* count) {
    if (depth_ == 2) fail("regions nest deep enough");
    return {dice_, region, pool_, count, depth_ + 1};
  }

  Value* branch(Value* x) {
    const auto side = [&](Builder& region) {
      return Values{dice_.one_in(4) ? x : inside(region, count_).binary(x), x};
    };
    return b_.branch(condition(), side, side)[dice_.one_in(5)];
  }

  /// A Loop as ONNX writes it: a recurrence with a scan output, which may stop early.
  Value* scan(Value* x) {
    const LoopInputs inputs{.trip_count = dice_.one_in(2) ? count_ : i32(dice_.between(1, 3)),
                            .condition = dice_.one_in(4) ? condition() : nullptr,
                            .carried = {x, x}};
    const Dice before = dice_;
    const Values results = b_.loop(inputs, [&](Builder& region, const LoopArguments& arguments) {
      dice_ = before;  // The body may be built more than once.
      Generator body = inside(region, region.cast(arguments.iteration, DType::i32));
      Value* next = region.add(
          op::kTanh, {region.add(op::kAdd, {body.binary(arguments.carried[0]), body.unary(arguments.carried[1])})});
      Value* other = dice_.among({arguments.carried[1], arguments.carried[0], x});
      return LoopResults{dice_.one_in(3) ? body.condition() : nullptr, {next, other}, {body.grow(next, 2)}};
    });
    // After no trips, only a static step tells the shape of a scan.
    Value* scanned = results[2];
    const bool has_static_step = std::all_of(scanned->shape().dims().begin() + 1, scanned->shape().dims().end(),
                                             [](Dim length) { return length.is_known(); });
    return results[dice_.below(has_static_step ? 3 : 2)];
  }

  /// A while loop over lists as TensorFlow writes it, with the variations that rules must tell apart.
  Value* map_fn(Value* x) {
    axis_of(x);
    const Dims row = Shape(std::vector<Dim>(x->shape().dims().begin() + 1, x->shape().dims().end())).static_dims();
    Value *length = b_.cast(b_.dim_of(x, 0), DType::i32), *rows = b_.add(op::kListUnstack, {x});
    const bool descends = dice_.one_in(4), grows = !descends && dice_.one_in(4), is_limited = dice_.one_in(4);
    Value* start = descends ? b_.add(op::kSub, {length, i32(1)}) : i32(dice_.one_in(5));
    const auto goes_on = [&](Builder& b, Value* trips, Value* i) {
      Value* in_range = descends ? b.add(op::kGreaterEqual, {i, i32(0)}) : b.add(op::kLess, {i, length});
      return b.add(op::kAnd, {b.add(op::kLess, {trips, is_limited ? count_ : length}), in_range});
    };
    Value* list = b_.add(op::kListReserve, {grows ? i32(0) : length, b_.i64s(row)}, {{"dtype", DType::f32}});
    const Dice before = dice_;
    const LoopInputs inputs{.condition = goes_on(b_, i32(0), start), .carried = {i32(0), start, list}};
    const Values results = b_.loop(inputs, [&](Builder& region, const LoopArguments& arguments) {
      dice_ = before;
      Value *i = arguments.carried[1], *written = arguments.carried[2];
      Generator body = inside(region, i);
      Value* element = region.add(op::kListGet, {rows, i}, {{"strict", true}});
      element = dice_.one_in(2) && !row.empty() ? body.map_fn(element) : body.branch(element);
      if (!provably_equal(element->shape(), row)) element = region.reshape(element, row);
      if (!grows && dice_.one_in(4))
        element = region.add(op::kMax, {element, region.add(op::kListGet, {written, start})});
      Value* trips = region.add(op::kAdd, {arguments.carried[0], i32(1)});
      Value* next = region.add(descends ? op::kSub : op::kAdd, {i, i32(1)});
      written = region.add(op::kListSet, {written, i, body.unary(element)}, {{"grow", grows}});
      return LoopResults{goes_on(region, trips, next), {trips, next, written}};
    });
    Value* y = b_.add(op::kListStack, {results[2]});
    return dice_.one_in(4) ? b_.add(op::kTanh, {b_.add(op::kAdd, {y, b_.cast(results[dice_.below(2)], DType::f32)})})
                           : y;
  }

  Dice& dice_;
  Builder& b_;
  Values pool_;
  Value* count_;
  int depth_;
};

}  // namespace

Model random_model(uint64_t seed) {
  Dice dice(seed);
  Model model;
  Dims dims(dice.between(1, 4));
  std::vector<Dim> lengths;
  for (int64_t& length : dims) {
    const bool is_open = dice.one_in(lengths.empty() ? 2 : 6);
    length = dice.between(is_open && dice.one_in(4) ? 0 : 1, 4);
    lengths.push_back(is_open ? Dim::symbol(fmt::format("n{}", lengths.size())) : length);
  }
  Value* x = model.graph->add_input(Type{DType::f32, lengths});
  Value* count = model.graph->add_input(Type{DType::i32, Shape::scalar()});
  model.inputs = {{"x", {}, dice.tensor(dims)}, {"count", {}, Tensor::scalar(dice.between(-1, 3), DType::i32)}};

  Builder builder(*model.graph);
  Generator generator(dice, builder, {x}, count, 0);
  model.graph->set_outputs({generator.grow(x, dice.between(4, 24)), generator.pick()});
  model.outputs = {{"last"}, {"other"}};
  model.graph->erase_dead_nodes();
  return model;
}

}  // namespace assay
