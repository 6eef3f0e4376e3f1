#include "validate/samples/inputs.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <random>
#include <set>
#include <sstream>

#include "core/ops/ops.h"
#include "core/parallel.h"
#include "runtime/interpreter.h"
#include "validate/locate/culprit.h"
#include "validate/samples/input_hints.h"

namespace assay {
namespace {

using Purpose = InputHint::Use;

constexpr int64_t kDefaultSamples = 8;
constexpr int64_t kTripBudget = 100'000;
constexpr int kAttemptsPerSample = 4;

/// How the lengths that a model leaves open are chosen. Models often constrain them in ways that only a run shows.
enum class Lengths : uint8_t {
  varied,  ///< Small, and different for each label, so that swapped axes show.
  equal,   ///< One small length for all.
  medium,  ///< One sample of 32 or 64, which survives the strides of a network.
  large,   ///< One image of 224 by 224, or one long signal.
  ones,
};
constexpr Lengths kAllLengths[] = {Lengths::varied, Lengths::equal, Lengths::medium, Lengths::large, Lengths::ones};

/// Each sample has one style of floats; the first suits most models.
enum class Style : uint8_t { normal, negative, ties, positive, sparse, wide, small, unit };
constexpr int kStyles = 8;

/// The standard library's distributions differ between implementations; its engines do not.
class Random {
 public:
  explicit Random(std::initializer_list<uint64_t> seeds) {
    for (const uint64_t seed : seeds) engine_.seed(engine_() ^ seed);
  }
  int64_t below(int64_t bound) { return engine_() % std::max<int64_t>(bound, 1); }
  double unit() { return ((engine_() >> 11) + 0.5) * 0x1p-53; }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(unit()));
    return radius * std::cos(2 * std::numbers::pi * unit());
  }

 private:
  std::mt19937_64 engine_{0};
};

/// The extremes repeat most, for sorts and pools; the halves lie on the boundaries of rounding.
constexpr double kTiedValues[] = {-2, -2, -2, -1, -0.5, 0, 0, 0.5, 1, 1.5, 1.5, 1.5};

double draw_float(Random& random, Style style) {
  switch (style) {
    case Style::negative:
      return -std::abs(random.normal());
    case Style::ties:
      return kTiedValues[random.below(std::size(kTiedValues))];
    case Style::positive:
      return 0.1 + std::abs(random.normal());
    case Style::sparse:
      return random.below(2) == 0 ? 0 : random.normal();
    case Style::wide:
      return 8 * random.normal();
    case Style::small:
      return random.normal() / 64;
    case Style::unit:
      return random.unit();
    case Style::normal:
      break;
  }
  return random.normal();
}

/// The recipe of one sample, from which it can be made again.
struct Draw {
  int64_t number = 0;
  int attempt = 0;
  Lengths lengths = Lengths::varied;
};

/// The lengths of one sample's axes. Those with one label are equal, and a label may be a sum: "past + length".
class OpenLengths {
 public:
  explicit OpenLengths(const Draw& draw) : draw_(draw) {}

  int64_t of(const Shape& shape, int axis) {
    if (shape[axis].is_known()) return shape[axis].value();
    std::string label = shape[axis].label().value_or("?");
    if (label == "?") label = fmt::format("axis{}", axis);
    std::erase(label, ' ');
    std::istringstream terms(label);
    int64_t sum = 0;
    for (std::string term; std::getline(terms, term, '+');) {
      const bool is_number = term.size() == 1 && std::isdigit(term[0]);
      sum += is_number ? term[0] - '0' : chosen_.emplace(term, choose(shape, axis)).first->second;
    }
    return sum;
  }

