#pragma once

#include <gmock/gmock.h>

#include <string>

#include "core/text_ir.h"
#include "tests/core/op_test.h"
#include "validate/check.h"

namespace assay {

/// Labels name the nodes and the tensors.
inline Model model_of(std::string_view text) { return parse_model(text, Labels::names); }

inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  const size_t position = text.find(from);
  EXPECT_NE(position, std::string::npos) << from;
  return text.replace(position, from.size(), to);
}

/// Everything that a result says, for a failing expectation.
inline std::string story_of(const ModelResult& result) {
  std::string story = result.error;
  for (const TensorResult& tensor : result.tensors) story += fmt::format("\n{} {}", tensor.name, tensor.finding);
  for (const Culprit& culprit : result.culprits) story += fmt::format("\n{}: {}", culprit.node, culprit.finding);
  for (const std::string& note : result.notes) story += "\n" + note;
  return story;
}

inline testing::AssertionResult has_verdict(const ModelResult& result, Verdict verdict, std::string_view words = "") {
  const std::string story = story_of(result);
  if (result.verdict == verdict && story.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << to_string(result.verdict) << ": " << story;
}

}  // namespace assay
