// Comparisons, boolean and bitwise ops, and Select.
#include <cmath>
#include <functional>

#include "core/ops/elementwise.h"

namespace assay {
namespace {

using Elements = std::span<const Dim>;

/// 1 or 0 where it is provable whether `difference` is at least zero.
Dim reaches_zero(Dim difference) {
  if (difference.is_non_negative()) return 1;
  return (Dim(-1) - difference).is_non_negative() ? Dim(0) : Dim::unknown();
}

Dim both(Dim a, Dim b) { return a.is(0) || b.is(0) ? Dim(0) : a.is(1) && b.is(1) ? Dim(1) : Dim::unknown(); }

Dim less_of(Elements x) { return reaches_zero(x[1] - x[0] - 1); }
Dim less_equal_of(Elements x) { return reaches_zero(x[1] - x[0]); }
Dim greater_of(Elements x) { return reaches_zero(x[0] - x[1] - 1); }
Dim greater_equal_of(Elements x) { return reaches_zero(x[0] - x[1]); }
Dim equal_of(Elements x) { return both(less_equal_of(x), greater_equal_of(x)); }
Dim not_of(Elements x) { return Dim(1) - x[0]; }
Dim and_of(Elements x) { return both(x[0], x[1]); }
Dim or_of(Elements x) { return Dim(1) - both(Dim(1) - x[0], Dim(1) - x[1]); }
Dim xor_of(Elements x) { return Dim(1) - equal_of(x); }

template <Dim (*kRule)(Elements)>
void infer_comparison(Inference& node) {
  const DType dtype = shared_dtype(node);
  node.add_output(DType::boolean, node.broadcast_inputs());
  // Elements are followed as i64, which misreads the upper half of u64.
  if (dtype != DType::u64) node.propagate_elementwise([](Elements x) { return kRule(x); });
}

template <class Compare>
RowKernel comparison_row(const Signature& signature) {
  const auto row = []<class T>() { return scalar_row<uint8_t, T, T>(Compare()); };
  return signature.dtype(0) == DType::boolean ? row.template operator()<uint8_t>()
                                              : with_number(signature.dtype(0), row);
}

template <class Compare, Dim (*kRule)(Elements)>
constexpr OpDef comparison_op(std::string_view name, Trait traits = Trait::none) {
  return elementwise_op(name, "a b", traits | Trait::decides, infer_comparison<kRule>, comparison_row<Compare>);
}

template <Dim (*kRule)(Elements)>
void infer_boolean(Inference& node) {
  node.require_dtype(0, DType::boolean);
  infer_comparison<kRule>(node);
}

template <int kInputs, Dim (*kRule)(Elements), class Function>
constexpr OpDef boolean_op(std::string_view name, Function /*function*/) {
  return elementwise_op(name, kInputs == 1 ? "x" : "a b", kInputs == 1 ? Trait::none : Trait::commutative,
                        infer_boolean<kRule>,
                        [](const Signature&) { return uniform_row<uint8_t, kInputs>(Function(), 0.05); });
}

void infer_float_test(Inference& node) {
  node.require_float(0);
  node.add_output(DType::boolean, node.shape(0));
}

template <class Test>
constexpr OpDef float_test_op(std::string_view name, Test /*test*/) {
  return elementwise_op(name, "x", Trait::none, infer_float_test, [](const Signature& signature) {
    return with_float(signature.dtype(0), []<class T>() { return scalar_row<uint8_t, T>(Test()); });
  });
}

void infer_bitwise(Inference& node) {
  node.require_integer(0);
  infer_number_map(node);
}

template <int kInputs, class Function>
constexpr OpDef bitwise_op(std::string_view name, Trait traits, Function /*function*/) {
  return elementwise_op(name, kInputs == 1 ? "x" : "a b", traits, infer_bitwise, integer_row<kInputs, Function>);
}

// A distance that is negative, or the width or more, shifts every bit out.
constexpr auto kLeftShift = []<class T>(T x, T distance) {
  return wrapping(distance) < 8 * sizeof(T) ? wrapping(x) << distance : 0;
};
constexpr auto kRightShift = []<class T>(T x, T distance) {
  return wrapping(distance) < 8 * sizeof(T) ? x >> distance : x >> (8 * sizeof(T) - 1) >> 1;
};

void infer_select(Inference& node) {
  node.require_dtype(0, DType::boolean);
  node.add_output(node.common_dtype({1, 2}), node.broadcast_inputs());
  // Select([true, ?], [batch, 8], [1, 8]) is still [batch, 8].
  node.propagate_elementwise([](Elements x) {
    if (x[0].is_known()) return x[0].is(0) ? x[2] : x[1];
    return provably_equal(x[1], x[2]) ? x[1] : Dim::unknown();
  });
}

// Select only moves bits, so four widths serve every type. A mask leaves no branch to mispredict.
RowKernel select_row(const Signature& signature) {
  return with_word(signature.output_dtype(), []<class Word>() {
    return scalar_row<Word, uint8_t, Word, Word>(
        [](uint8_t cond, Word on_true, Word on_false) {
          const Word mask = -Word{cond != 0};
          return on_false ^ ((on_true ^ on_false) & mask);
        },
        0.15);
  });
}

}  // namespace

constinit const OpDef op::kEqual = comparison_op<std::equal_to<>, equal_of>("Equal", Trait::commutative);
constinit const OpDef op::kLess = comparison_op<std::less<>, less_of>("Less");
constinit const OpDef op::kLessEqual = comparison_op<std::less_equal<>, less_equal_of>("LessEqual");
constinit const OpDef op::kGreater = comparison_op<std::greater<>, greater_of>("Greater");
constinit const OpDef op::kGreaterEqual = comparison_op<std::greater_equal<>, greater_equal_of>("GreaterEqual");

constinit const OpDef op::kIsNan = float_test_op("IsNan", [](auto x) { return std::isnan(x); });
constinit const OpDef op::kIsInf = float_test_op("IsInf", [](auto x) { return std::isinf(x); });

constinit const OpDef op::kNot = boolean_op<1, not_of>("Not", [](uint8_t x) { return x == 0; });
constinit const OpDef op::kAnd = boolean_op<2, and_of>("And", [](uint8_t a, uint8_t b) { return (a != 0) & (b != 0); });
constinit const OpDef op::kOr = boolean_op<2, or_of>("Or", [](uint8_t a, uint8_t b) { return (a | b) != 0; });
constinit const OpDef op::kXor =
    boolean_op<2, xor_of>("Xor", [](uint8_t a, uint8_t b) { return (a != 0) != (b != 0); });

constinit const OpDef op::kBitNot = bitwise_op<1>("BitNot", Trait::none, std::bit_not<>());
constinit const OpDef op::kBitAnd = bitwise_op<2>("BitAnd", Trait::commutative, std::bit_and<>());
constinit const OpDef op::kBitOr = bitwise_op<2>("BitOr", Trait::commutative, std::bit_or<>());
constinit const OpDef op::kBitXor = bitwise_op<2>("BitXor", Trait::commutative, std::bit_xor<>());
constinit const OpDef op::kShiftLeft = bitwise_op<2>("ShiftLeft", Trait::none, kLeftShift);
constinit const OpDef op::kShiftRight = bitwise_op<2>("ShiftRight", Trait::none, kRightShift);

constinit const OpDef op::kSelect{
    .name = "Select",
    .inputs = "cond on_true on_false",
    .traits = Trait::elementwise,
    .infer = infer_select,
    .prepare = prepare_elementwise,
    .row = select_row,
};

}  // namespace assay
