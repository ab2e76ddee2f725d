// Draws a training history as an SVG picture.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/debug/tables.hpp"
#include "tinytensor/io/json_string.hpp"

namespace tinytensor::detail {

/// Whatever XML cannot hold becomes a question mark.
inline std::string xml_text(std::string_view bytes) {
  std::string out;
  while (!bytes.empty()) {
    const std::string_view letter = bytes.substr(0, std::max<std::size_t>(utf8_length(bytes), 1));
    if (!is_utf8(letter) || letter < " " || letter == "\uFFFE" || letter == "\uFFFF") {
      out += '?';
    } else {
      out += letter == "<" ? "&lt;" : letter == ">" ? "&gt;" : letter == "&" ? "&amp;" : letter;
    }
    bytes.remove_prefix(letter.size());
  }
  return out;
}

/// Three panels over the steps, with a dashed line at each finding.
template <class T>
class HistoryPlot {
 public:
  explicit HistoryPlot(const debug::Monitor<T>& monitor)
      : history_(monitor.history()), findings_(monitor.findings()) {}

  [[nodiscard]] std::string svg() const {
    const std::size_t count = history_.empty() ? 0 : history_.back().parameters.size();
    std::vector<Series> loss(1);
    std::vector<Series> grads(count, Series(history_.size(), nan));
    std::vector<Series> updates = grads;
    for (std::size_t at = 0; at < history_.size(); ++at) {
      loss[0].push_back(history_[at].loss);
      for (std::size_t i = 0; i < history_[at].parameters.size(); ++i) {
        grads[i][at] = history_[at].parameters[i].grad_norm;
        updates[i][at] = history_[at].parameters[i].update_ratio();
      }
    }
    const int height = std::max(3 * pitch + 20, 50 + 15 * static_cast<int>(count));
    std::string out = text(R"(<svg xmlns="http://www.w3.org/2000/svg" width="1000" height=")",
                           height, R"(" font-family="sans-serif" font-size="12">)", '\n',
                           R"(<rect width="100%" height="100%" fill="white"/>)", '\n');
    out += panel(0, "loss", loss) + panel(1, "gradient norm", grads) +
           panel(2, "update norm / weight norm", updates);
    for (std::size_t i = 0; i < count; ++i) {
      out += label(left + width + 20, 40 + 15 * static_cast<int>(i), "start", colour(i),
                   history_.back().parameters[i].name);
    }
    return out + "</svg>\n";
  }

 private:
  using Series = std::vector<double>;
  static constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  static constexpr int left = 70, width = 640, depth = 170, pitch = 225;

  // The golden angle keeps neighbours apart for any number of lines.
  static std::string colour(std::size_t i) {
    return text("hsl(", (210 + i * 137) % 360, ",70%,38%)");
  }

  static std::string label(int x, int y, std::string_view anchor, std::string_view fill,
                           std::string_view words) {
    return text(R"(<text x=")", x, R"(" y=")", y, R"(" text-anchor=")", anchor, R"(" fill=")", fill,
                R"(">)", xml_text(words), "</text>\n");
  }

  static std::string path(std::string_view moves, std::string_view style, std::string_view title) {
    return text(R"(<path fill="none" d=")", moves, R"(" )", style, "><title>", xml_text(title),
                "</title></path>\n");
  }

  [[nodiscard]] int x_of(std::size_t at) const {
    return left + static_cast<int>(width * at / std::max<std::size_t>(history_.size() - 1, 1));
  }

  // The scale is logarithmic unless a value is negative; zeros then leave a gap, as NaNs do.
  [[nodiscard]] std::string panel(int row, std::string_view title,
                                  std::vector<Series> lines) const {
    bool linear = false;
    for (const Series& line : lines) {
      for (const double value : line) linear = linear || value < 0;
    }
    double low = std::numeric_limits<double>::infinity();
    double high = -low;
    for (Series& line : lines) {
      for (double& value : line) {
        value = linear ? value : std::log10(value);
        if (std::isfinite(value)) low = std::min(low, value), high = std::max(high, value);
      }
    }
    if (low > high) low = high = 0;
    const double margin = low < high ? 0 : std::max(1.0, std::abs(low));
    low -= margin;
    high += margin;

    const int top = 30 + row * pitch;
    std::string out = label(left, top - 10, "start", "black", title);
    for (int tick = 0; tick <= 4; ++tick) {
      const int y = top + depth - depth * tick / 4;
      const double value = low + (high - low) * tick / 4;
      out += path(text('M', left, ' ', y, 'h', int{width}), R"(stroke="#ddd")", "");
      out += label(left - 6, y + 4, "end", "#555", rounded(linear ? value : std::pow(10, value)));
      if (history_.empty()) continue;
      const std::size_t at = (history_.size() - 1) * static_cast<std::size_t>(tick) / 4;
      out += label(x_of(at), top + depth + 16, "middle", "#555", text(history_[at].step));
    }
    for (std::size_t i = 0; i < lines.size(); ++i) {
      const auto y_of = [&](double value) {
        return top + static_cast<int>(depth * ((high / 2 - value / 2) / (high / 2 - low / 2)));
      };
      out += path(trace(lines[i], y_of), text(R"(stroke=")", row == 0 ? "black" : colour(i), '"'),
                  row == 0 ? title : history_.back().parameters[i].name);
    }
    for (const debug::Finding& finding : findings_) {
      out += path(
          text('M', x_of(static_cast<std::size_t>(finding.step - 1)), ' ', top, 'v', int{depth}),
          R"(stroke="#c00" stroke-dasharray="4 3")", finding.message);
    }
    return out;
  }

  // Each column of pixels keeps its highest and lowest point, so a long run stays a small file
  // and still shows every spike.
  template <class Height>
  [[nodiscard]] std::string trace(const Series& line, const Height& y_of) const {
    std::string moves;
    bool joined = false;
    for (std::size_t at = 0; at < line.size();) {
      const int x = x_of(at);
      int least = std::numeric_limits<int>::max();
      int most = -1;
      for (; at < line.size() && x_of(at) == x; ++at) {
        if (!std::isfinite(line[at])) continue;
        least = std::min(least, y_of(line[at]));
        most = std::max(most, y_of(line[at]));
      }
      if (most >= 0) moves += text(joined ? 'L' : 'M', x, ' ', least, 'V', most);
      joined = most >= 0;
    }
    return moves;
  }

  const std::vector<debug::StepRecord>& history_;
  const std::vector<debug::Finding>& findings_;
};

}  // namespace tinytensor::detail
