#include <array>

#include "core/text_ir.h"
#include "tests/core/every_target.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

/// The flat position in `from` that a flat position of `to` reads.
int64_t source_of(int64_t index, const Dims& from, const Dims& to) {
  int64_t source = 0, stride = 1;
  for (size_t back = 1; back <= from.size(); ++back) {
    const int64_t length = from[from.size() - back];
    source += index % to[to.size() - back] % length * stride;
    index /= to[to.size() - back];
    stride *= length;
  }
  return source;
}

TEST(Elementwise, BroadcastsRandomShapes) {
  std::mt19937_64 bits(1);
  for (int trial = 0; trial < 150; ++trial) {
    Dims whole;
    for (uint64_t rank = bits() % 5; whole.size() < rank && element_count(whole) < 400;) {
      whole.push_back(Dims{1, 2, 3, 7, 50, 130}[bits() % 6]);
    }
    const auto operand = [&](DType dtype, double low) {
      Dims dims(whole.begin() + (bits() % 3 == 0 && !whole.empty()), whole.end());
      for (int64_t& length : dims) length = bits() % 3 == 0 ? 1 : length;
      return random_tensor(dims, bits(), dtype, low, 2);
    };
    const DType dtype = std::array{DType::f32, DType::f64, DType::f16}[trial % 3];
    const Tensor cond = operand(DType::i32, 0).cast(DType::boolean), a = operand(dtype, -2), b = operand(dtype, -2);
    const auto spread = [](const Tensor& x, const Tensor& like) {
      std::vector<double> values(like.size());
      for (int64_t i = 0; i < like.size(); ++i) values[i] = x.at<double>(source_of(i, x.dims(), like.dims()));
      return values;
    };

    const Tensor chosen = compute(op::kSelect, {cond, a, b}), difference = compute(op::kSub, {a, b});
    std::vector<double> want = spread(a, chosen);
    const std::vector<double> flags = spread(cond, chosen), otherwise = spread(b, chosen);
    for (size_t i = 0; i < want.size(); ++i) want[i] = flags[i] != 0 ? want[i] : otherwise[i];
    ASSERT_TRUE(is_identical(chosen, Tensor::of(chosen.dims(), want, dtype))) << trial;

    want = spread(a, difference);
    const std::vector<double> subtracted = spread(b, difference);
    for (size_t i = 0; i < want.size(); ++i) want[i] -= subtracted[i];
    ASSERT_TRUE(is_identical(difference, Tensor::of(difference.dims(), want, dtype))) << trial;
  }
}

