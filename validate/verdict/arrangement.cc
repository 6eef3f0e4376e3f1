#include "validate/verdict/arrangement.h"

#include <algorithm>
#include <numeric>

#include "core/ops/ops.h"
#include "core/signature.h"
#include "validate/verdict/compare.h"

namespace assay {
namespace {

constexpr int64_t kProbes = 48;
constexpr size_t kMaxPermutedAxes = 5;

Dims without_ones(Dims dims) {
  std::erase(dims, 1);
  return dims;
}

/// The sum of the errors at some scattered positions of `to`. It stops early once that passes `bound`.
double probe(const Arrangement& arrangement, const Tensor& from, const Tensor& to, double bound) {
  const Dims strides = strides_of(arrangement.view);
  double sum = 0;
  for (int64_t i = 0; i < std::min(kProbes, to.size()) && sum <= bound; ++i) {
    const int64_t position = to.size() <= kProbes ? i : (i * uint64_t{0x9e3779b97f4a7c15} >> 16) % to.size();
    int64_t origin = arrangement.keeps_order() ? position : 0, rest = position;
    for (auto axis = arrangement.permutation.rbegin(); axis != arrangement.permutation.rend(); ++axis) {
      origin += rest % arrangement.view[*axis] * strides[*axis];
      rest /= arrangement.view[*axis];
    }
    sum += error_between(from.at<double>(origin), to.at<double>(position));
  }
  return sum;
}

/// The transposes of `from`'s axes, and those that give `to`'s axes. Those that are both come first.
std::vector<Arrangement> transposes(const Dims& from, const Dims& to) {
  std::vector<Arrangement> fitting, others;
  for (const Dims* axes : {&from, &to}) {
    if (axes->size() > kMaxPermutedAxes) continue;
    Dims permutation(axes->size());
    std::iota(permutation.begin(), permutation.end(), 0);
    while (std::next_permutation(permutation.begin(), permutation.end())) {
      Dims view = from;
      if (axes == &to) {
        view.resize(to.size());
        for (size_t i = 0; i < to.size(); ++i) view[permutation[i]] = to[i];
      }
      (axes == &to && view == from ? fitting : others).push_back({view, permutation});
    }
  }
  fitting.insert(fitting.end(), others.begin(), others.end());
  return fitting;
}

}  // namespace

Arrangement Arrangement::between(const Tensor& from, const Tensor& to) {
  Arrangement best;
  double least = probe(best, from, to, std::numeric_limits<double>::infinity());
  if (least == 0) return best;
  const Dims from_axes = without_ones(from.dims()), to_axes = without_ones(to.dims());
  // Where nothing comes close, the shapes alone decide.
  bool is_plausible =
      !std::is_permutation(from_axes.begin(), from_axes.end(), to_axes.begin(), to_axes.end()) || from_axes == to_axes;
  for (const Arrangement& candidate : transposes(from_axes, to_axes)) {
    const double bound = is_plausible ? least / 4 : 4 * least;
    const double error = probe(candidate, from, to, bound);
    if (error < bound) {
      best = candidate;
      least = error;
    }
    is_plausible = true;
  }
  return best;
}

Tensor Arrangement::apply(const Tensor& from, const Dims& dims) const {
  if (keeps_order()) return from.reshaped(dims);
  return compute(op::kTranspose, {from.reshaped(view)}, {{"perm", permutation}}).reshaped(dims);
}

}  // namespace assay