 private:
  int64_t choose(const Shape& shape, int axis) const {
    // The first sample is the one that is measured and searched, so its first axis is the shortest.
    constexpr int64_t kSmall[] = {1, 3, 2, 5, 4, 7, 6, 3};
    if (draw_.lengths == Lengths::varied) return kSmall[(draw_.number + 3 * chosen_.size()) % std::size(kSmall)];
    if (draw_.lengths == Lengths::equal) return kSmall[draw_.number % std::size(kSmall)];
    if (draw_.lengths == Lengths::ones || axis == 0) return 1;
    if (draw_.lengths == Lengths::medium) return 32 << draw_.number % 2;
    const bool counts_channels = axis == 1 && shape.rank() == 4 && !shape[3].is_known();
    return counts_channels ? 3 : shape.rank() == 2 ? 4096 : 224;
  }

  Draw draw_;
  std::map<std::string, int64_t> chosen_;
};

class Generator {
 public:
  Generator(const Model& model, uint64_t seed) : model_(model.clone()), seed_(seed) {}

  const Model& model() const { return model_; }

  /// One tensor per input of the model, defaults included.
  std::vector<Tensor> make(const Draw& draw) const {
    const std::vector<Dims> shapes = shapes_for(draw);
    const std::vector<InputHint> hints = hints_for(shapes);
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < shapes.size(); ++i) {
      Random random({seed_, static_cast<uint64_t>(draw.number), static_cast<uint64_t>(draw.attempt), i});
      const Type& type = model_.graph->inputs()[i]->type();
      if (type.is_list && !model_.inputs[i].fallback) fail("the input '{}' is a list", model_.inputs[i].name);
      inputs.push_back(model_.inputs[i].fallback
                           ? model_.inputs[i].fallback
                           : fill(Tensor(DType::f64, shapes[i]), type.dtype, hints[i], draw, random));
    }
    return inputs;
  }

 private:
  std::vector<Dims> shapes_for(const Draw& draw) const {
    OpenLengths lengths(draw);
    std::vector<Dims> shapes;
    for (const Value* input : model_.graph->inputs()) {
      const Shape shape = input->shape().has_rank() ? input->shape() : Shape::of_rank(draw.attempt % 3);
      Dims& dims = shapes.emplace_back();
      for (int axis = 0; axis < shape.rank(); ++axis) dims.push_back(lengths.of(shape, axis));
    }
    return shapes;
  }

  /// The bounds of indices may follow from the shapes of other inputs.
  std::vector<InputHint> hints_for(const std::vector<Dims>& shapes) const {
    const Values& inputs = model_.graph->inputs();
    const bool has_integers =
        std::any_of(inputs.begin(), inputs.end(), [](Value* x) { return is_integer(x->dtype()); });
    const bool is_static = std::all_of(inputs.begin(), inputs.end(), [](Value* x) { return x->type().is_static(); });
    if (!has_integers || is_static) return input_hints(*model_.graph, model_.inputs);
    const std::unique_ptr<Graph> graph = model_.graph->clone();
    for (size_t i = 0; i < shapes.size(); ++i) {
      if (!model_.inputs[i].fallback) graph->inputs()[i]->fact.type.shape = shapes[i];
    }
    graph->reinfer_all(true);
    return input_hints(*graph, model_.inputs);
  }

  static Tensor fill(Tensor values, DType dtype, const InputHint& hint, const Draw& draw, Random& random) {
    const std::span<double> elements(values.mutable_data<double>(), values.size());
    const int64_t row = values.rank() == 0 ? 1 : std::max<int64_t>(values.dim(-1), 1);
    // After a rejection, values that nearly every model accepts.
    const bool is_cautious = draw.attempt >= kAttemptsPerSample / 2;
    if (hint.use == Purpose::mask && dtype != DType::boolean) {
      fill_mask(elements, row, random);
    } else if (hint.use >= Purpose::index) {
      fill_indices(elements, hint, draw.number % 4 == 3 && draw.attempt == 0 && !is_unsigned(dtype), random);
    } else {
      const auto style = is_cautious ? Style::unit : static_cast<Style>((draw.number + draw.attempt * 3) % kStyles);
      for (double& element : elements) {
        element =
            is_float(dtype) ? draw_float(random, style) : draw_integer(dtype, hint.use, draw, elements.size(), random);
      }
      for (size_t i = 1; style == Style::ties && i < elements.size(); i += 2) {
        if (random.below(2) == 0) elements[i] = elements[i - 1];
      }
    }
    return values.cast(dtype);
  }

  static int64_t draw_integer(DType dtype, Purpose use, const Draw& draw, size_t count, Random& random) {
    constexpr int64_t kTrips[] = {3, 0, 1, 7, 2, 20, 5, 4};
    if (dtype == DType::boolean)
      return count == 1 ? (draw.number + 1 + random.below(draw.number < 2 ? 1 : 2)) % 2 : random.below(2);
    if (use == Purpose::trip_count && draw.attempt == 0) return kTrips[draw.number % std::size(kTrips)];
    if (draw.attempt == kAttemptsPerSample - 1) return draw.number % 2;
    if (use != Purpose::unknown || draw.attempt > 0) return 1 + random.below(draw.attempt > 1 ? 2 : 4);
    if (size_of(dtype) == 1) return random.below(256) - (is_unsigned(dtype) ? 0 : 128);
    return random.below(19) - (is_unsigned(dtype) || draw.number % 2 == 0 ? 0 : 9);
  }

  /// Rows of ones, each with some zeros at its end, as padding is masked.
  static void fill_mask(std::span<double> elements, int64_t row, Random& random) {
    int64_t ones = 0;
    for (int64_t i = 0; i < std::ssize(elements); ++i) {
      if (i % row == 0) ones = 1 + random.below(row);
      elements[i] = i % row < ones;
    }
  }

  static void fill_indices(std::span<double> elements, const InputHint& hint, bool counts_from_end, Random& random) {
    Dims bounds = hint.bounds.empty() ? Dims{0} : hint.bounds;
    const bool is_bounded = std::find(bounds.begin(), bounds.end(), 0) == bounds.end();
    std::replace(bounds.begin(), bounds.end(), int64_t{0}, int64_t{2});
    const int64_t depth = std::ssize(bounds), rows = std::ssize(elements) / depth, cells = element_count(bounds);
    Dims picks(rows);
    for (int64_t& pick : picks) pick = random.below(hint.use == Purpose::sorted_indices ? cells - rows + 1 : cells);
    if (hint.use == Purpose::sorted_indices) {
      std::sort(picks.begin(), picks.end());
      for (int64_t i = 0; i < rows; ++i) picks[i] += i;
    } else if (rows > 1 && random.below(4) > 0) {
      picks.back() = picks[random.below(rows - 1)];  // Scatters go wrong where indices repeat.
    }
    const Dims strides = strides_of(bounds);
    for (int64_t i = 0; i < std::ssize(elements); ++i) {
      const int64_t axis = i % depth, index = i / depth < rows ? picks[i / depth] / strides[axis] % bounds[axis] : 0;
      const bool is_negative = counts_from_end && is_bounded && hint.may_be_negative && random.below(2) == 0;
      elements[i] = is_negative ? index - bounds[axis] : index;
    }
  }

  Model model_;
  uint64_t seed_;
};