TEST(Elementwise, GivesExactResultsAtTheEdges) {
  const struct {
    const OpDef& op;
    std::vector<const char*> inputs;
    const char* want;
    Attributes attrs = {};
  } cases[] = {
      {op::kAdd, {"[2147483647, 1]:i32", "1:i32"}, "[-2147483648, 2]:i32"},
      {op::kMul, {"[200, 3]:u8", "2:u8"}, "[144, 6]:u8"},
      {op::kSub, {"[0]:u32", "1:u32"}, "[4294967295]:u32"},
      {op::kAdd, {"[9007199254740993]:i64", "2:i64"}, "[9007199254740995]:i64"},
      {op::kDiv, {"[7, -7, -2147483648]:i32", "[2, 2, -1]:i32"}, "[3, -3, -2147483648]:i32"},
      {op::kDiv, {"[18446744073709551615, 5]:u64", "18446744073709551615:u64"}, "[1, 0]:u64"},
      {op::kFloorDiv, {"[7, -7, 7, -8]:i64", "[2, 2, -2, 2]:i64"}, "[3, -4, -4, -4]:i64"},
      {op::kFloorDiv, {"[7, -7]:f32", "2:f32"}, "[3, -4]:f32"},
      {op::kMod, {"[7, -7, 7, -2147483648]:i32", "[3, 3, -3, -1]:i32"}, "[1, -1, 1, 0]:i32"},
      {op::kFloorMod, {"[7, -7, 7, -6]:i32", "[3, 3, -3, 3]:i32"}, "[1, 2, -2, 0]:i32"},
      {op::kFloorMod, {"[7.5, -7.5, -4]:f32", "[-2, 2, 2]:f32"}, "[-0.5, 0.5, 0]:f32"},
      {op::kPow,
       {"[3, -2, 0, 2, -1, -1, 1]:i64", "[39, 3, 0, -2, -3, -2, -5]:i64"},
       "[4052555153018976267, -8, 1, 0, -1, 1, 1]:i64"},
      {op::kPow, {"[10, 2, 16, -3]:f32", "[4, -10, 0.25, 5]:f32"}, "[10000, 0.0009765625, 2, -243]:f32"},
      {op::kAbs, {"[-128, -3, 4]:i8"}, "[-128, 3, 4]:i8"},
      {op::kSign, {"[-5, 0, 5]:i64"}, "[-1, 0, 1]:i64"},
      {op::kRelu, {"[-5, 5]:i32"}, "[0, 5]:i32"},
      {op::kPRelu, {"[-5, 5]:i32", "3:i32"}, "[-15, 5]:i32"},
      {op::kMax, {"[18446744073709551615, 1]:u64", "2:u64"}, "[18446744073709551615, 2]:u64"},
      {op::kClip, {"[-5, 1, 9]:i8", "0:i8", "6:i8"}, "[0, 1, 6]:i8"},
      {op::kClip, {"[-5, nan, 9]:f32", "2:f32", "1:f32"}, "[1, nan, 1]:f32"},
      {op::kShiftLeft, {"[1, 129, 1]:u8", "[7, 1, 200]:u8"}, "[128, 2, 0]:u8"},
      {op::kShiftRight, {"[-8, -8, 8]:i32", "[1, 32, -1]:i32"}, "[-4, -1, 0]:i32"},
      {op::kBitNot, {"[0, 5]:u16"}, "[65535, 65530]:u16"},
      {op::kBitXor, {"[12]:i32", "10:i32"}, "[6]:i32"},
      {op::kEqual, {"[nan, 0, 1]:f32", "[nan, -0.0, 2]:f32"}, "[false, true, false]:bool"},
      {op::kLess, {"[18446744073709551615, 0]:u64", "1:u64"}, "[false, true]:bool"},
      {op::kGreaterEqual, {"[nan, 1, 2]:f16", "1:f16"}, "[false, true, true]:bool"},
      {op::kXor, {"[true, false]:bool", "true:bool"}, "[false, true]:bool"},
      {op::kIsInf, {"[-inf, nan, 1]:f64"}, "[true, false, false]:bool"},
      {op::kIsNan, {"[-inf, nan, 1]:bf16"}, "[false, true, false]:bool"},
      {op::kCast, {"[-1.9, 2.9]:f32"}, "[-1, 2]:i32", {{"to", DType::i32}}},
      {op::kBitcast, {"1:f32"}, "[0, 16256]:u16", {{"to", DType::u16}}},
      {op::kBitcast, {"[0, 16256]:u16"}, "1:f32", {{"to", DType::f32}}},
  };
  for (const auto& entry : cases) {
    std::vector<Tensor> inputs;
    for (const char* text : entry.inputs) inputs.push_back(parse_tensor(text));
    EXPECT_TRUE(is_identical(evaluate(entry.op, entry.attrs, inputs)[0], parse_tensor(entry.want))) << entry.op.name;
  }
}

TEST(Elementwise, VectorCastsAgreeWithTheScalarConversion) {
  const Tensor values = parse_tensor(
      "[0, -0.0, 0.5, -1.5, 127, 128, -129, 255.9, 256, 2049, 2051, 65519, 65520, 16777217, 2147483647, 2147483648, "
      "-2147483904, 1e20, -1e300, 3e-8, 1e-40, inf, -inf, nan, 1, 2, 3]:f64");
  for_every_target([&] {
    for (int pair = 0; pair < kDTypeCount * kDTypeCount; ++pair) {
      const auto from = static_cast<DType>(pair / kDTypeCount), to = static_cast<DType>(pair % kDTypeCount);
      const Tensor x = values.cast(from);
      Tensor scalar(to, x.dims());
      convert_elements(x.bytes(), from, scalar.mutable_bytes(), to, x.size());
      EXPECT_TRUE(is_identical(compute(op::kCast, {x}, {{"to", to}}), scalar)) << to_string(from);
      EXPECT_TRUE(is_identical(x.cast(to), scalar)) << to_string(from);
    }
  });
}

