#include "validate/verdict/compare.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <limits>

#include "core/kernels/transpose.h"
#include "core/tensor_list.h"
#include "validate/verdict/each_isa.h"

namespace assay {
namespace {

constexpr int64_t kRowsAtOnce = 64;

std::string_view kind_of(DType dtype) {
  return is_float(dtype) ? "floats" : is_integer(dtype) ? "integers" : "booleans";
}

std::array<int64_t, Block::kMaxSize> integers_of(const Tensor& tensor, Part part) {
  std::array<int64_t, Block::kMaxSize> values;
  convert_elements(tensor.bytes() + part.first * size_of(tensor.dtype()), tensor.dtype(), values.data(), DType::i64,
                   part.size);
  return values;
}

__int128 exact(int64_t bits, DType dtype) { return dtype == DType::u64 ? __int128{static_cast<uint64_t>(bits)} : bits; }

ASSAY_FOR_EACH_ISA void subtract(const Block& got, const Block& want, Block& errors) {
  const int64_t count = errors.size();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) errors[i] = error_between(got[i], want[i]);
}

ASSAY_FOR_EACH_ISA void clear_allowed(Block& errors, const Block& wanted, Tolerance tolerance) {
  const int64_t count = errors.size();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) errors[i] = errors[i] > allowance(tolerance, wanted[i]) ? errors[i] : 0;
}

/// The magnitude with its fraction bits cleared.
template <class T>
T power_of_two_below(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  return __builtin_bit_cast(
      T, __builtin_bit_cast(Bits, value) & __builtin_bit_cast(Bits, std::numeric_limits<T>::infinity()));
}

Agreement agreement_of_integers(const Tensor& got, const Tensor& want) {
  Agreement sums{.elements = got.size()};
  if (identical(got, want)) return sums;
  for_each_part({0, got.size()}, [&](Part part) {
    for (const double error : errors_between(got, want, part)) {
      sums.exceeding += error != 0;
      sums.error_sum += error;
      sums.max_error = std::max(sums.max_error, error);
    }
  });
  return sums;
}

// Free of branches, so that it becomes vector code.
template <class T>
[[gnu::always_inline]] inline Agreement agreement_of_floats(const T* got, const T* want, int64_t count,
                                                            const Tolerance& tolerance, const FloatFormat& format) {
  constexpr T kLargest = std::numeric_limits<T>::max();
  const T rtol = std::min<double>(tolerance.rtol, kLargest), atol = std::min<double>(tolerance.atol, kLargest);
  const T epsilon = format.epsilon, tiny = format.tiny;
  double exceeding = 0, error_sum = 0, products = 0, got_squares = 0, want_squares = 0;
  T max_error = 0, max_ulps = 0, max_mixed = 0;
#pragma omp simd reduction(+ : exceeding, error_sum, products, got_squares, want_squares) \
    reduction(max : max_error, max_ulps, max_mixed)
  for (int64_t i = 0; i < count; ++i) {
    const T error = error_between(got[i], want[i]);
    const T g = std::abs(got[i]) <= kLargest ? got[i] : 0, w = std::abs(want[i]) <= kLargest ? want[i] : 0;
    const T ulp = power_of_two_below(w) * epsilon, allowed = atol + rtol * std::abs(w);
    const T ulps = error / (ulp > tiny ? ulp : tiny), mixed = error / (1 + std::abs(w));
    const T exceeds = error > (allowed < kLargest ? allowed : kLargest) ? 1 : 0;
    exceeding += exceeds;
    error_sum += error;
    products += static_cast<double>(g) * w;
    got_squares += static_cast<double>(g) * g;
    want_squares += static_cast<double>(w) * w;
    max_error = error > max_error ? error : max_error;
    max_ulps = ulps > max_ulps ? ulps : max_ulps;
    max_mixed = mixed > max_mixed ? mixed : max_mixed;
  }
  return {.elements = count,
          .exceeding = static_cast<int64_t>(exceeding),
          .error_sum = error_sum,
          .max_error = max_error,
          .has_floats = true,
          .max_ulps = std::min(max_ulps, kLargest),
          .max_mixed_error = max_mixed,
          .products = products,
          .got_squares = got_squares,
          .want_squares = want_squares};
}

