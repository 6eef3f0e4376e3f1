// Each op is run on random shapes and compared with its definition, written as a formula on coordinates.

#include <algorithm>
#include <map>
#include <numeric>

#include "tests/core/every_target.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

constexpr int kTrials = 150;

Tensor ints(const Dims& values) { return Tensor::i64s(values); }

void for_each_index(const Dims& dims, FunctionRef<void(const Dims&)> visit) {
  Dims index(dims.size());
  for (int64_t left = element_count(dims); left > 0; --left) {
    visit(index);
    for (int axis = dims.size() - 1; axis >= 0 && ++index[axis] == dims[axis]; --axis) index[axis] = 0;
  }
}

int64_t flat(const Dims& dims, const Dims& index) {
  int64_t position = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) position = position * dims[axis] + index[axis];
  return position;
}

double at(const Tensor& x, const Dims& index) { return x.at<double>(flat(x.dims(), index)); }

Tensor tabulate(DType dtype, const Dims& dims, FunctionRef<double(Dims)> element) {
  std::vector<double> values;
  for_each_index(dims, [&](const Dims& index) { values.push_back(element(index)); });
  return Tensor::of(dims, values, dtype);
}

Dims part(const Dims& dims, size_t begin, size_t end = SIZE_MAX) {
  return {dims.begin() + begin, dims.begin() + std::min(end, dims.size())};
}

