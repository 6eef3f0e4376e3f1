#include <bit>
#include <cmath>

#include "formats/onnx/lowering.h"

namespace assay::onnx {
namespace {

/// A scale or zero point, shaped to broadcast to x: one for all, one for each position of an axis, or for each block.
Value* spread(Call& call, int position) {
  const int64_t axis = call.integer("axis", 1), block = call.integer("block_size", 0);
  const Expr x = call.input(0), parameter = call.input(position);
  if (parameter->shape().element_count().is(1)) return call.b.as_scalar(parameter);
  if (block > 0) return gather(parameter, call(iota(call.b, x.dim(axis))) / block, axis);
  if (parameter->rank() != 1) fail("without a block size, {} must be a scalar or a vector", parameter->type());
  return along_axis(call.b, parameter, axis, x->rank());
}

Value* zero_point_of(Call& call) { return call.has_input(2) ? spread(call, 2) : nullptr; }

Value* import_quantize(Call& call) {
  call.ignore({"saturate"});  // For 8-bit floats.
  Value *scale = spread(call, 1), *zero_point = zero_point_of(call);
  const DType precision = call.dtype("precision", scale->dtype());
  return quantize(call.input(0).cast(precision), call.b.cast(scale, precision), zero_point,
                  call.dtype("output_dtype", zero_point ? zero_point->dtype() : DType::u8));
}

Value* import_dequantize(Call& call) {
  Value* scale = spread(call, 1);
  const DType dtype = call.dtype("output_dtype", scale->dtype());
  return dequantize(call.input(0), as_real(call.b, scale), zero_point_of(call)).cast(dtype);
}

Values import_dynamic_quantize(Call& call) {
  const auto [values, scale, zero_point] = quantize_dynamically(call.input(0));
  return {values, scale, zero_point};
}

Expr centered(Expr x, Value* zero_point) {
  if (zero_point == nullptr) return x.cast(DType::i32);
  if (zero_point->shape().element_count().is(1)) zero_point = x.builder().as_scalar(zero_point);
  return x.cast(DType::i32) - x.like(zero_point).cast(DType::i32);
}

/// A parameter of the left matrix: a vector has one entry for each row.
Value* per_row(Builder& b, Value* parameter) {
  if (parameter == nullptr || !parameter->shape().has_rank(1)) return parameter;
  return parameter->shape()[0].is(1) ? b.as_scalar(parameter) : b.unsqueeze(parameter, {1});
}

/// Turns exact sums, which count units of `unit`, into the output's own units. Inputs 6 and 7 describe those.
Value* requantize(Call& call, Expr sums, Expr unit) {
  const Expr multiplier = unit / as_real(call.b, call.input(6)), zero_point = call.input(7);
  return quantize(sums.cast(multiplier->dtype()) * multiplier, nullptr, zero_point, zero_point->dtype());
}

Value* import_matmul_integer(Call& call) {
  return integer_product(call.input(0), call.optional_input(2), call.input(1), call.optional_input(3));
}

Value* import_qlinear_matmul(Call& call) {
  const Expr sums = integer_product(call.input(0), call.input(2), call.input(3), call.input(5));
  return requantize(call, sums, as_real(call.b, per_row(call.b, call.input(1))) * as_real(call.b, call.input(4)));
}

Expr integer_convolution(Call& call, Expr x, Value* x_zero_point, Expr weights, Value* weight_zero_point, Value* bias) {
  if (weight_zero_point != nullptr) weight_zero_point = along_axis(call.b, weight_zero_point, 0, weights->rank());
  return convolve(call, centered(x, x_zero_point), centered(weights, weight_zero_point), bias);
}

Value* import_conv_integer(Call& call) {
  return integer_convolution(call, call.input(0), call.optional_input(2), call.input(1), call.optional_input(3),
                             nullptr);
}

Value* import_qlinear_conv(Call& call) {
  const Expr weights = call.input(3);
  const Expr sums =
      integer_convolution(call, call.input(0), call.input(2), weights, call.input(5), call.optional_input(8));
  return requantize(call, sums, call.input(1) * along_axis(call.b, call.input(4), 1, weights->rank()));
}

/// Pack and Unpack see codes as digits: each `size` of them make one number, which is stored in `bits` bits.
struct Digits {
  explicit Digits(Call& call) {
    if (call.has("bits")) {
      radix = int64_t{1} << std::min<int64_t>(call.positive("bits"), 9);
    } else {
      radix = call.positive("radix");
      size = call.positive("group_size");
    }
    if (radix < 2 || radix > 256 || size > 63) fail("the radix or the group size is out of range");
    bits = std::bit_width(static_cast<uint64_t>(element_count(Dims(size, radix)) - 1));
  }