ASSAY_FOR_EACH_ISA Agreement agreement_of_f32(const float* got, const float* want, int64_t count,
                                              const Tolerance& tolerance) {
  return agreement_of_floats(got, want, count, tolerance, FloatFormat::of(DType::f32));
}

/// The position of each row's largest element. The lanes are rows, since a row of classes is often short.
ASSAY_FOR_EACH_ISA void find_winners(const float* scores, int64_t rows, int64_t length, int32_t* winners) {
  constexpr int64_t kColumnsAtOnce = 32;
  std::array<std::array<float, kRowsAtOnce>, kColumnsAtOnce> columns;
  std::array<float, kRowsAtOnce> best;
  best.fill(-std::numeric_limits<float>::infinity());
  std::fill_n(winners, rows, 0);
  for (int64_t column = 0; column < length; ++column) {
    if (column % kColumnsAtOnce == 0) {
      transpose_words(scores + column, length * sizeof(float), columns.data(), sizeof(columns[0]),
                      std::min(kColumnsAtOnce, length - column), rows);
    }
#pragma omp simd
    for (int64_t row = 0; row < rows; ++row) {
      const float score = columns[column % kColumnsAtOnce][row], so_far = best[row];
      const int32_t winner = winners[row];
      winners[row] = score > so_far ? static_cast<int32_t>(column) : winner;
      best[row] = score > so_far ? score : so_far;
    }
  }
}

/// To two digits, so that a tolerance which is copied from a report does pass.
double rounded_up(double value) {
  if (value < DBL_MIN) return value;
  const double unit = std::pow(10, std::floor(std::log10(value)) - 1);
  return std::ceil(value * (1 + 1e-6) / unit) * unit;
}

}  // namespace

FloatFormat FloatFormat::of(DType dtype) {
  if (dtype == DType::f16) return {0x1p-10, 0x1p-24};
  if (dtype == DType::bf16) return {0x1p-7, FLT_MIN};
  if (dtype == DType::f32) return {FLT_EPSILON, FLT_MIN};
  return {DBL_EPSILON, DBL_MIN};
}

FloatFormat FloatFormat::coarser(DType a, DType b) { return of(a).epsilon > of(b).epsilon ? of(a) : of(b); }

double FloatFormat::ulp(double value) const { return std::max(power_of_two_below(value) * epsilon, tiny); }

std::optional<std::string> mismatch_of(const Tensor& got, const Tensor& want) {
  if (got.is_list() != want.is_list()) return got.is_list() ? "is a list, not a tensor" : "is a tensor, not a list";
  if (got.is_list()) {
    const TensorList &ours = got.list(), &theirs = want.list();
    if (ours.length() != theirs.length()) {
      return fmt::format("is a list of {} tensors, not of {}", ours.length(), theirs.length());
    }
    for (int64_t i = 0; i < ours.length(); ++i) {
      if (static_cast<bool>(ours[i]) != static_cast<bool>(theirs[i])) return fmt::format("lacks its element {}", i);
      if (const auto why = mismatch_of(ours[i], theirs[i])) return fmt::format("has an element {} that {}", i, *why);
    }
    return std::nullopt;
  }
  if (kind_of(got.dtype()) != kind_of(want.dtype())) {
    return fmt::format("holds {} ({}), not {} ({})", kind_of(got.dtype()), got.dtype(), kind_of(want.dtype()),
                       want.dtype());
  }
  if (got.dims() != want.dims())
    return fmt::format("has shape {}, not {}", to_string(got.dims()), to_string(want.dims()));
  return std::nullopt;
}

Tensor flattened(const Tensor& value) {
  if (!value.is_list()) return value;
  const TensorList& list = value.list();
  int64_t size = 0;
  for (int64_t i = 0; i < list.length(); ++i) size += list[i] ? list[i].size() : 0;
  Tensor flat(value.dtype(), {size});
  std::byte* next = flat.mutable_bytes();
  for (int64_t i = 0; i < list.length(); ++i) {
    if (!list[i]) continue;
    convert_elements(list[i].bytes(), list[i].dtype(), next, flat.dtype(), list[i].size());
    next += list[i].size() * size_of(flat.dtype());
  }
  return flat;
}

