#pragma once

#include <array>
#include <span>

#include "formats/onnx/call.h"

namespace assay::onnx {

inline constexpr int64_t kNewestOpset = 29;
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

/// How one ONNX op is read: as a core op with the same inputs, or by a function.
struct Import {
  /// An attribute that carries over.
  struct Carried {
    std::string_view from, to;
    AttributeKind kind{};
    std::optional<float> fallback;  ///< With none, an absent attribute stays absent.
  };

  constexpr Import real(std::string_view attribute, float fallback) const {
    return with({attribute, attribute, AttributeKind::real, fallback});
  }
  constexpr Import integer(std::string_view from, std::string_view to, std::optional<float> fallback = {}) const {
    return with({from, to, AttributeKind::integer, fallback});
  }
  constexpr Import integer(std::string_view attribute) const { return integer(attribute, attribute); }
  constexpr Import text(std::string_view attribute) const { return with({attribute, attribute, AttributeKind::text}); }

  /// A null stands for an output that the node does not ask for.
  Values apply(Call& call) const;

  std::string_view name;
  const OpDef* op = nullptr;
  Value* (*one_output)(Call&) = nullptr;
  Values (*many_outputs)(Call&) = nullptr;
  std::array<Carried, 3> carried{};
  size_t carried_count = 0;

 private:
  constexpr Import with(Carried attribute) const {
    Import longer = *this;
    longer.carried.at(longer.carried_count++) = attribute;
    return longer;
  }
};

constexpr Import direct(std::string_view name, const OpDef& op) { return {.name = name, .op = &op}; }
constexpr Import custom(std::string_view name, Value* (*import)(Call&)) { return {.name = name, .one_output = import}; }
constexpr Import custom(std::string_view name, Values (*import)(Call&)) {
  return {.name = name, .many_outputs = import};
}

/// One table for each import_<family>.cc.
using ImportTable = std::span<const Import>;
extern const ImportTable kArrayImports, kAttentionImports, kControlImports, kIndexImports, kMathImports,
    kMicrosoftImports, kNormImports, kQuantizedImports, kRecurrentImports, kSignalImports, kWindowImports;

/// Null if the op is unsupported.
const Import* find_import(std::string_view domain, std::string_view op);

}  // namespace assay::onnx