  int64_t radix = 0, size = 1, bits = 0;
};

Value* powers_of(Builder& b, int64_t radix, int64_t count) {
  Dims powers = {1};
  while (std::ssize(powers) < count) powers.push_back(powers.back() * radix);
  return b.i64s(powers);
}

/// Joins each `size` digits of the last axis, the least significant first, into a number. Missing digits are 0.
Expr join_digits(Expr digits, int64_t radix, int64_t size) {
  Builder& b = digits.builder();
  const Expr length = digits.dim(-1), groups = (length + (size - 1)) / size;
  const Expr padded =
      digits.apply(op::kPad, {join_dims(b, {b.i64s(Dims(2 * digits->rank() - 1, 0)), groups * size - length}), 0});
  const Expr grouped = padded.reshape_to(join_dims(b, {digits.shape().slice(0, 0, -1), groups, size}));
  return (grouped * powers_of(b, radix, size)).reduce(op::kReduceSum, {-1}, false);
}

Expr split_digits(Expr numbers, int64_t radix, int64_t size) {
  Builder& b = numbers.builder();
  const Expr digits = (numbers.unsqueeze({-1}) / powers_of(b, radix, size)).apply(op::kMod, {radix});
  return digits.reshape_to(join_dims(b, {numbers.shape().slice(0, 0, -1), numbers.dim(-1) * size}));
}

Value* import_pack(Call& call) {
  const Digits digits(call);
  const int64_t axis = call.integer("axis", -1);
  const DType word = call.dtype("output_type", DType::u8);
  if (word != DType::u8 && word != DType::u32) fail("words cannot be {}", word);
  const Expr codes = call(composite::move_axis(call.b, call.input(0), axis, -1)).cast(DType::i64);
  const Expr bits = split_digits(join_digits(codes, digits.radix, digits.size), 2, digits.bits);
  return composite::move_axis(call.b, join_digits(bits, 2, 8 * size_of(word)).cast(word), -1, axis);
}

Value* import_unpack(Call& call) {
  Builder& b = call.b;
  const Digits digits(call);
  const int64_t axis = call.integer("axis", -1);
  const Expr words = call(composite::move_axis(b, call.input(0), axis, -1));
  if (words->dtype() != DType::u8 && words->dtype() != DType::u32) fail("words cannot be {}", words->dtype());
  const Expr bits = split_digits(words.cast(DType::i64), 2, 8 * size_of(words->dtype()));
  const Expr codes = split_digits(join_digits(bits, 2, digits.bits), digits.radix, digits.size);
  return composite::move_axis(b, gather(codes, iota(b, call.input(1)), -1).cast(DType::u8), -1, axis);
}

constexpr Import kImports[] = {
    custom("ConvInteger", import_conv_integer),
    custom("DequantizeLinear", import_dequantize),
    custom("DynamicQuantizeLinear", import_dynamic_quantize),
    custom("MatMulInteger", import_matmul_integer),
    custom("Pack", import_pack),
    custom("QLinearConv", import_qlinear_conv),
    custom("QLinearMatMul", import_qlinear_matmul),
    custom("QuantizeLinear", import_quantize),
    custom("Unpack", import_unpack),
};

}  // namespace

constinit const ImportTable kQuantizedImports = kImports;

Expr quantize(Expr x, Value* scale, Value* zero_point, DType dtype) {
  if (!is_integer(dtype) || size_of(dtype) > 2) fail("quantizing to {} is not supported", dtype);
  const double levels = std::ldexp(1.0, 8 * static_cast<int>(size_of(dtype))),
               lowest = is_unsigned(dtype) ? 0 : -levels / 2;
  Expr steps = as_real(x.builder(), (scale ? x / scale : x).apply(op::kRound));
  if (zero_point != nullptr) steps = steps + x.like(zero_point).cast(steps->dtype());
  return steps.apply(op::kClip, {lowest, lowest + levels - 1}).cast(dtype);
}

Expr dequantize(Expr x, Value* scale, Value* zero_point) {
  const Expr steps = x.cast(scale->dtype());
  return (zero_point ? steps - x.like(zero_point).cast(scale->dtype()) : steps) * scale;
}

Quantized quantize_dynamically(Expr x) {
  Value* axes = composite::all_axes(x.builder(), x);
  const Expr low = x.apply(op::kReduceMin, {axes}).apply(op::kMin, {0});
  const Expr high = x.apply(op::kReduceMax, {axes}).apply(op::kMax, {0});
  const Expr scale = x.like(1).where(high.equals(low), (high - low) / 255);
  const Expr zero_point = quantize(-low, scale, nullptr, DType::u8);
  return {quantize(x, scale, zero_point, DType::u8), scale, zero_point};
}

Expr integer_product(Expr a, Value* a_zero_point, Expr b, Value* b_zero_point) {
  return centered(a, per_row(a.builder(), a_zero_point)).apply(op::kMatMul, {centered(b, b_zero_point)});
}

}  // namespace assay::onnx
