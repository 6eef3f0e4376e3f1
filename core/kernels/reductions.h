#pragma once

#include <cstdint>

/// Reductions and normalisations of float or double on one thread. The order of each sum follows from its length.
namespace assay {

enum class Reduction { sum, product, max, min };

/// Reduces each of `rows` consecutive rows, which must not be empty. Sums are divided by `divisor`.
template <class T>
void reduce_rows(Reduction reduction, const T* x, T* y, int64_t rows, int64_t length, double divisor);

inline constexpr int64_t kMaxReducedColumns = 512;

/// The same down each of at most `kMaxReducedColumns` neighbouring columns, whose rows lie `stride` apart.
template <class T>
void reduce_columns(Reduction reduction, const T* x, T* y, int64_t columns, int64_t length, int64_t stride,
                    double divisor);

/// The softmax, or its logarithm, of each of `rows` consecutive rows. `y` may be `x`.
template <class T>
void softmax_rows(const T* x, T* y, int64_t rows, int64_t length, bool logarithm = false);

/// The same down each of some neighbouring columns, whose rows lie `stride` apart.
template <class T>
void softmax_columns(const T* x, T* y, int64_t columns, int64_t length, int64_t stride, bool logarithm);

/// Gives each row mean 0 and variance 1, and then applies any `scale` and, with it, any `bias`: one per column.
template <class T>
void normalize_rows(const T* x, T* y, int64_t rows, int64_t length, double epsilon, const T* scale, const T* bias);

}  // namespace assay