class CoverageRun : public Interpreter {
 public:
  using Interpreter::Interpreter;
  std::set<const Graph*> regions;

 private:
  std::vector<Tensor> run_region(const Graph& region, std::span<const Tensor> inputs) override {
    regions.insert(&region);
    return run(region, inputs);
  }
};

/// Any two models would agree on such results.
bool shows_nothing(const std::vector<Tensor>& outputs) {
  return !outputs.empty() && std::all_of(outputs.begin(), outputs.end(), [](const Tensor& output) {
    if (output.is_list() || output.size() == 0 || !is_float(output.dtype())) return false;
    const std::vector<double> values = output.to_vector<double>();
    return std::all_of(values.begin(), values.end(), [](double value) { return std::isnan(value); });
  });
}

struct Attempt {
  std::optional<Draw> draw;
  std::set<const Graph*> regions;
  std::string rejection;
};

Attempt find_valid(const Generator& generator, int64_t number, Lengths lengths, WeightCache& weights,
                   int64_t max_trips) {
  Attempt outcome;
  for (int attempt = 0; attempt < kAttemptsPerSample; ++attempt) {
    try {
      const Draw draw{number, attempt, lengths};
      CoverageRun run(&weights, max_trips);
      if (shows_nothing(run.run(*generator.model().graph, generator.make(draw)))) fail("every output is NaN");
      return {draw, std::move(run.regions)};
    } catch (const Error& error) {
      if (attempt == 0) outcome.rejection = error.what();
    }
  }
  return outcome;
}

