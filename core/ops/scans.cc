// Ops that walk one axis in order: ArgMax, ArgMin, CumSum and CumProd.
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "core/ops/axis_view.h"
#include "core/ops/elementwise.h"

namespace assay {
namespace {

void infer_position(Inference& node) {
  const int64_t axis = node.attrs.integer("axis");
  Shape shape = node.shape(0);
  if (shape.has_rank()) {
    std::vector<Dim>& dims = shape.dims();
    const auto place = dims.begin() + normalize_axis(axis, shape.rank());
    if (node.attrs.flag("keep_dims")) {
      *place = 1;
    } else {
      dims.erase(place);
    }
  }
  node.add_output(DType::i64, std::move(shape));
}

/// The extreme comes from the vectorised reduction, and a search then stops at it. A NaN beats every number.
template <Reduction kReduction, class T>
void find_extremes(const AxisView& view, bool last, const T* x, int64_t* positions, int64_t columns) {
  std::array<T, kMaxReducedColumns> best;
  if constexpr (std::is_floating_point_v<T>) {
    view.inner == 1 ? reduce_rows(kReduction, x, best.data(), 1, view.length, 1)
                    : reduce_columns(kReduction, x, best.data(), columns, view.length, view.inner, 1);
  } else {
    std::copy_n(x, columns, best.begin());
    for (const T* row = x; row != x + view.length * view.inner; row += view.inner) {
      for (int64_t i = 0; i < columns; ++i) {
        best[i] = kReduction == Reduction::max ? std::max(best[i], row[i]) : std::min(best[i], row[i]);
      }
    }
  }
  const int64_t step = last ? -1 : 1;
  for (int64_t i = 0; i < columns; ++i) {
    const auto is_best = [&](T value) { return value == best[i] || std::isnan(value); };
    int64_t k = last ? view.length - 1 : 0;
    while (!is_best(x[k * view.inner + i])) k += step;
    positions[i] = k;
  }
}

template <Reduction kReduction>
Kernel prepare_position(const Signature& signature) {
  const AxisView view = AxisView::of(signature.dims(0), signature.attrs.integer("axis"));
  if (view.length == 0) fail("{} is empty along the axis to search", signature.describe(0));
  const auto kernel = [&]<class T>() -> Kernel {
    return [view, last = signature.attrs.flag("last")](Inputs in, Outputs out) {
      const T* const x = in[0]->data<T>();
      view.for_columns(0.5, [&](int64_t from, int64_t to, int64_t columns) {
        find_extremes<kReduction>(view, last, x + from, out[0]->mutable_data<int64_t>() + to, columns);
      });
    };
  };
  if (signature.dtype(0) == DType::boolean) return kernel.template operator()<uint8_t>();
  return with_number(signature.dtype(0), kernel);
}

template <Reduction kReduction>
constexpr OpDef position_op(std::string_view name) {
  return {.name = name,
          .inputs = "x",
          .attributes = "axis keep_dims last",
          .traits = Trait::widens | Trait::decides,
          .infer = infer_position,
          .prepare = prepare_position<kReduction>};
}

void infer_running(Inference& node) {
  if (node.dtype(0) == DType::boolean) fail("{} must have a numeric type", node.describe(0));
  node.require_min_rank(0, 1);
  node.require_integer(1);
  require_one_element(node, 1);
  const Dim axis = node.input(1).element();
  if (axis.is_known() && node.shape(0).has_rank()) normalize_axis(axis.value(), node.shape(0).rank());
  node.add_output(node.dtype(0), node.shape(0));
}

/// Totals are kept in 64 bits, so a long run of floats gathers no error to speak of.
template <class Combine, int kIdentity, class T>
void run_along(const T* x, T* y, int64_t columns, int64_t length, int64_t stride, bool exclusive) {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;
  const auto advance = [&](Total& total, int64_t at) {
    const Total before = std::exchange(total, Combine()(total, static_cast<Total>(x[at])));
    y[at] = static_cast<T>(exclusive ? before : total);
  };
  if (columns == 1) {
    Total total = kIdentity;
    for (int64_t k = 0; k < length; ++k) advance(total, k * stride);
    return;
  }
  std::array<Total, kMaxReducedColumns> totals;
  std::fill_n(totals.begin(), columns, kIdentity);
  for (int64_t k = 0; k < length; ++k) {
    for (int64_t i = 0; i < columns; ++i) advance(totals[i], k * stride + i);
  }
}

template <class Combine, int kIdentity>
Kernel prepare_running(const Signature& signature) {
  const AxisView view = AxisView::of(signature.dims(0), signature.ints(1).front());
  const bool exclusive = signature.attrs.flag("exclusive"), reverse = signature.attrs.flag("reverse");
  const int64_t start = reverse ? (view.length - 1) * view.inner : 0, stride = reverse ? -view.inner : view.inner;
  return with_number(signature.dtype(0), [&]<class T>() -> Kernel {
    return [=](Inputs in, Outputs out) {
      const T* const x = in[0]->data<T>() + start;
      T* const y = out[0]->mutable_data<T>() + start;
      view.for_columns(1, [&](int64_t offset, int64_t, int64_t columns) {
        run_along<Combine, kIdentity>(x + offset, y + offset, columns, view.length, stride, exclusive);
      });
    };
  });
}

template <class Combine, int kIdentity>
constexpr OpDef running_op(std::string_view name, Trait traits) {
  return {.name = name,
          .inputs = "x axis",
          .attributes = "exclusive reverse",
          .traits = traits | Trait::widens | Trait::rounds,
          .needs_values = operands(1),
          .infer = infer_running,
          .prepare = prepare_running<Combine, kIdentity>};
}

}  // namespace

constinit const OpDef op::kArgMax = position_op<Reduction::max>("ArgMax");
constinit const OpDef op::kArgMin = position_op<Reduction::min>("ArgMin");
constinit const OpDef op::kCumSum = running_op<std::plus<>, 0>("CumSum", Trait::sums);
constinit const OpDef op::kCumProd = running_op<std::multiplies<>, 1>("CumProd", Trait::none);

}  // namespace assay
