#include "validate/verdict/compressed.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "core/ops/ops.h"
#include "core/parallel.h"
#include "passes/pipeline.h"
#include "validate/verdict/arrangement.h"
#include "validate/verdict/compare.h"

namespace assay {
namespace {

void visit_graphs(const Graph& graph, FunctionRef<void(const Graph&)> visit) {
  visit(graph);
  for (const Node* node : graph.nodes()) {
    for (const auto& region : node->regions) visit_graphs(*region, visit);
  }
}

bool has_few_digits(const Tensor& tensor, int binary_digits) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    int exponent = 0;
    const double digits = std::ldexp(std::frexp(tensor.at<double>(i), &exponent), binary_digits);
    if (digits != std::floor(digits)) return false;
  }
  return true;
}

Values compressed_constants(const Graph& graph) {
  Values constants;
  visit_graphs(graph, [&](const Graph& part) {
    for (Value* value : part.values()) {
      const bool is_widened = value->is_compressed && value->is_constant() && size_of(value->dtype()) > 2;
      if (is_widened && value->known()->size() > 0) constants.push_back(value);
    }
  });
  return constants;
}

/// A graph's float constants, by their size and by their first or last element as f16 holds it. No transpose moves
/// those two.
class Originals {
 public:
  explicit Originals(const Graph& source) {
    visit_graphs(source, [&](const Graph& part) {
      for (const Value* value : part.values()) {
        if (value->known() && !value->type().is_list) add(*value->known());
      }
      for (const Node* node : part.nodes()) {
        for (const Attribute& attribute : node->attrs) {
          const double* real = std::get_if<double>(&attribute.value);
          if (real) add(Tensor::scalar(*real, DType::f32));
        }
      }
    });
  }

  std::vector<const Tensor*> candidates_for(const Tensor& compressed) const {
    std::set<size_t> found;
    for (const Key& key : keys_of(compressed)) {
      auto [entry, end] = index_.equal_range(key);
      for (int taken = 0; entry != end && taken < kMaxCandidates; ++entry, ++taken) found.insert(entry->second);
    }
    std::vector<const Tensor*> candidates;
    for (const size_t position : found) candidates.push_back(&tensors_[position]);
    return candidates;
  }

 private:
  static constexpr int kMaxCandidates = 64;
  using Key = std::pair<int64_t, uint16_t>;

  static std::array<Key, 2> keys_of(const Tensor& tensor) {
    const auto key = [&](int64_t index) {
      return Key{tensor.size(), *Tensor::scalar(tensor.at<double>(index), DType::f16).data<uint16_t>()};
    };
    return {key(0), key(tensor.size() - 1)};
  }

  void add(const Tensor& tensor) {
    if (!is_float(tensor.dtype()) || tensor.size() == 0) return;
    for (const Key& key : keys_of(tensor)) index_.emplace(key, tensors_.size());
    tensors_.push_back(tensor);
  }

  std::vector<Tensor> tensors_;
  std::multimap<Key, size_t> index_;
};

struct Restoration {
  Tensor tensor;
  double share = 0;  ///< Of the elements that are not zero on both sides, those that are the original's, rounded.
};

Restoration restore_from(const Tensor& compressed, const Tensor& original) {
  const Tensor stored = compressed.cast(DType::f32);
  const Tensor arranged = Arrangement::between(original, stored).apply(original, stored.dims()).cast(DType::f32);
  Tensor restored(DType::f32, stored.dims());
  const FloatFormat half = FloatFormat::of(DType::f16);
  const float *ours = stored.data<float>(), *theirs = arranged.data<float>();
  int64_t telling = 0, matching = 0;
  for (int64_t i = 0; i < stored.size(); ++i) {
    // A little over half an ulp: the converter may have folded the constant with other rounding than ours. It may also
    // flush what is below the smallest f16.
    const double reach = std::max(0.51 * half.ulp(theirs[i]), ours[i] == 0 ? half.tiny : 0);
    const bool matches = error_between(ours[i], theirs[i]) <= reach;
    restored.mutable_data<float>()[i] = matches ? theirs[i] : ours[i];
    const bool tells = ours[i] != 0 || !matches;
    telling += tells;
    matching += tells && matches;
  }
  return {restored.cast(compressed.dtype()), telling == 0 ? 1 : static_cast<double>(matching) / telling};
}