TEST(Elementwise, RefusesWhatHasNoResult) {
  const Tensor one = Tensor::scalar(1), zero = Tensor::scalar(0), yes = Tensor::scalar(true);
  for (const OpDef* op : {&op::kDiv, &op::kFloorDiv, &op::kMod, &op::kFloorMod}) {
    EXPECT_EQ(error_of([&] { compute(*op, {one, zero}); }), "integer division by zero");
  }
  EXPECT_EQ(error_of([&] { compute(op::kPow, {zero, Tensor::scalar(-1)}); }), "integer division by zero");
  EXPECT_THROW(compute(op::kAdd, {yes, yes}), Error);
  EXPECT_THROW(compute(op::kAdd, {one, Tensor::scalar(1.0F)}), Error);
  EXPECT_THROW(compute(op::kExp, {one}), Error);
  EXPECT_THROW(compute(op::kElu, {Tensor::scalar(1.0F)}), Error);
  EXPECT_THROW(compute(op::kBitcast, {one}, {{"to", DType::i64}}), Error);
}

Fact partly_known(std::vector<Dim> elements, DType dtype = DType::i64) {
  Fact fact = Type{dtype, Shape::of({std::ssize(elements)})};
  fact.partial = std::move(elements);
  return fact;
}

std::vector<Dim> elements_of(const OpDef& op, const std::vector<Fact>& inputs) {
  std::vector<const Fact*> addresses;
  for (const Fact& input : inputs) addresses.push_back(&input);
  return infer_facts(op, {}, addresses)[0].elements().value_or(std::vector<Dim>());
}

TEST(Elementwise, FollowsSymbolicElements) {
  const Dim n = Dim::symbol("n"), m = Dim::symbol("m"), open;
  const Fact shape = partly_known({n * 4, n + 1, 7});
  const auto with = [&](const OpDef& op, int64_t operand) { return elements_of(op, {shape, Tensor::scalar(operand)}); };
  EXPECT_EQ(with(op::kMul, 2), (std::vector<Dim>{n * 8, n * 2 + 2, 14}));
  EXPECT_EQ(with(op::kDiv, 2), (std::vector<Dim>{n * 2, open, 3}));
  EXPECT_EQ(with(op::kMod, 2), (std::vector<Dim>{0, open, 1}));
  EXPECT_EQ(with(op::kMax, 1), (std::vector<Dim>{open, n + 1, 7}));
  EXPECT_EQ(with(op::kEqual, 0), (std::vector<Dim>{open, 0, 0}));
  EXPECT_EQ(elements_of(op::kSelect, {partly_known({1, open, open}, DType::boolean), partly_known({n, 8, open}),
                                      partly_known({open, 8, open})}),
            (std::vector<Dim>{n, 8, open}));
  EXPECT_EQ(elements_of(op::kReduceProd, {partly_known({n, m, 3}), Tensor::i64s({0})}), std::vector<Dim>{n * m * 3});
}

TEST(Elementwise, ClaimsOnlyElementsThatEveryValueOfTheSymbolBearsOut) {
  const Dim n = Dim::symbol("n");
  const auto forms = [](Dim x) { return std::vector<Dim>{x, x * 6, x + 2, Dim(-1) - x, x * 3 - 3, 0, 3, -4}; };
  for (const OpDef* op :
       {&op::kAdd, &op::kSub, &op::kMul, &op::kDiv, &op::kFloorDiv, &op::kMod, &op::kFloorMod, &op::kMax, &op::kMin,
        &op::kEqual, &op::kLess, &op::kLessEqual, &op::kGreater, &op::kGreaterEqual}) {
    for (size_t i = 0; i < 64; ++i) {
      const Dim claim = elements_of(*op, {partly_known({forms(n)[i / 8]}), partly_known({forms(n)[i % 8]})}).at(0);
      for (int64_t value = 0; value < 6 && claim.is_known(); ++value) {
        const Tensor a = Tensor::scalar(forms(value)[i / 8].value()), b = Tensor::scalar(forms(value)[i % 8].value());
        EXPECT_EQ(compute(*op, {a, b}).item<int64_t>(), claim.value()) << op->name << " " << i;
      }
    }
  }
}

}  // namespace
}  // namespace assay
