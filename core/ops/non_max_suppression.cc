#include <algorithm>

#include "core/ops/ops.h"
#include "core/ops/shape_rules.h"
#include "core/parallel.h"

namespace assay {
namespace {

void infer_suppression(Inference& node) {
  for (const int i : {0, 1, 3, 4}) node.require_float(i);
  for (const int i : {2, 3, 4}) require_one_element(node, i);
  node.require_integer(2);
  node.common_dtype({0, 1});
  node.require_rank(0, 3);
  node.require_rank(1, 3);
  const Shape &boxes = node.shape(0), &scores = node.shape(1);
  if (provably_different(boxes[0], scores[0]) || provably_different(boxes[1], scores[2]) ||
      provably_different(boxes[2], 4)) {
    fail("{} and {} must have the shapes [B,N,4] and [B,C,N]", node.describe(0), node.describe(1));
  }
  node.add_output(DType::i64, Shape::of({Dim::unknown(), 3}));
}

template <class T>
struct Box {
  // From a centre and a size, or from any two opposite corners.
  Box(const T* numbers, bool centered) {
    for (int axis = 0; axis < 2; ++axis) {
      const T first = numbers[axis], second = numbers[axis + 2];
      low[axis] = centered ? first - second / 2 : std::min(first, second);
      high[axis] = centered ? first + second / 2 : std::max(first, second);
    }
  }

  T area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  T overlap(const Box& other, int axis) const {
    return std::max<T>(0, std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]));
  }
  T intersection_over_union(const Box& other) const {
    const T intersection = overlap(other, 0) * overlap(other, 1);
    return intersection > 0 ? intersection / (area() + other.area() - intersection) : 0;
  }

  T low[2], high[2];
};

// The boxes that are kept for one class of one image, best first.
template <class T>
Dims select_boxes(Inputs inputs, const T* boxes, const T* scores, bool centered) {
  const int64_t most = inputs[2]->item<int64_t>();
  const T most_overlap = inputs[3]->item<T>(), least_score = inputs[4]->item<T>();
  Dims candidates, selected;
  for (int64_t i = 0; i < inputs[1]->dim(2); ++i) {
    if (scores[i] > least_score) candidates.push_back(i);
  }
  const auto is_worse = [&](int64_t a, int64_t b) { return scores[a] != scores[b] ? scores[a] < scores[b] : a > b; };
  std::make_heap(candidates.begin(), candidates.end(), is_worse);
  std::vector<Box<T>> kept;
  for (; !candidates.empty() && std::ssize(selected) < most; candidates.pop_back()) {
    std::pop_heap(candidates.begin(), candidates.end(), is_worse);
    const Box<T> box(boxes + 4 * candidates.back(), centered);
    const auto hides_it = [&](const Box<T>& better) { return better.intersection_over_union(box) > most_overlap; };
    if (std::ranges::any_of(kept, hides_it)) continue;
    kept.push_back(box);
    selected.push_back(candidates.back());
  }
  return selected;
}

template <class T>
Tensor suppress(Inputs inputs, bool centered) {
  const int64_t classes = inputs[1]->dim(1), count = inputs[1]->dim(2);
  const T *boxes = inputs[0]->data<T>(), *scores = inputs[1]->data<T>();
  std::vector<Dims> selected(count == 0 ? 0 : inputs[1]->dim(0) * classes);
  parallel_for(selected.size(), 20.0 * count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      selected[i] = select_boxes(inputs, boxes + i / classes * count * 4, scores + i * count, centered);
    }
  });
  Dims rows;
  for (int64_t i = 0; i < std::ssize(selected); ++i) {
    for (const int64_t box : selected[i]) rows.insert(rows.end(), {i / classes, i % classes, box});
  }
  return Tensor::of({std::ssize(rows) / 3, 3}, rows);
}

Kernel prepare_suppression(const Signature& signature) {
  return with_float(signature.dtype(0), [&]<class T>() -> Kernel {
    return [centered = signature.attrs.flag("centered")](Inputs inputs, Outputs outputs) {
      *outputs[0] = suppress<T>(inputs, centered);
    };
  });
}

}  // namespace

constinit const OpDef op::kNonMaxSuppression{
    .name = "NonMaxSuppression",
    .inputs = "boxes scores max_per_class iou_threshold score_threshold",
    .attributes = "centered",
    .traits = Trait::widens | Trait::decides,
    .infer = infer_suppression,
    .prepare = prepare_suppression,
};

}  // namespace assay
