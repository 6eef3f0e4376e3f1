#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "core/ops/ops.h"
#include "core/signature.h"

namespace assay {

/// Uniform in [low, high); integer types truncate.
inline Tensor random_tensor(const Dims& dims, uint64_t seed, DType dtype = DType::f32, double low = -1,
                            double high = 1) {
  std::mt19937_64 bits(seed);
  std::vector<double> values(element_count(dims));
  for (double& value : values) value = low + (high - low) * (static_cast<double>(bits() >> 11) * 0x1p-53);
  return Tensor::of(dims, values, dtype);
}

/// Equal shapes, and `|got - want| <= atol + rtol * |want|`. NaN matches NaN, and an infinity the same infinity.
/// The element types may differ, so that `want` can be computed in double.
inline testing::AssertionResult is_close(const Tensor& got, const Tensor& want, double rtol = 1e-5,
                                         double atol = 1e-6) {
  if (got.dims() != want.dims()) {
    return testing::AssertionFailure() << fmt::format("got {}, want {}", got.type(), want.type());
  }
  const std::vector<double> a = got.to_vector<double>(), b = want.to_vector<double>();
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    if (std::isfinite(b[i]) && std::abs(a[i] - b[i]) <= atol + rtol * std::abs(b[i])) continue;
    return testing::AssertionFailure() << fmt::format("element {} of {} is {}, want {}", i, got.type(), a[i], b[i]);
  }
  return testing::AssertionSuccess();
}

/// The same type, shape and bits.
inline testing::AssertionResult is_identical(const Tensor& got, const Tensor& want) {
  if (identical(got, want)) return testing::AssertionSuccess();
  if (testing::AssertionResult close = is_close(got, want, 0, 0); !close) return close;
  return testing::AssertionFailure() << fmt::format("{} and {} differ in type or bits", got.type(), want.type());
}

/// The message of the Error that `work` throws; empty if it throws none.
inline std::string error_of(FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

}  // namespace assay