Dims operator+(Dims a, const Dims& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

int64_t modulo(int64_t a, int64_t b) { return (a % b + b) % b; }

Fact symbolic(std::initializer_list<Dim> dims) { return Type{DType::f32, Shape::of(dims)}; }

Fact partly_known(const std::vector<Dim>& elements) {
  Fact fact(Type{DType::i64, Shape::of({std::ssize(elements)})});
  fact.partial = elements;
  return fact;
}

std::vector<Fact> infer(const OpDef& op, const std::vector<Fact>& inputs, const Attributes& attrs = {}) {
  std::vector<const Fact*> pointers;
  for (const Fact& input : inputs) pointers.push_back(&input);
  return infer_facts(op, attrs, pointers);
}

std::string shape_text(const OpDef& op, const std::vector<Fact>& inputs, const Attributes& attrs = {}) {
  return to_string(infer(op, inputs, attrs)[0].shape());
}

class Movement : public testing::Test {
 protected:
  int64_t pick(int64_t low, int64_t high) { return low + static_cast<int64_t>(bits_() % (high - low + 1)); }
  int64_t either_form(int64_t position, int64_t count) { return position - count * pick(0, 1); }

  Dims some_dims(int least_rank = 0, int64_t least_length = 0) {
    Dims dims(pick(least_rank, 4));
    for (int64_t& length : dims) length = pick(0, 9) == 0 ? least_length : pick(1, 5);
    return dims;
  }

  DType some_dtype() { return std::array{DType::i8, DType::f16, DType::f32, DType::i64}[pick(0, 3)]; }
  Tensor data(const Dims& dims, DType dtype) { return random_tensor(dims, bits_(), dtype, -100, 100); }
  Tensor data(const Dims& dims) { return data(dims, some_dtype()); }

  // Runs the op, and checks that whatever its rule claims from less knowledge is true of the results.
  std::vector<Tensor> run_all(const OpDef& op, const std::vector<Tensor>& inputs, const Attributes& attrs = {}) {
    std::vector<Tensor> results = evaluate(op, attrs, inputs);
    symbols_.clear();
    std::vector<Fact> facts;
    for (const Tensor& input : inputs) facts.push_back(blurred(input, /*keep_shape=*/&op == &op::kSplit));
    const std::vector<Fact> claims = infer(op, facts, attrs);
    EXPECT_EQ(claims.size(), results.size());
    for (size_t i = 0; i < claims.size(); ++i) {
      if (!claims[i].shape().has_rank()) continue;
      expect_true_of(claims[i].shape().dims(), results[i].dims());
      if (claims[i].known) {
        EXPECT_TRUE(is_identical(claims[i].known, results[i]));
      }
      if (!claims[i].partial.empty()) expect_true_of(claims[i].partial, results[i].to_vector<int64_t>());
    }
    return results;
  }
  Tensor run(const OpDef& op, const std::vector<Tensor>& inputs, const Attributes& attrs = {}) {
    return run_all(op, inputs, attrs)[0];
  }

  std::mt19937_64 bits_{7};

 private:
  // A symbol is labelled with the number that it stands for.
  std::vector<Dim> blurred(const Dims& numbers) {
    std::vector<Dim> dims(numbers.begin(), numbers.end());
    for (Dim& dim : dims) {
      const int64_t choice = pick(0, 7), value = dim.value();
      if (choice == 0) dim = Dim::unknown();
      if (choice > 4 && value >= 0 && value < 1000) {
        dim = symbols_.emplace(value, Dim::symbol(std::to_string(value))).first->second;
      }
    }
    return dims;
  }

  Fact blurred(const Tensor& tensor, bool keep_shape) {
    const int64_t choice = pick(0, 9);
    if (choice == 0 && !keep_shape) return Type{tensor.dtype(), Shape()};
    if (tensor.dtype() != DType::i64 || tensor.size() > kMaxTrackedElements || tensor.rank() > 1) {
      return Type{tensor.dtype(), blurred(tensor.dims())};
    }
    if (choice > 4 || tensor.size() == 0) return tensor;
    Fact fact(tensor.type());
    fact.partial = blurred(tensor.to_vector<int64_t>());
    return fact;
  }

  // Evaluates text such as "2*3-4+1".
  static int64_t value_of(Dim dim) {
    const std::string text = to_string(dim);
    int64_t sum = 0, product = 0;
    for (char* next = const_cast<char*>(text.c_str()); *next != 0;) {
      if (*next == '*') {
        product *= std::strtoll(next + 1, &next, 10);
      } else {
        sum += std::exchange(product, std::strtoll(next, &next, 10));
      }
    }
    return sum + product;
  }

  void expect_true_of(const std::vector<Dim>& claims, const Dims& truth) {
    ASSERT_EQ(claims.size(), truth.size());
    for (size_t i = 0; i < truth.size(); ++i) {
      // The broadcast of two symbols is a new one, which only borrows a label.
      if (claims[i].is_unknown() || (claims[i].label() && claims[i] != symbols_.at(value_of(claims[i])))) continue;
      EXPECT_EQ(value_of(claims[i]), truth[i]) << to_string(Shape(claims)) << " for " << to_string(truth);
    }
  }

  std::map<int64_t, Dim> symbols_;
};

TEST_F(Movement, ViewsKeepTheElements) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Tensor x = data(some_dims(1, 1));
    Dims dims = x.dims();
    std::ranges::shuffle(dims, bits_);
    Dims target = dims;
    if (dims[0] == x.dim(0)) target[0] = 0;
    if (pick(0, 1)) target[pick(0, x.rank() - 1)] = -1;
    EXPECT_TRUE(is_identical(run(op::kReshape, {x, ints(target)}, {{"zero_copies", true}}), x.reshaped(dims)));

    const int64_t axis = pick(0, x.rank());
    const Tensor axes = ints({either_form(axis, x.rank() + 1)}), wider = run(op::kUnsqueeze, {x, axes});
    EXPECT_EQ(wider.dims(), part(x.dims(), 0, axis) + Dims{1} + part(x.dims(), axis));
    EXPECT_TRUE(is_identical(run(op::kSqueeze, {wider, axes}), x));
    dims = x.dims();
    std::erase(dims, 1);
    EXPECT_EQ(run(op::kSqueeze, {wider}).dims(), dims);
    EXPECT_TRUE(is_identical(run(op::kShapeOf, {x}), ints(x.dims())));
  }
  EXPECT_EQ(compute(op::kReshape, {data({0, 4, 6}), ints({0, -1})}).dims(), (Dims{0, 24}));
}

