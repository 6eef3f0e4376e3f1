#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/attributes.h"
#include "core/fact.h"
#include "core/function_ref.h"
#include "core/op.h"

namespace assay {

class Graph;

/// One application of an op: its attributes and what is known of its inputs.
class Application {
 public:
  Application(const OpDef& op, const Attributes& attrs, std::span<const Fact* const> inputs)
      : op(op), attrs(attrs), inputs_(inputs) {}

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has_input(int i) const { return i < input_count(); }
  const Fact& input(int i) const { return *inputs_[i]; }
  std::span<const Fact* const> inputs() const { return inputs_; }
  DType dtype(int i) const { return input(i).dtype(); }
  const Shape& shape(int i) const { return input(i).shape(); }
  /// "indices (i64[3])", for messages.
  std::string describe(int i) const;

  const OpDef& op;
  const Attributes& attrs;

 private:
  std::span<const Fact* const> inputs_;
};

/// What `OpDef::infer` sees. The rule checks the inputs, fails on what is provably wrong, and adds each output.
/// It must cope with unknown ranks, dims and values, and the number of outputs must not depend on them.
/// A list reaches a rule only through an input whose name starts with "list", or in an op with regions.
class Inference : public Application {
 public:
  Inference(const OpDef& op, const Attributes& attrs, std::span<const Fact* const> inputs,
            std::span<const std::unique_ptr<Graph>> regions)
      : Application(op, attrs, inputs), regions(regions) {}

  void require_dtype(int i, DType dtype) const;
  void require_float(int i) const;
  void require_integer(int i) const;
  /// These two pass while the rank is unknown.
  void require_rank(int i, int rank) const;
  void require_min_rank(int i, int rank) const;
  /// The element type that these inputs must share. Absent optional inputs are passed over.
  DType common_dtype(std::initializer_list<int> positions) const;
  /// The shape that all inputs broadcast to.
  Shape broadcast_inputs() const;

  void add_output(DType dtype, Shape shape) { outputs.emplace_back(Type{dtype, std::move(shape)}); }
  void add_output(Type type) { outputs.emplace_back(std::move(type)); }

  /// Partial values. Call these after `add_output`; they do nothing unless the result is a small integer or boolean
  /// tensor. Fully known inputs need none of them, since the kernel is run on those.
  void set_elements(std::vector<Dim> elements);
  /// For elementwise ops: `rule` maps the broadcast inputs' elements to the output's.
  void propagate_elementwise(FunctionRef<Dim(std::span<const Dim>)> rule);
  /// For ops that only move the elements of the `moved` inputs: the op's own kernel finds where each one goes.
  void propagate_moved(OperandSet moved);

  std::span<const std::unique_ptr<Graph>> regions;
  std::vector<Fact> outputs;
};

/// Checks the input count and the attribute names, and applies the op's rule. Does not run the op.
std::vector<Fact> infer_types(const OpDef& op, const Attributes& attrs, std::span<const Fact* const> inputs,
                              std::span<const std::unique_ptr<Graph>> regions = {});

/// As `infer_types`; if all inputs are known, and they and all outputs are small, also runs the op.
std::vector<Fact> infer_facts(const OpDef& op, const Attributes& attrs, std::span<const Fact* const> inputs,
                              std::span<const std::unique_ptr<Graph>> regions = {});

}  // namespace assay
