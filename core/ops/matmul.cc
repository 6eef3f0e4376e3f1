#include <algorithm>

#include "core/kernels/blocking.h"
#include "core/kernels/byte_matrix.h"
#include "core/ops/ops.h"
#include "core/ops/products.h"

namespace assay {
namespace {

/// An operand as a stack of matrices. A vector is one row on the left, and one column on the right.
template <class Length>
struct Stack {
  Stack(const std::vector<Length>& dims, bool is_left, bool transpose) : is_transposed(transpose && dims.size() > 1) {
    if (dims.size() == 1) {
      (is_left ? columns : rows) = dims[0];
      return;
    }
    batch.assign(dims.begin(), dims.end() - 2);
    rows = dims[dims.size() - (is_transposed ? 1 : 2)];
    columns = dims[dims.size() - (is_transposed ? 2 : 1)];
  }

  Length row_stride() const { return is_transposed ? 1 : columns; }
  Length column_stride() const { return is_transposed ? rows : 1; }

  bool is_transposed;
  std::vector<Length> batch;
  Length rows = 1, columns = 1;
};

void infer_matmul(Inference& node) {
  const DType dtype = node.common_dtype({0, 1, 2});
  if (dtype == DType::boolean) fail("{} must hold numbers", node.describe(0));
  node.require_min_rank(0, 1);
  node.require_min_rank(1, 1);
  if (!node.shape(0).has_rank() || !node.shape(1).has_rank()) return node.add_output(dtype, Shape());

  const Stack<Dim> a(node.shape(0).dims(), true, node.attrs.flag("transpose_a"));
  const Stack<Dim> b(node.shape(1).dims(), false, node.attrs.flag("transpose_b"));
  if (provably_different(a.columns, b.rows)) {
    fail("{} and {} cannot be multiplied: the rows of one have {} elements, and the columns of the other {}",
         node.describe(0), node.describe(1), a.columns, b.rows);
  }
  Shape shape = broadcast(a.batch, b.batch);
  if (node.shape(0).rank() > 1) shape.dims().push_back(a.rows);
  if (node.shape(1).rank() > 1) shape.dims().push_back(b.columns);
  check_bias(node, shape.rank() > 0 ? shape[-1] : 1);
  node.add_output(dtype, std::move(shape));
}

/// The matrix products that make up one MatMul.
struct Products {
  explicit Products(const Signature& signature)
      : a(signature.dims(0), true, signature.attrs.flag("transpose_a")),
        b(signature.dims(1), false, signature.attrs.flag("transpose_b")),
        batch(broadcast(a.batch, b.batch).static_dims()) {
    if (element_count(b.batch) == 1 && !a.is_transposed) {
      a.rows *= element_count(batch);
      batch = a.batch = b.batch = {};
    }
    count = element_count(batch);
  }

  /// Which of an operand's matrices a product takes.
  int64_t matrix_of(const Stack<int64_t>& operand, int64_t product) const {
    int64_t matrix = 0, step = 1;
    auto length = batch.rbegin();
    for (auto own = operand.batch.rbegin(); own != operand.batch.rend(); product /= *length++, step *= *own++) {
      if (*own != 1) matrix += product % *length * step;
    }
    return matrix;
  }

  template <class T>
  MatrixView right(const Tensor& tensor, int64_t matrix) const {
    return {tensor.bytes() + matrix * b.rows * b.columns * sizeof(T), b.rows, b.columns, b.row_stride(),
            b.column_stride()};
  }

