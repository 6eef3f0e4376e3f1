#include "core/control_flow.h"

#include <algorithm>

namespace assay {
namespace {

Dims with_leading(int64_t length, Dims dims) {
  dims.insert(dims.begin(), length);
  return dims;
}

// Stacks the steps of one scan output in a buffer that doubles as it fills.
class ScanBuffer {
 public:
  void append(const Tensor& step, int64_t expected_steps) {
    if (!rows_) {
      step_dims_ = step.dims();
      rows_ = Tensor(step.dtype(), with_leading(expected_steps, step_dims_));
    }
    if (step.dims() != step_dims_) {
      fail("a scan output changes its shape from {} to {}", to_string(step_dims_), to_string(step.dims()));
    }
    if (count_ == rows_.dim(0)) {
      Tensor larger(step.dtype(), with_leading(2 * count_, step_dims_));
      std::copy_n(rows_.bytes(), rows_.byte_size(), larger.mutable_bytes());
      rows_ = std::move(larger);
    }
    std::copy_n(step.bytes(), step.byte_size(), rows_.mutable_bytes() + count_++ * step.byte_size());
  }

  Tensor finish(const Type& step) const { return rows_ ? rows_.rows(0, count_) : empty_scan(step); }

 private:
  Tensor rows_;
  Dims step_dims_;
  int64_t count_ = 0;
};

// A carried value that the body only lends is copied. Two buffers take turns, because values may swap places.
class CarriedBuffer {
 public:
  const Tensor& keep(const Tensor& next) {
    turn_ = 1 - turn_;
    Tensor &storage = storage_[turn_], &kept = kept_[turn_];
    if (next.owns_elements()) {
      storage = {};
      return kept = next;
    }
    if (!storage || storage.dims() != next.dims()) {
      storage = Tensor(next.dtype(), next.dims());
      kept = Tensor::view(next.dtype(), next.dims(), storage.bytes(), nullptr);
    }
    std::copy_n(next.bytes(), next.byte_size(), storage.mutable_bytes());
    return kept;
  }
  const Tensor& current() const { return kept_[turn_]; }

 private:
  Tensor storage_[2], kept_[2];
  int turn_ = 0;
};

void select_slice(const Tensor& whole, int64_t iteration, Tensor& slice) {
  require_slice(whole, iteration);
  if (iteration == 0 || slice.owns_elements()) {
    const Tensor row = whole.row(iteration);
    slice = Tensor::view(row.dtype(), row.dims(), row.bytes(), nullptr);  // A copy, if it is misaligned.
  } else {
    slice.rebind(slice.bytes() + slice.byte_size());
  }
}

}  // namespace

LoopLayout::LoopLayout(const Node& loop) : LoopLayout(loop.attrs, *loop.regions[0]) {}

LoopLayout::LoopLayout(const Attributes& attrs, const Graph& body) {
  const int64_t carried_count = attrs.integer("carried", 0), sliced_count = attrs.integer("sliced", 0);
  const int64_t inputs = std::ssize(body.inputs()) - 1, outputs = std::ssize(body.outputs()) - 1;
  if (carried_count < 0 || sliced_count < 0 || carried_count > outputs || sliced_count > inputs - carried_count) {
    fail("the body's inputs and outputs do not fit {} carried and {} sliced values", carried_count, sliced_count);
  }
  carried = static_cast<int>(carried_count);
  sliced = static_cast<int>(sliced_count);
  invariant = static_cast<int>(inputs) - carried - sliced;
  scans = static_cast<int>(outputs) - carried;
}

bool is_counted(const Node& loop) {
  return loop.input(1)->fact.element().is(1) && loop.regions[0]->outputs()[0]->fact.element().is(1);
}

Type slice_type(const Type& whole) {
  if (whole.is_list || whole.shape.has_rank(0)) fail("a loop cannot slice {}", whole);
  Type slice = whole;
  if (whole.shape.has_rank()) slice.shape.dims().erase(slice.shape.dims().begin());
  return slice;
}

bool widen_carried(Type& carried, const Type& next) {
  if (carried.dtype != next.dtype || carried.is_list != next.is_list) {
    fail("a value enters the loop as {}, but the body turns it into {}", carried, next);
  }
  Shape covering = generalize(carried.shape, next.shape);
  std::swap(covering, carried.shape);
  return covering != carried.shape;
}

void require_slice(const Tensor& whole, int64_t iteration) {
  if (whole.rank() == 0 || iteration >= whole.dim(0)) fail("the loop runs past the end of its input {}", whole.type());
}

Tensor empty_scan(const Type& step) {
  Dims dims = {0};
  for (const Dim dim : step.shape.dims()) dims.push_back(dim.is_known() ? dim.value() : 0);
  return {step.dtype, dims};
}

std::vector<Tensor> run_loop(const Node& loop, std::span<const Tensor> inputs, int64_t max_trips, LoopBody body) {
  const LoopLayout layout(loop);
  const auto trips = inputs[0].item<int64_t>();
  bool go_on = inputs[1].item<bool>();
  const bool counted = is_counted(loop);
  const auto check_trips = [&](int64_t count) {
    if (count > max_trips) fail("the loop does not end within the limit of {} iterations", max_trips);
  };
  if (counted) check_trips(trips);

  int64_t iteration = 0;
  std::vector<Tensor> arguments(inputs.begin() + 1, inputs.end());
  arguments[0] = Tensor::view(DType::i64, {}, &iteration, nullptr);
  std::vector<CarriedBuffer> carried(layout.carried);
  std::vector<ScanBuffer> scans(layout.scans);
  for (; go_on && iteration < trips; ++iteration) {
    check_trips(iteration + 1);
    for (int i = 0; i < layout.sliced; ++i) {
      select_slice(inputs[1 + layout.slice_input(i)], iteration, arguments[layout.slice_input(i)]);
    }
    const std::span<const Tensor> results =
        within([&] { return fmt::format("in iteration {}", iteration); }, [&] { return body(arguments); });
    go_on = results[0].item<bool>();
    for (int i = 0; i < layout.scans; ++i) scans[i].append(results[layout.scan_output(i)], counted ? trips : 1);
    for (int i = 0; i < layout.carried; ++i) carried[i].keep(results[layout.carried_output(i)]);
    for (int i = 0; i < layout.carried; ++i) arguments[layout.carried_input(i)] = carried[i].current();
  }

  std::vector<Tensor> outputs;
  for (int i = 0; i < layout.carried; ++i) {
    const Tensor& last = arguments[layout.carried_input(i)];
    outputs.push_back(last.owns_elements() ? last : last.copy());
  }
  for (int i = 0; i < layout.scans; ++i) {
    outputs.push_back(scans[i].finish(loop.regions[0]->outputs()[layout.scan_output(i)]->type()));
  }
  return outputs;
}

}  // namespace assay