Block errors_between(const Tensor& got, const Tensor& want, Part part) {
  Block errors(part.size);
  if (is_float(got.dtype())) {
    subtract({got, part}, {want, part}, errors);
    return errors;
  }
  const auto ours = integers_of(got, part), theirs = integers_of(want, part);
  for (int64_t i = 0; i < part.size; ++i) {
    const __int128 difference = exact(ours[i], got.dtype()) - exact(theirs[i], want.dtype());
    errors[i] = difference == 0 ? 0 : std::abs(static_cast<double>(difference));  // That conversion is slow.
  }
  return errors;
}

Block Excess::errors(Part part, const Block& wanted) const {
  Block errors = errors_between(got, want, {sample.first + part.first, part.size});
  clear_allowed(errors, wanted, tolerance);
  return errors;
}

bool only_one_is_narrow(const Tensor& a, const Tensor& b) {
  return is_float(a.dtype()) && is_float(b.dtype()) && (size_of(a.dtype()) == 2) != (size_of(b.dtype()) == 2);
}

Tolerance screen_for(const Tensor& got, const Tensor& want) {
  if (!is_float(got.dtype()) || !is_float(want.dtype())) return {};
  const FloatFormat format = FloatFormat::coarser(got.dtype(), want.dtype());
  if (only_one_is_narrow(got, want)) return {.rtol = format.epsilon / 2 + 4 * FLT_EPSILON, .atol = format.tiny};
  const double ulps = format.epsilon > FLT_EPSILON ? 1 : 4;  // One ulp of a 16-bit type is already coarse.
  return {.rtol = ulps * format.epsilon, .atol = format.tiny};
}

Agreement Agreement::of(const Tensor& got, const Tensor& want, const Tolerance& tolerance) {
  if (!is_float(got.dtype())) return agreement_of_integers(got, want);
  if (got.dtype() == DType::f32 && want.dtype() == DType::f32) {
    return agreement_of_f32(got.data<float>(), want.data<float>(), got.size(), tolerance);
  }
  const FloatFormat format = FloatFormat::coarser(got.dtype(), want.dtype());
  Agreement sums;
  for_each_part({0, got.size()}, [&](Part part) {
    sums.add(agreement_of_floats(Block(got, part).begin(), Block(want, part).begin(), part.size, tolerance, format));
  });
  return sums;
}

void Agreement::add_top1(const Tensor& got, const Tensor& want) {
  const Tensor ours = got.cast(DType::f32), theirs = want.cast(DType::f32);
  const int64_t length = got.dim(-1), count = got.size() / length;
  std::array<int32_t, kRowsAtOnce> our_winners, their_winners;
  for (int64_t first = 0; first < count; first += kRowsAtOnce) {
    const int64_t some = std::min(kRowsAtOnce, count - first);
    find_winners(ours.data<float>() + first * length, some, length, our_winners.data());
    find_winners(theirs.data<float>() + first * length, some, length, their_winners.data());
    for (int64_t row = 0; row < some; ++row) agreeing_rows += our_winners[row] == their_winners[row];
  }
  rows += count;
}

void Agreement::add(const Agreement& other) {
  elements += other.elements;
  exceeding += other.exceeding;
  rows += other.rows;
  agreeing_rows += other.agreeing_rows;
  error_sum += other.error_sum;
  max_error = std::max(max_error, other.max_error);
  has_floats |= other.has_floats;
  max_ulps = std::max(max_ulps, other.max_ulps);
  max_mixed_error = std::max(max_mixed_error, other.max_mixed_error);
  products += other.products;
  got_squares += other.got_squares;
  want_squares += other.want_squares;
}

void Agreement::report(TensorResult& result) const {
  result.elements = elements;
  result.max_abs_error = max_error;
  result.mean_abs_error = elements > 0 ? error_sum / elements : 0;
  if (rows > 0) result.top1_agreement = static_cast<double>(agreeing_rows) / rows;
  if (!has_floats || !std::isfinite(max_error)) return;
  result.max_ulps = max_ulps;
  result.passing_tolerance = rounded_up(max_mixed_error);
  const double cosine = products / (std::sqrt(got_squares) * std::sqrt(want_squares));
  if (elements > 1 && std::isfinite(cosine)) result.cosine_similarity = std::clamp(cosine, -1.0, 1.0);
}

}  // namespace assay