TEST_F(Movement, Transpose) {
  // The large ones reach every vector width, partial tiles and several threads.
  const std::vector<Dims> large = {{131, 197}, {2, 5, 70, 19}, {4, 5000}, {3, 9, 7, 33}};
  for (int trial = 0; trial < kTrials; ++trial) {
    const Tensor x = trial < 12 ? data(large[trial % 4], DType::f32) : data(some_dims());
    Dims permutation(x.rank()), dims;
    std::iota(permutation.rbegin(), permutation.rend(), 0);
    if (trial >= 4) std::ranges::shuffle(permutation, bits_);
    for (const int64_t axis : permutation) dims.push_back(x.dim(axis));
    const Tensor want = tabulate(x.dtype(), dims, [&](const Dims& index) {
      Dims source(index.size());
      for (size_t i = 0; i < index.size(); ++i) source[permutation[i]] = index[i];
      return at(x, source);
    });
    for_every_target([&] { ASSERT_TRUE(is_identical(run(op::kTranspose, {x}, {{"perm", permutation}}), want)); });
  }
}

TEST_F(Movement, BroadcastAndTile) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Tensor x = data(some_dims());
    const auto repeated = [&](Dims index) {
      index = part(index, index.size() - x.rank());
      for (int axis = 0; axis < x.rank(); ++axis) index[axis] %= x.dim(axis);
      return at(x, index);
    };
    Dims target(pick(0, 1), 2), stretched = target, repeats, tiled;
    for (const int64_t length : x.dims()) {
      target.push_back(length == 1 ? pick(0, 11) : pick(0, 1) ? length : 1);
      stretched.push_back(length == 1 ? target.back() : length);
      repeats.push_back(pick(0, 3));
      tiled.push_back(length * repeats.back());
    }
    ASSERT_TRUE(is_identical(run(op::kBroadcast, {x, ints(target)}), tabulate(x.dtype(), stretched, repeated)));
    ASSERT_TRUE(is_identical(run(op::kTile, {x, ints(repeats)}), tabulate(x.dtype(), tiled, repeated)));
  }
}

TEST_F(Movement, SliceFollowsPython) {
  const auto bound = [&] { return std::array{INT64_MIN, INT64_MAX, int64_t{0}, pick(-7, 7), pick(-3, 3)}[pick(0, 4)]; };
  for (int trial = 0; trial < 10 * kTrials; ++trial) {
    const Tensor x = data(some_dims(1));
    const int64_t axis = pick(0, x.rank() - 1), length = x.dim(axis), start = bound(), end = bound();
    const int64_t step = std::array<int64_t, 7>{1, 1, -1, 2, -3, INT64_MAX, INT64_MIN}[pick(0, 6)];
    const auto clamp = [&](int64_t i) {
      return std::clamp<int64_t>(i < 0 ? i + length : i, -(step < 0), length - (step < 0));
    };
    Dims taken, dims = x.dims();
    for (__int128 i = clamp(start); step > 0 ? i < clamp(end) : i > clamp(end); i += step) taken.push_back(i);
    dims[axis] = taken.size();
    const Tensor want = tabulate(x.dtype(), dims, [&](Dims index) {
      index[axis] = taken[index[axis]];
      return at(x, index);
    });
    const Tensor axes = ints({either_form(axis, x.rank())});
    ASSERT_TRUE(is_identical(run(op::kSlice, {x, ints({start}), ints({end}), axes, ints({step})}), want));
  }
}

TEST_F(Movement, SplitAndConcatUndoEachOther) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Tensor x = data(some_dims(1));
    const int64_t axis = pick(0, x.rank() - 1), first = pick(0, x.dim(axis)), last = pick(0, x.dim(axis) - first);
    const Attributes attrs = {{"axis", either_form(axis, x.rank())}};
    const std::vector<Tensor> parts = run_all(op::kSplit, {x, ints({first, -1, last})}, attrs);
    Dims dims = x.dims();
    dims[axis] -= first + last;
    ASSERT_TRUE(is_identical(parts[1], tabulate(x.dtype(), dims, [&](Dims index) {
                               index[axis] += first;
                               return at(x, index);
                             })));
    ASSERT_TRUE(is_identical(run(op::kConcat, parts, attrs), x));
  }
}

