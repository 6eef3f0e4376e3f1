#include <algorithm>
#include <cmath>
#include <map>

#include "validate/reports/html_parts.h"
#include "validate/reports/wording.h"

namespace assay::html {
namespace {

constexpr double kHeight = 170, kLeft = 44, kTop = 18, kBottom = kHeight - 20;

std::string svg(double width, double height, const std::string& body) {
  return fmt::format(R"(<svg role="img" width="{0}" height="{1}" viewBox="0 0 {0} {1}">{2}</svg>)", width, height,
                     body);
}

std::string label(double x, double y, std::string_view anchor, std::string_view text, std::string_view style = "") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" class="{}">{}</text>)", x, y, anchor, style,
                     escaped(text));
}

/// `attributes` is markup; `tip` is users' text.
std::string box(double x, double y, double width, double height, std::string_view attributes, std::string_view tip) {
  return fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" {}><title>{}</title></rect>)", x, y,
                     width, height, attributes, escaped(tip));
}

std::string line(double x1, double y1, double x2, double y2, std::string_view style) {
  return fmt::format(R"(<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" class="{}"/>)", x1, y1, x2, y2, style);
}

/// Keeps the end, which is what tells the names of one model apart.
std::string shortened(const std::string& text, size_t length) {
  if (text.size() <= length) return text;
  size_t start = text.size() - length + 1;
  while (start < text.size() && (text[start] & 0xc0) == 0x80) ++start;
  return "…" + text.substr(start);
}

/// Whole powers of ten. Zero lies at the bottom, and what is not finite at the top.
class LogAxis {
 public:
  explicit LogAxis(const std::vector<ProfilePoint>& profile) {
    constexpr double kLowest = -20;
    for (const ProfilePoint& point : profile) {
      for (const double value : {point.error, point.noise}) {
        if (value <= 0 || !std::isfinite(value)) continue;
        low_ = std::max(kLowest, std::min(low_, std::floor(std::log10(value))));
        high_ = std::max(high_, std::ceil(std::log10(value)));
      }
    }
  }

  double y(double value) const {
    const double exponent = std::isnan(value) ? high_ : std::clamp(std::log10(std::abs(value)), low_, high_);
    return kBottom - (exponent - low_) / (high_ - low_) * (kBottom - kTop);
  }

  std::string grid(double right) const {
    std::string marks;
    const int step = static_cast<int>(std::ceil((high_ - low_) / 6));
    for (int exponent = static_cast<int>(low_); exponent <= high_; exponent += step) {
      const double level = y(std::pow(10, exponent));
      marks +=
          line(kLeft, level, right, level, "grid") + label(kLeft - 6, level + 4, "end", fmt::format("1e{}", exponent));
    }
    return marks;
  }

 private:
  double low_ = -8, high_ = -4;
};

}  // namespace

std::string profile_chart(const std::vector<ProfilePoint>& profile) {
  if (profile.empty()) return "";
  constexpr double kWidth = 960, kRight = kWidth - 10;
  const LogAxis axis(profile);
  const double step = (kRight - kLeft) / static_cast<double>(profile.size());
  std::string errors, noise, marks;
  for (size_t i = 0; i < profile.size(); ++i) {
    const ProfilePoint& point = profile[i];
    const double x = kLeft + (static_cast<double>(i) + 0.5) * step;
    errors += fmt::format("{:.1f},{:.1f} ", x, axis.y(point.error));
    noise += fmt::format("{:.1f},{:.1f} ", x, axis.y(point.noise));
    if (point.is_culprit) {
      marks += line(x, kTop - 4, x, kBottom, "marker") +
               fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="4" class="bad"/>)", x, axis.y(point.error)) +
               label(x, kTop - 7, x < kWidth / 2 ? "start" : "end", point.op + " " + shortened(point.node, 40), "bad");
    }
    if (step < 0.5) continue;  // Too narrow to point at.
    marks +=
        box(x - step / 2, kTop, step, kBottom - kTop, R"(class="hover")",
            fmt::format("{} {}: error {}, noise {}", point.op, point.node, figure(point.error), figure(point.noise)));
  }
  return svg(
      kWidth, kHeight,
      axis.grid(kRight) +
          fmt::format(R"(<polyline points="{}" class="noise"/><polyline points="{}" class="error"/>)", noise, errors) +
          marks + label(kLeft, kHeight - 5, "start", "inputs") + label(kRight, kHeight - 5, "end", "outputs") +
          label(kWidth / 2, kHeight - 5, "end", "— error ", "bad") +
          label(kWidth / 2 + 12, kHeight - 5, "start", "- - rounding noise"));
}

