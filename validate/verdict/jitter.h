#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/interpreter.h"

/// The runs from which rounding noise is measured.
namespace assay {

/// An interpreter that keeps a digest of its decisions (comparisons, roundings to a grid, sorts). Two runs whose
/// digests differ have broken a tie in different ways.
class DecidingRun : public Interpreter {
 public:
  explicit DecidingRun(int64_t max_trips, WeightCache* weights = nullptr) : Interpreter(weights, max_trips) {}
  /// Zero if nothing was decided.
  uint64_t decisions() const { return decisions_; }
  /// The cost of the run so far, in elements, which unlike its time is the same on every machine.
  double work() const { return work_; }

 protected:
  void record(const Node& node, std::span<const Tensor> inputs, std::span<const Tensor> outputs);

 private:
  uint64_t decisions_ = 0;
  double work_ = 0;
};

/// Computes all floats in f64. Bitcast, narrowing casts and operands that decide a shape keep their declared types.
class WideRun : public DecidingRun {
 public:
  using DecidingRun::DecidingRun;

 protected:
  std::vector<Tensor> run_node(const Node& node, std::span<const Tensor> inputs) override;
  std::vector<Tensor> run_region(const Graph& region, std::span<const Tensor> inputs) override;
};

struct Jitter {
  uint32_t seed = 0;
  /// A factor on the jitter of arithmetic. Zero gives the plain results, and the two signs give opposite errors.
  double gain = 0;
  /// A type narrower than f32 to which operands and results are taken to be rounded.
  DType precision = DType::f32;
  /// Whether constants that the file stores in f16 are jittered by that rounding.
  bool of_compressed = false;
};

/// Runs in the graph's own precision, and disturbs each rounded result by about as much as another sound
/// implementation of the op would. Copies, comparisons, selections and exact arithmetic are left alone.
class JitteredRun : public DecidingRun {
 public:
  JitteredRun(const Jitter& jitter, int64_t max_trips, WeightCache* weights = nullptr)
      : DecidingRun(max_trips, weights), jitter_(jitter) {}

 protected:
  Tensor constant(const Value& value) override;
  std::vector<Tensor> run_node(const Node& node, std::span<const Tensor> inputs) override;

 private:
  std::vector<Tensor> run_sum(const Node& node, std::vector<Tensor> inputs);
  std::vector<Tensor> run_function(const Node& node, std::vector<Tensor> inputs);
  /// The relative jitter of a result of this type.
  double amplitude(DType dtype) const;
  uint32_t next_seed() { return jitter_.seed + 0x632be5abU * ++draws_; }

  Jitter jitter_;
  uint32_t draws_ = 0;
};

}  // namespace assay