void note_untaken(const Graph& graph, const std::set<const Graph*>& taken, std::vector<std::string>& notes) {
  for (const Node* node : graph.nodes()) {
    for (size_t i = 0; i < node->regions.size(); ++i) {
      if (taken.contains(node->regions[i].get())) {
        note_untaken(*node->regions[i], taken, notes);
        continue;
      }
      const std::string_view part = node->is(op::kLoop) ? "body" : i == 0 ? "true branch" : "false branch";
      notes.push_back(
          fmt::format("no sample took the {} of {} '{}'", part, origin_of(*node).op, origin_of(*node).name));
    }
  }
}

TensorFile file_of(const std::shared_ptr<const Generator>& generator, const std::vector<Draw>& draws) {
  TensorFile file{.label = "the generated inputs", .format = "generated"};
  for (size_t i = 0; i < draws.size(); ++i) file.ids.push_back(std::to_string(i));
  file.record = [generator, draws](int64_t index) {
    const std::vector<Port>& ports = generator->model().inputs;
    const std::vector<Tensor> inputs = generator->make(draws[index]);
    std::vector<NamedTensor> named;
    for (size_t i = 0; i < ports.size(); ++i) {
      if (!ports[i].fallback) named.push_back({Role::input, ports[i].name, inputs[i]});
    }
    return tensors_in_memory({std::move(named)}).record(0);
  };
  return file;
}

}  // namespace

GeneratedInputs generate_inputs(const Model& model, const Options& options) {
  const auto generator = std::make_shared<const Generator>(model, options.seed);
  const Values& inputs = model.graph->inputs();
  const bool has_inputs =
      std::any_of(model.inputs.begin(), model.inputs.end(), [](const Port& p) { return !p.fallback; });
  const bool is_static = std::all_of(inputs.begin(), inputs.end(), [](Value* x) { return x->type().is_static(); });
  const int64_t wanted = has_inputs ? options.samples.value_or(kDefaultSamples) : 1;
  const int64_t max_trips = has_inputs ? std::min(options.max_trips, kTripBudget) : options.max_trips;

  WeightCache weights;
  std::vector<Attempt> outcomes(wanted);
  std::vector<Draw> draws;
  std::string rejection;
  for (const Lengths lengths : kAllLengths) {
    parallel_tasks(wanted, [&](int64_t i) {
      if (!outcomes[i].draw) outcomes[i] = find_valid(*generator, i, lengths, weights, max_trips);
    });
    draws.clear();
    for (const Attempt& outcome : outcomes) {
      if (outcome.draw) draws.push_back(*outcome.draw);
      if (rejection.empty()) rejection = outcome.rejection;
    }
    if (is_static || 2 * std::ssize(draws) > wanted) break;
  }
  if (draws.empty()) fail("the model rejects every generated input (give some with --data, or --shape): {}", rejection);

  GeneratedInputs generated{file_of(generator, draws)};
  if (std::ssize(draws) < wanted) {
    generated.notes.push_back(fmt::format("{} of {} generated samples were discarded, since the model rejects them",
                                          wanted - draws.size(), wanted));
  }
  std::set<const Graph*> taken;
  for (const Attempt& outcome : outcomes) taken.insert(outcome.regions.begin(), outcome.regions.end());
  note_untaken(*generator->model().graph, taken, generated.notes);
  return generated;
}

}  // namespace assay