std::string histogram_chart(const std::vector<HistogramBin>& histogram) {
  if (histogram.empty()) return "";
  constexpr double kWidth = 300;
  const auto by_count = [](const HistogramBin& a, const HistogramBin& b) { return a.count < b.count; };
  const auto most = std::max<double>(1, std::max_element(histogram.begin(), histogram.end(), by_count)->count);
  const double step = std::min(60.0, kWidth / static_cast<double>(histogram.size()));
  const auto label_every = static_cast<size_t>(std::ceil(36 / step));
  std::string bars = line(0, kBottom, kWidth, kBottom, "grid");
  for (size_t i = 0; i < histogram.size(); ++i) {
    const HistogramBin& bin = histogram[i];
    const double x = static_cast<double>(i) * step, height = (kBottom - kTop) * static_cast<double>(bin.count) / most;
    bars += box(x + 1, kBottom - height, std::max(step - 2, 1.0), height, R"(class="bad")",
                fmt::format("{} with an error from 1e{}", counted(bin.count, "element"), bin.exponent));
    if (i % label_every != 0) continue;
    bars += label(x + step / 2, kHeight - 5, "middle", fmt::format("1e{}", bin.exponent)) +
            label(x + step / 2, kBottom - height - 4, "middle", std::to_string(bin.count));
  }
  return svg(kWidth, kHeight, bars);
}

std::string heat_map_chart(const HeatMap& map) {
  if (map.rows < 1 || map.columns < 1 || map.cells.size() != static_cast<size_t>(map.rows) * map.columns) return "";
  constexpr double kWidth = 300;
  double largest = std::numeric_limits<double>::min();
  for (const double error : map.cells) largest = std::isfinite(error) ? std::max(largest, error) : largest;
  const double width = kWidth / map.columns, height = std::min(40.0, (kBottom - kTop) / map.rows);
  std::string cells = box(0, kTop, kWidth, height * map.rows, R"(class="grid")", "");
  for (int row = 0; row < map.rows; ++row) {
    for (int column = 0; column < map.columns; ++column) {
      const double error = map.cells[row * map.columns + column];
      const double shade = std::isfinite(error) ? error / largest : 1;
      if (shade < 0.01) continue;
      cells += box(column * width, kTop + row * height, width, height,
                   fmt::format(R"(class="bad cell" opacity="{:.2f}")", shade), figure(error));
    }
  }
  return svg(kWidth, kHeight,
             cells + label(0, kTop + height * map.rows + 15, "start", "last axis →") +
                 label(kWidth, kTop + height * map.rows + 15, "end", "darkest: " + figure(largest)));
}

std::string neighbourhood_chart(const Culprit& culprit) {
  if (culprit.neighbourhood.empty()) return "";
  constexpr double kBoxWidth = 130, kBoxHeight = 36, kColumnStep = 156, kRowStep = 46;
  struct Place {
    int column, row;
  };
  std::map<std::string, Place> places;
  std::map<int, int> rows_in_column;
  std::string edges, nodes;
  double width = 0, height = 0;
  for (const NodeSummary& node : culprit.neighbourhood) {
    std::vector<Place> feeders;
    int column = 0;
    for (const std::string& input : node.inputs) {
      if (places.contains(input)) column = std::max(column, feeders.emplace_back(places[input]).column + 1);
    }
    const Place place = places[node.name] = {column, rows_in_column[column]++};
    const double x = 1 + place.column * kColumnStep, y = 8 + place.row * kRowStep;
    for (const Place& from : feeders) {
      const double start = 1 + from.column * kColumnStep + kBoxWidth, level = 8 + from.row * kRowStep + kBoxHeight / 2;
      // An edge that skips columns bends below the boxes between.
      const double dip = column - from.column > 1 ? kRowStep * 0.7 : 0;
      edges += fmt::format(R"(<path d="M{} {}C{} {} {} {} {} {}l-5 -3m5 3l-5 3" class="edge"/>)", start, level,
                           start + 13, level + dip, x - 13, y + kBoxHeight / 2 + dip, x, y + kBoxHeight / 2);
    }
    nodes += box(x, y, kBoxWidth, kBoxHeight,
                 node.name == culprit.node ? R"(rx="5" class="node culprit")" : R"(rx="5" class="node")",
                 fmt::format("{} {} {}", node.op, node.name, node.attributes)) +
             label(x + kBoxWidth / 2, y + 15, "middle", shortened(node.op, 19), "op") +
             label(x + kBoxWidth / 2, y + 29, "middle", shortened(node.name, 20));
    width = std::max(width, x + kBoxWidth + 2);
    height = std::max(height, y + kRowStep);
  }
  return svg(width, height, edges + nodes);
}

}  // namespace assay::html