// Where position `i` of a padded axis comes from; -1 for the constant.
int64_t padding_source(std::string_view mode, int64_t i, int64_t length) {
  if (mode == "constant") return i < length ? std::max<int64_t>(i, -1) : -1;
  if (mode == "edge" || length == 1) return std::clamp<int64_t>(i, 0, length - 1);
  if (mode == "wrap") return modulo(i, length);
  const int64_t repeats_edge = mode == "symmetric", period = 2 * (length - 1 + repeats_edge);
  return modulo(i, period) < length ? modulo(i, period) : period - repeats_edge - modulo(i, period);
}

TEST_F(Movement, PadCropsAndThenPads) {
  for (int trial = 0; trial < 2 * kTrials; ++trial) {
    const char* mode = std::array{"constant", "reflect", "symmetric", "edge", "wrap"}[trial % 5];
    const Tensor x = data(some_dims(0, trial % 5 == 0 ? 0 : 1));
    const int64_t most = x.rank() < 3 ? 25 : 2;
    Dims before, after, dims;
    for (const int64_t length : x.dims()) {
      const int64_t spare = std::max<int64_t>(length - 1, 0);
      before.push_back(pick(0, 2) ? pick(0, most) : -pick(0, spare));
      after.push_back(pick(0, 2) ? pick(0, most) : -pick(0, spare + std::min<int64_t>(before.back(), 0)));
      dims.push_back(before.back() + length + after.back());
    }
    const Tensor want = tabulate(x.dtype(), dims, [&](Dims index) {
      for (int axis = 0; axis < x.rank(); ++axis) {
        const int64_t skipped = std::max<int64_t>(-before[axis], 0);
        const int64_t kept = x.dim(axis) - skipped + std::min<int64_t>(after[axis], 0);
        const int64_t source = padding_source(mode, index[axis] - before[axis] - skipped, kept);
        if (source < 0) return 9.0;
        index[axis] = skipped + source;
      }
      return at(x, index);
    });
    const Tensor got = run(op::kPad, {x, ints(before + after), Tensor::scalar(9, x.dtype())}, {{"mode", mode}});
    ASSERT_TRUE(is_identical(got, want)) << mode << " " << to_string(before + after);
  }
}

TEST_F(Movement, Range) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const int64_t start = pick(-4, 4), limit = pick(-9, 9), step = pick(1, 3) * (pick(0, 1) ? 1 : -1);
    Dims want;
    for (int64_t i = start; step > 0 ? i < limit : i > limit; i += step) want.push_back(i);
    const DType dtype = some_dtype();
    const Tensor got =
        run(op::kRange, {Tensor::scalar(start, dtype), Tensor::scalar(limit, dtype), Tensor::scalar(step, dtype)});
    ASSERT_TRUE(is_identical(got, ints(want).cast(dtype)));
  }
  EXPECT_TRUE(is_identical(compute(op::kRange, {ints({INT64_MIN}), ints({INT64_MAX}), ints({INT64_MAX})}),
                           ints({INT64_MIN, -1, INT64_MAX - 1})));
}

TEST_F(Movement, Gather) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Tensor x = data(some_dims(1, 1));
    const int64_t axis = pick(0, x.rank() - 1), batch = pick(0, axis), length = x.dim(axis);
    const Dims picks = part(some_dims(), 0, 2);
    const Tensor indices = tabulate(pick(0, 1) ? DType::i32 : DType::i64, part(x.dims(), 0, batch) + picks,
                                    [&](const Dims&) { return pick(-length, length - 1); });
    const Dims dims = part(x.dims(), 0, axis) + picks + part(x.dims(), axis + 1);
    const Tensor want = tabulate(x.dtype(), dims, [&](const Dims& index) {
      const int64_t row = at(indices, part(index, 0, batch) + part(index, axis, axis + picks.size()));
      return at(x, part(index, 0, axis) + Dims{modulo(row, length)} + part(index, axis + picks.size()));
    });
    ASSERT_TRUE(is_identical(run(op::kGather, {x, indices}, {{"axis", axis}, {"batch_dims", batch}}), want));
  }
}