int64_t restore_constants(Graph& graph, const Originals& originals) {
  const Values constants = compressed_constants(graph);
  std::vector<Restoration> best(constants.size());
  parallel_tasks(std::ssize(constants), [&](int64_t i) {
    for (const Tensor* original : originals.candidates_for(*constants[i]->known())) {
      Restoration attempt = restore_from(*constants[i]->known(), *original);
      if (attempt.share > best[i].share) best[i] = std::move(attempt);
      if (best[i].share == 1) break;
    }
  });
  int64_t restored = 0;
  for (size_t i = 0; i < constants.size(); ++i) {
    if (best[i].share <= 0.5) continue;
    constants[i]->fact = best[i].tensor;
    constants[i]->is_compressed = false;
    ++restored;
  }
  return restored;
}

bool was_narrow(const Tensor& tensor) {
  constexpr int64_t kSampled = 64;
  if (tensor.is_list() || !is_float(tensor.dtype()) || tensor.size() < 8) return false;
  const Tensor start = tensor.reshaped({tensor.size()}).rows(0, std::min(tensor.size(), kSampled));
  const auto survives = [&](DType narrow) { return identical(start.cast(narrow).cast(start.dtype()), start); };
  return !has_few_digits(start, 6) && (survives(DType::f16) || survives(DType::bf16));
}

}  // namespace

bool may_be_rounded(const Value& constant) { return constant.is_compressed && !has_few_digits(*constant.known(), 2); }

void widen_compressed(Graph& graph) {
  for (Node* node : graph.nodes()) {
    for (const auto& region : node->regions) widen_compressed(*region);
    if (!node->is(op::kCast) || !node->input(0)->is_compressed || !node->input(0)->is_constant()) continue;
    Value* wide = graph.add_constant(node->input(0)->known()->cast(node->output()->dtype()));
    wide->is_compressed = true;
    graph.replace(node->output(), wide);
    graph.erase(*node);
  }
}

bool shows_narrow_floats(const Graph& graph) {
  bool found = false;
  visit_graphs(graph, [&](const Graph& part) {
    for (const Value* value : part.values()) {
      found = found || value->dtype() == DType::f16 || value->dtype() == DType::bf16 ||
              (value->is_constant() && was_narrow(*value->known()));
    }
  });
  return found;
}

double narrow_epsilon_of(const Graph& graph) {
  double epsilon = 0;
  visit_graphs(graph, [&](const Graph& part) {
    for (const Node* node : part.nodes()) {
      if (!node->op().has(Trait::rounds) || node->is(op::kCast)) continue;
      const DType dtype = node->output()->dtype();
      if (is_float(dtype) && size_of(dtype) == 2) epsilon = std::max(epsilon, FloatFormat::of(dtype).epsilon);
    }
  });
  return epsilon;
}

const Node* find_narrowing_cast(const Graph& graph) {
  const auto is_float_of = [](const Value* value, bool narrow) {
    return is_float(value->dtype()) && (size_of(value->dtype()) == 2) == narrow;
  };
  const Node* found = nullptr;
  visit_graphs(graph, [&](const Graph& part) {
    for (const Node* node : part.nodes()) {
      if (!found && node->is(op::kCast) && is_float_of(node->input(0), false) && is_float_of(node->output(), true))
        found = node;
    }
  });
  return found;
}

int64_t count_compressed(const Graph& graph) {
  const Values constants = compressed_constants(graph);
  return std::count_if(constants.begin(), constants.end(), [](Value* value) { return may_be_rounded(*value); });
}

int64_t restore_compressed(Graph& graph, const Graph& source) {
  if (compressed_constants(graph).empty()) return 0;
  int64_t restored = restore_constants(graph, Originals(source));
  if (count_compressed(graph) > 0) {
    // Converters compress after they fold, a batch norm into its convolution for one.
    const std::unique_ptr<Graph> folded = source.clone();
    run_passes(*folded);
    restored += restore_constants(graph, Originals(*folded));
  }
  graph.reinfer_all();
  return restored;
}

}  // namespace assay
