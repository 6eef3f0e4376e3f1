#pragma once

#include <string_view>

#include "core/dtype.h"

namespace assay::openvino {

/// IR spells each type in two ways: one for attributes, and one for the precision of ports.
struct ElementType {
  std::string_view name, precision;
};

/// In the order of `DType`.
inline constexpr ElementType kElementTypes[kDTypeCount] = {
    {"boolean", "BOOL"}, {"i8", "I8"},    {"i16", "I16"},  {"i32", "I32"}, {"i64", "I64"},
    {"u8", "U8"},        {"u16", "U16"},  {"u32", "U32"},  {"u64", "U64"}, {"f16", "FP16"},
    {"bf16", "BF16"},    {"f32", "FP32"}, {"f64", "FP64"},
};

}  // namespace assay::openvino