// The data after the updates, of which each goes to `target(its index)`.
Tensor scattered(const Tensor& x, const Tensor& updates, std::string_view reduction, FunctionRef<Dims(Dims)> target) {
  std::vector<double> values = x.to_vector<double>();
  for_each_index(updates.dims(), [&](const Dims& index) {
    double &old = values[flat(x.dims(), target(index))], update = at(updates, index);
    if (reduction == "add" || reduction == "sub") update = reduction == "add" ? old + update : old - update;
    if (reduction == "min" || reduction == "max") update = (update < old) == (reduction == "min") ? update : old;
    old = reduction == "mul" ? old * update : update;
  });
  return Tensor::of(x.dims(), values, x.dtype());
}

constexpr const char* kReductions[] = {"none", "add", "sub", "mul", "min", "max"};

TEST_F(Movement, GatherAndScatterOfElements) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Tensor x = data(some_dims(1, 1), pick(0, 1) ? DType::f64 : DType::i64);
    const int64_t axis = pick(0, x.rank() - 1), length = x.dim(axis);
    Dims dims = x.dims();
    for (int64_t& dim : dims) dim = pick(1, dim);
    dims[axis] = pick(0, 6);
    const Tensor indices = tabulate(DType::i64, dims, [&](const Dims&) { return pick(-length, length - 1); });
    const auto target = [&](Dims index) {
      index[axis] = modulo(at(indices, index), length);
      return index;
    };
    ASSERT_TRUE(is_identical(run(op::kGatherElements, {x, indices}, {{"axis", axis}}),
                             tabulate(x.dtype(), dims, [&](const Dims& index) { return at(x, target(index)); })));
    const Tensor updates = data(dims, x.dtype());
    const char* reduction = kReductions[trial % 6];
    ASSERT_TRUE(
        is_identical(run(op::kScatterElements, {x, indices, updates}, {{"axis", axis}, {"reduction", reduction}}),
                     scattered(x, updates, reduction, target)));
  }
}

TEST_F(Movement, GatherAndScatterByTuples) {
  for (int trial = 0; trial < 2 * kTrials; ++trial) {
    const Tensor x = data(some_dims(0, 1), pick(0, 1) ? DType::f64 : DType::i64);
    const int64_t batch = pick(0, 1) ? 0 : pick(0, x.rank()), depth = pick(0, x.rank() - batch);
    const Dims tuples = part(x.dims(), 0, batch) + part(some_dims(), 0, 1);
    const Tensor indices = tabulate(DType::i64, tuples + Dims{depth}, [&](const Dims& index) {
      return pick(-x.dim(batch + index.back()), x.dim(batch + index.back()) - 1);
    });
    const auto target = [&](const Dims& index) {
      Dims result = part(index, 0, batch);
      for (int64_t i = 0; i < depth; ++i) {
        result.push_back(modulo(at(indices, part(index, 0, tuples.size()) + Dims{i}), x.dim(batch + i)));
      }
      return result + part(index, tuples.size());
    };
    const Dims dims = tuples + part(x.dims(), batch + depth);
    ASSERT_TRUE(is_identical(run(op::kGatherND, {x, indices}, {{"batch_dims", batch}}),
                             tabulate(x.dtype(), dims, [&](const Dims& index) { return at(x, target(index)); })));
    if (batch > 0) continue;
    const Tensor updates = data(dims, x.dtype());
    const char* reduction = kReductions[trial % 6];
    ASSERT_TRUE(is_identical(run(op::kScatterNDUpdate, {x, indices, updates}, {{"reduction", reduction}}),
                             scattered(x, updates, reduction, target)));
  }
}

