#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "validate/result.h"

/// The pieces of the HTML report.
namespace assay::html {

/// Safe between tags and within quoted attributes.
std::string escaped(std::string_view text);

/// Each is an inline SVG element, or empty if there is nothing to draw.
std::string profile_chart(const std::vector<ProfilePoint>& profile);
std::string histogram_chart(const std::vector<HistogramBin>& histogram);
std::string heat_map_chart(const HeatMap& map);
std::string neighbourhood_chart(const Culprit& culprit);

}  // namespace assay::html