  Stack<int64_t> a, b;
  Dims batch;
  int64_t count;
};

template <class T>
Kernel float_matmul(const Signature& signature, const Fusion& fusion) {
  const Products products(signature);
  std::shared_ptr<const std::vector<PackedMatrix<T>>> packed;
  if (const Tensor* weight = signature.weight(1)) {
    packed = signature.packed(1, products.b.is_transposed ? "transposed matrices" : "matrices", [&] {
      std::vector<PackedMatrix<T>> matrices;
      for (int64_t i = 0; i < element_count(products.b.batch); ++i)
        matrices.emplace_back(products.right<T>(*weight, i));
      return matrices;
    });
  }
  Dims column_offsets(products.a.is_transposed ? products.a.columns : 0);
  for (size_t k = 0; k < column_offsets.size(); ++k) column_offsets[k] = k * products.a.column_stride();

  return [products, packed, column_offsets, fusion](Inputs in, Outputs out) {
    const int64_t rows = products.a.rows, depth = products.a.columns, columns = products.b.columns;
    const Epilogue<T> epilogue = fusion.epilogue<T>(in, columns);
    for_each_block(products.count, fma_nanoseconds<T>((rows + 4) * depth * (columns + 8)), [&](int64_t i) {
      const LeftMatrix<T> a{in[0]->data<T>() + products.matrix_of(products.a, i) * rows * depth, rows,
                            products.a.row_stride(), nullptr, column_offsets.empty() ? nullptr : column_offsets.data()};
      const int64_t matrix = products.matrix_of(products.b, i);
      T* c = out[0]->mutable_data<T>() + i * rows * columns;
      if (packed) return multiply(a, (*packed)[matrix], c, columns, epilogue.from(i * rows));
      multiply(a, products.right<T>(*in[1], matrix), c, columns, epilogue.from(i * rows));
    });
  };
}

/// `Word` is unsigned, so that sums wrap.
template <class Word>
Kernel wrapping_matmul(const Products& products) {
  return [products](Inputs in, Outputs out) {
    const auto &a = products.a, &b = products.b;
    parallel_for(products.count * a.rows, b.rows * b.columns, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t product = i / a.rows;
        const Word* left =
            in[0]->data<Word>() + products.matrix_of(a, product) * a.rows * a.columns + i % a.rows * a.row_stride();
        const Word* right = in[1]->data<Word>() + products.matrix_of(b, product) * b.rows * b.columns;
        Word* sums = out[0]->mutable_data<Word>() + i * b.columns;
        for (int64_t j = 0; j < b.columns; ++j) sums[j] = in.size() > 2 ? in[2]->data<Word>()[j] : 0;
        for (int64_t k = 0; k < b.rows; ++k, left += a.column_stride(), right += b.row_stride()) {
          for (int64_t j = 0; j < b.columns; ++j) sums[j] += *left * right[j * b.column_stride()];
        }
      }
    });
  };
}

/// Runs on bytes whenever both operands fit them, and otherwise through `fallback`.
Kernel byte_matmul(const Signature& signature, const Products& products, Kernel fallback) {
  const Tensor* weight = signature.weight(1);
  if (weight == nullptr || products.count != 1 || products.a.is_transposed) return fallback;
  const auto bytes = signature.packed(1, products.b.is_transposed ? "transposed bytes" : "bytes", [&] {
    MatrixView integers = products.right<int32_t>(*weight, 0);
    integers.data = weight->data<int32_t>();
    return ByteMatrix::of(integers);
  });
  if (!*bytes) return fallback;
  return [bytes, rows = products.a.rows, fallback = std::move(fallback)](Inputs in, Outputs out) {
    const int32_t* bias = in.size() > 2 ? in[2]->data<int32_t>() : nullptr;
    if (!(*bytes)->multiply(in[0]->data<int32_t>(), rows, bias, out[0]->mutable_data<int32_t>())) fallback(in, out);
  };
}

Kernel prepare_plain_matmul(const Signature& signature) {
  if (signature.has_input(2) && signature.shape(1).rank() == 1) {
    // The output's last axis is then not that of the product's columns.
    return [attrs = signature.attrs](Inputs in, Outputs out) {
      const Tensor sums = compute(op::kAdd, {compute(op::kMatMul, {*in[0], *in[1]}, attrs), *in[2]});
      std::memcpy(out[0]->mutable_bytes(), sums.bytes(), sums.byte_size());
    };
  }
  if (is_float(signature.dtype(0))) return prepare_matmul(signature, Fusion::plain(signature));
  const Products products(signature);
  const auto through_floats = [&](Kernel fallback) {
    return prepare_through_floats(signature, products.b.rows, products.b.row_stride(), std::move(fallback));
  };
  if (signature.dtype(0) != DType::i32) return through_floats(wrapping_matmul<uint64_t>(products));
  return byte_matmul(signature, products, through_floats(wrapping_matmul<uint32_t>(products)));
}

double matmul_flops(const Signature& signature) {
  const Stack<int64_t> a(signature.dims(0), true, signature.attrs.flag("transpose_a"));
  return 2.0 * a.columns * element_count(signature.output_dims());
}

}  // namespace

Kernel prepare_matmul(const Signature& signature, const Fusion& fusion) {
  return with_float(signature.dtype(0), [&]<class T>() { return float_matmul<T>(signature, fusion); });
}

constinit const OpDef op::kMatMul{
    .name = "MatMul",
    .inputs = "a b bias?",
    .attributes = "transpose_a transpose_b",
    .traits = Trait::widens | Trait::rounds | Trait::sums,
    .infer = infer_matmul,
    .prepare = prepare_plain_matmul,
    .flops = matmul_flops,
};

}  // namespace assay
