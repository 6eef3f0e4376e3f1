#pragma once

#include "core/ops/ops.h"

namespace assay::openvino {

/// A layer type that means just what a core op does, for the reader and the writer alike.
struct DirectOp {
  std::string_view type;
  int opset;  ///< The one that brought it.
  const OpDef* op;
};

inline constexpr DirectOp kUnaryOps[] = {
    {"Abs", 1, &op::kAbs},     {"Acos", 1, &op::kAcos},        {"Acosh", 4, &op::kAcosh},
    {"Asin", 1, &op::kAsin},   {"Asinh", 4, &op::kAsinh},      {"Atan", 1, &op::kAtan},
    {"Atanh", 4, &op::kAtanh}, {"Ceiling", 1, &op::kCeil},     {"Cos", 1, &op::kCos},
    {"Cosh", 1, &op::kCosh},   {"Erf", 1, &op::kErf},          {"Exp", 1, &op::kExp},
    {"Floor", 1, &op::kFloor}, {"HSwish", 4, &op::kHardSwish}, {"IsNaN", 10, &op::kIsNan},
    {"Log", 1, &op::kLog},     {"LogicalNot", 1, &op::kNot},   {"Negative", 1, &op::kNeg},
    {"ReLU", 1, &op::kRelu},   {"Sigmoid", 1, &op::kSigmoid},  {"Sign", 1, &op::kSign},
    {"Sin", 1, &op::kSin},     {"Sinh", 1, &op::kSinh},        {"SoftPlus", 4, &op::kSoftplus},
    {"Sqrt", 1, &op::kSqrt},   {"Tan", 1, &op::kTan},          {"Tanh", 1, &op::kTanh},
};

/// These have the attribute `auto_broadcast`.
inline constexpr DirectOp kBinaryOps[] = {
    {"Add", 1, &op::kAdd},
    {"BitwiseAnd", 13, &op::kBitAnd},
    {"BitwiseLeftShift", 15, &op::kShiftLeft},
    {"BitwiseOr", 13, &op::kBitOr},
    {"BitwiseRightShift", 15, &op::kShiftRight},
    {"BitwiseXor", 13, &op::kBitXor},
    {"Equal", 1, &op::kEqual},
    {"FloorMod", 1, &op::kFloorMod},
    {"Greater", 1, &op::kGreater},
    {"GreaterEqual", 1, &op::kGreaterEqual},
    {"Less", 1, &op::kLess},
    {"LessEqual", 1, &op::kLessEqual},
    {"LogicalAnd", 1, &op::kAnd},
    {"LogicalOr", 1, &op::kOr},
    {"LogicalXor", 2, &op::kXor},
    {"Maximum", 1, &op::kMax},
    {"Minimum", 1, &op::kMin},
    {"Mod", 1, &op::kMod},
    {"Multiply", 1, &op::kMul},
    {"Power", 1, &op::kPow},
    {"Subtract", 1, &op::kSub},
};

/// These take axes and have the attribute `keep_dims`.
inline constexpr DirectOp kReduceOps[] = {
    {"ReduceMax", 1, &op::kReduceMax},   {"ReduceMean", 1, &op::kReduceMean}, {"ReduceMin", 1, &op::kReduceMin},
    {"ReduceProd", 1, &op::kReduceProd}, {"ReduceSum", 1, &op::kReduceSum},
};

/// The reductions of scatters: IR's word, then the core's.
using ReductionName = std::pair<std::string_view, std::string_view>;
inline constexpr ReductionName kReductions[] = {
    {"none", "none"}, {"sum", "add"}, {"sub", "sub"}, {"prod", "mul"}, {"min", "min"}, {"max", "max"},
};

}  // namespace assay::openvino
