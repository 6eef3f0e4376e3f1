#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/shape.h"

/// What a check found, as plain data. Names come from users' files, and a figure may be infinite or NaN.
namespace assay {

/// In the order of the exit codes, so that the worse of two is the larger.
enum class Verdict : uint8_t { pass, fail, error };

inline std::string to_string(Verdict verdict) {
  return verdict == Verdict::pass ? "pass" : verdict == Verdict::fail ? "fail" : "error";
}

/// The element that is furthest from what is allowed.
struct WorstElement {
  std::string sample;
  Dims index;
  std::string got, want;  ///< As text, so that 64-bit integers stay exact.
};

/// How many elements of the worst sample have an absolute error in [10^exponent, 10^(exponent + 1)).
struct HistogramBin {
  int exponent = 0;
  int64_t count = 0;
};

/// The largest absolute error in each cell of a coarse grid over the worst sample. Columns divide the last axis longer
/// than 1, and rows all the axes before it.
struct HeatMap {
  int rows = 0, columns = 0;
  std::vector<double> cells;  ///< Row by row.
};

/// One stored tensor, over all samples.
struct TensorResult {
  std::string name;
  Verdict verdict = Verdict::error;
  std::string finding;  ///< In plain words: "differs by 240 times the rounding noise".
  std::string type;     ///< Of the first sample: "f32[1,1000]".
  bool is_intermediate = false;

  int64_t elements = 0, differing_elements = 0;
  int64_t samples = 0, differing_samples = 0;
  /// Also the smallest --atol that would pass on its own.
  double max_abs_error = 0;
  double mean_abs_error = 0;
  /// These are absent where they mean nothing: for integers, for zeros, where no noise was measured.
  std::optional<double> max_ulps;
  std::optional<double> cosine_similarity;
  std::optional<double> top1_agreement;  ///< The share of rows whose largest element is at the same position.
  std::optional<double> max_noise_ratio, rms_noise_ratio;
  /// The smallest X for which `--rtol X --atol X` would pass, rounded up to two digits.
  std::optional<double> passing_tolerance;

  /// For a failure only.
  std::optional<WorstElement> worst;
  std::vector<HistogramBin> histogram;
  HeatMap heat_map;
};

/// A node as its file has it.
struct NodeSummary {
  std::string name, op, attributes;
  std::vector<std::string> inputs;  ///< The names of the nodes that feed it.
};

/// A node at which error is made, not just inherited.
struct Culprit {
  std::string node, op, attributes;                       ///< In the converted model's file, before any pass.
  std::string source_node, source_op, source_attributes;  ///< Empty if there is no source, or no counterpart.
  std::optional<int64_t> iteration;                       ///< Of the innermost loop around it.
  std::string sample;
  std::string finding;  ///< In plain words.
  /// If the fault could only be narrowed to several nodes: all their names, `node` among them.
  std::vector<std::string> suspects;
  std::vector<NodeSummary> neighbourhood;  ///< It and the nodes around it, each after those that feed it.
};

/// One node of the converted model whose result could be compared.
struct ProfilePoint {
  std::string node, op;
  double error = 0;  ///< RMS, relative to the RMS of the values.
  double noise = 0;  ///< What rounding would explain, on the same scale.
  bool is_culprit = false;
};

/// The rewrite after which a model that agreed no longer does.
struct OffendingRule {
  std::string pass, rule, node, op;
};

struct ModelResult {
  std::string name;  ///< The caller's to set.
  Verdict verdict = Verdict::error;
  std::string error;   ///< Why something could not be judged; empty unless the verdict is `error`.
  std::string method;  ///< "measured rounding noise" or "rtol 0.0001, atol 1e-05".
  std::vector<std::string> notes;
  int64_t samples = 0;
  double seconds = 0;
  std::vector<std::filesystem::path> files;  ///< Every file that was read.

  std::vector<TensorResult> tensors;
  std::vector<std::string> not_compared;  ///< Outputs for which nothing is stored.
  /// In the order of the graph. `diff` may list some though the outputs pass: later nodes hide their error.
  std::vector<Culprit> culprits;
  std::optional<OffendingRule> offending_rule;
  std::vector<ProfilePoint> profile;  ///< In the order of the graph, when a fault was looked for.
};

}  // namespace assay

template <>
struct fmt::formatter<assay::Verdict> : assay::FormatAsString {};
