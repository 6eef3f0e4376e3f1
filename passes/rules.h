#pragma once

#include <span>

#include "passes/rewrite.h"

/// The rules of each pass. Each list is defined in the file of the same name.
namespace assay::rules {

using Apply = Outcome (*)(const Node&, Patch&);

constexpr Rule exact(std::string_view name, const OpDef& root, Apply apply) {
  return {name, &root, Numerics::bit_exact, apply};
}
constexpr Rule inexact(std::string_view name, const OpDef& root, Apply apply) {
  return {name, &root, Numerics::rounds_differently, apply};
}

using List = const std::span<const Rule>;

extern List kDeadCode;
extern List kFoldConstants;
extern List kFoldSmallConstants;  ///< The same, but it leaves large results to the run.
extern List kDequantizeWeights;   ///< In fold_constants.cc.
extern List kFoldShapes;
extern List kNoOps;
extern List kMergeDuplicates;
extern List kControlFlow;
extern List kCountLoops;
extern List kLists;
extern List kScanOutputs;
extern List kLowerLists;
extern List kSparseToDense;
extern List kFuseConv;
extern List kFuseMatMul;
extern List kFuseLayerNorm;
extern List kFuseActivations;

}  // namespace assay::rules