TEST_F(Movement, SparseToDense) {
  const Tensor fill = Tensor::scalar(INT64_MAX), one = Tensor::scalar<int64_t>(1);
  EXPECT_TRUE(is_identical(run(op::kSparseToDense, {ints({2, 0}), ints({3}), one, fill}), ints({1, INT64_MAX, 1})));
  EXPECT_TRUE(is_identical(run(op::kSparseToDense, {one, ints({2}), one, fill}), ints({INT64_MAX, 1})));
  EXPECT_TRUE(
      is_identical(run(op::kSparseToDense, {ints({0, 1, 1, 0}).reshaped({2, 2}), ints({2, 2}), ints({5, 6}), one},
                       {{"sorted", true}}),
                   ints({1, 5, 6, 1}).reshaped({2, 2})));
}

TEST_F(Movement, TopKIsAStableSort) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Dims dims = trial < 8 ? Dims{300, 2} : some_dims(1, 1);
    const Tensor x = random_tensor(dims, trial, DType::i32, -4, 4).cast(some_dtype());
    const int64_t axis = trial < 8 ? 0 : pick(0, x.rank() - 1), k = pick(0, std::min<int64_t>(x.dim(axis), 7));
    const bool smallest = pick(0, 1);
    const std::vector<Tensor> got = run_all(op::kTopK, {x, ints({k})}, {{"axis", axis}, {"smallest", smallest}});
    ASSERT_EQ(got[0].dim(axis), k);
    for_each_index(got[0].dims(), [&](const Dims& index) {
      std::vector<std::pair<double, int64_t>> line;
      for (Dims source = index; line.size() < x.dim(axis);) {
        source[axis] = line.size();
        line.emplace_back(smallest ? at(x, source) : -at(x, source), source[axis]);
      }
      std::ranges::sort(line);
      EXPECT_EQ(at(got[0], index), line[index[axis]].first * (smallest ? 1 : -1));
      EXPECT_EQ(at(got[1], index), line[index[axis]].second);
    });
  }
  const Tensor odd = Tensor::of<float>({5}, {-0.0f, NAN, 0.0f, INFINITY, -1});
  EXPECT_TRUE(is_identical(run_all(op::kTopK, {odd, ints({5})})[1], ints({1, 3, 0, 2, 4})));
}

TEST_F(Movement, NonZeroAndUnique) {
  const Tensor x = ints({2, 0, 2, 0, -1, 0}).reshaped({2, 3});
  EXPECT_TRUE(is_identical(run(op::kNonZero, {x}), ints({0, 0, 1, 0, 2, 1}).reshaped({2, 3})));
  const auto unique = [&](const Attributes& attrs) {
    std::vector<Dims> results;
    for (const Tensor& result : run_all(op::kUnique, {x}, attrs)) results.push_back(result.to_vector<int64_t>());
    return results;
  };
  EXPECT_EQ(unique({}), (std::vector<Dims>{{2, 0, -1}, {0, 1, 4}, {0, 1, 0, 1, 2, 1}, {2, 3, 1}}));
  EXPECT_EQ(unique({{"axis", 1}, {"sorted", true}}), (std::vector<Dims>{{0, 2, -1, 0}, {1, 0}, {1, 0, 1}, {1, 2}}));
}

TEST_F(Movement, NonMaxSuppression) {
  // The second box covers 0.9 of the first, and is given by its other two corners.
  const Tensor boxes = Tensor::of<float>({1, 4, 4}, {0, 0, 1, 1, 1, 0.9f, 0, 0, 5, 5, 6, 6, 8, 8, 9, 9});
  const Tensor scores = Tensor::of<float>({1, 2, 4}, {0.8f, 0.9f, 0.5f, 0.2f, 0.7f, 0.7f, 0.9f, 0.6f});
  const Tensor kept =
      run(op::kNonMaxSuppression, {boxes, scores, ints({2}), Tensor::scalar(0.5f), Tensor::scalar(0.5f)});
  EXPECT_TRUE(is_identical(kept, ints({0, 0, 1, 0, 1, 2, 0, 1, 0}).reshaped({3, 3})));
}

TEST_F(Movement, RulesKeepSymbols) {
  const Dim b = Dim::symbol("b"), s = Dim::symbol("s");
  const Fact x = symbolic({b, s, 24});
  const Attributes zero_copies = {{"zero_copies", true}};
  EXPECT_EQ(shape_text(op::kReshape, {x, partly_known({b, s, 4, -1})}, zero_copies), "[b,s,4,6]");
  EXPECT_EQ(shape_text(op::kReshape, {x, ints({-1, 8})}), "[3*b*s,8]");
  EXPECT_EQ(shape_text(op::kReshape, {x, partly_known({Dim(), 24})}), "[b*s,24]");
  EXPECT_EQ(shape_text(op::kReshape, {x, partly_known({s, b, 24})}, zero_copies), "[?,?,24]");  // Either may be 0.
  EXPECT_EQ(shape_text(op::kSlice, {x, ints({0, -1}), ints({INT64_MAX, INT64_MIN}), ints({0, 1}), ints({1, -1})}),
            "[b,s,24]");
  EXPECT_EQ(shape_text(op::kSlice, {x, ints({0}), ints({1}), ints({0}), ints({1})}), "[?,s,24]");
  EXPECT_EQ(shape_text(op::kSqueeze, {x}), "[*]");
  EXPECT_EQ(shape_text(op::kConcat, {x, x}, {{"axis", 1}}), "[b,2*s,24]");
  EXPECT_EQ(shape_text(op::kRange, {ints({0}), partly_known({s}), ints({1})}), "[s]");
  EXPECT_EQ(infer(op::kGather, {infer(op::kShapeOf, {x})[0], ints({1, 2})})[0].partial, (std::vector<Dim>{s, 24}));
}

TEST_F(Movement, BadInputIsAnError) {
  const Tensor x = data({2, 3}, DType::f32), one = Tensor::scalar(1.0f), zero = Tensor::scalar(0.0f);
  const struct {
    const OpDef& op;
    std::vector<Tensor> inputs;
    Attributes attrs;
    std::string message;
  } cases[] = {
      {op::kReshape, {x, ints({4, -1})}, {}, "cannot reshape"},
      {op::kReshape, {x, ints({INT64_MAX, 4})}, {}, "cannot reshape"},
      {op::kReshape, {x, ints({0, 0, 0})}, {{"zero_copies", true}}, "no axis 2"},
      {op::kSqueeze, {x, ints({0})}, {}, "length 1"},
      {op::kTranspose, {x}, {{"perm", Dims{1, 1}}}, "twice"},
      {op::kSplit, {x, ints({1, 1})}, {{"axis", 1}}, "add up"},
      {op::kSlice, {x, ints({0}), ints({1}), ints({0}), ints({0})}, {}, "must not be 0"},
      {op::kPad, {x, ints({0, INT64_MAX, 0, 1}), one}, {}, "cannot pad"},
      {op::kPad, {x, ints({-2, 0, 1, 0}), one}, {{"mode", "edge"}}, "empty"},
      {op::kRange, {zero, Tensor::scalar(NAN), one}, {}, "cannot have"},
      {op::kGather, {x, ints({2})}, {}, "out of range"},
      {op::kGather, {x, ints({-1})}, {{"strict", true}}, "out of range"},
      {op::kGather, {x, ints({-1}).cast(DType::u64)}, {}, "out of range"},
      {op::kScatterNDUpdate, {x, ints({0, 3}), one}, {}, "out of range"},  // Its flat position exists.
      {op::kGatherElements, {x, Tensor::zeros(DType::i64, {1, 4})}, {}, "longer"},
      {op::kSparseToDense, {ints({-1}), ints({3}), one, zero}, {}, "out of range"},
      {op::kSparseToDense, {ints({1, 1}), ints({3}), one, zero}, {{"sorted", true}}, "repeated"},
      {op::kTopK, {x, ints({4})}, {}, "cannot take"},
  };
  for (const auto& bad : cases) {
    const std::string error = error_of([&] { evaluate(bad.op, bad.attrs, bad.inputs); });
    EXPECT_NE(error.find(bad.message), std::string::npos) << bad.op.name << ": " << error;
  }
}

}  // namespace
}  // namespace assay
