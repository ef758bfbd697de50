#include "examples/common/plot.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <limits>
#include <sstream>
#include <stdexcept>

namespace examples {
namespace {

constexpr double kLeft = 70;
constexpr double kRight = 560;
constexpr double kTop = 40;
constexpr double kBottom = 350;
constexpr const char* kColours[] = {"#2b6cb0", "#dd8a2e", "#2f855a", "#9b2c5c",
                                    "#555"};

// A range of round numbers, and where it lies on the page.
class Axis {
 public:
  Axis(const Plot& plot, std::vector<double> Series::* values, double start,
       double end)
      : start_(start), end_(end) {
    double low = std::numeric_limits<double>::infinity();
    double high = -low;
    for (const Series& series : plot.series) {
      for (const double value : series.*values) {
        if (!std::isfinite(value)) continue;
        low = std::min(low, value);
        high = std::max(high, value);
      }
    }
    if (low > high) low = high = 0;
    if (low == high) high += std::max(1.0, std::abs(high));
    const double rough = (high - low) / 8;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    step_ = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2);
    first_ = std::floor(low / step_);
    steps_ = static_cast<int>(std::ceil(high / step_) - first_);
  }

  int steps() const { return steps_; }
  double Tick(int i) const { return (first_ + i) * step_; }
  double Place(double value) const {
    return start_ + (value / step_ - first_) / steps_ * (end_ - start_);
  }

 private:
  double start_;
  double end_;
  double step_ = 1;
  double first_ = 0;  // In steps.
  int steps_ = 1;
};

template <class Content>
void WriteText(std::ostream& out, double x, double y, const char* style,
               const Content& content) {
  std::ostringstream text;
  text << content;
  out << "<text x='" << x << "' y='" << y << "' " << style << '>';
  for (const char c : text.str()) {
    if (c == '<' || c == '&' || c == '>') {
      out << "&#" << static_cast<int>(c) << ';';
    } else {
      out << c;
    }
  }
  out << "</text>\n";
}

void WriteFrame(std::ostream& out, const Plot& plot, const Axis& x,
                const Axis& y) {
  constexpr const char* kCentred = "text-anchor='middle'";
  for (int i = 0; i <= x.steps(); ++i) {
    const double place = x.Place(x.Tick(i));
    out << "<path d='M" << place << ' ' << kTop << 'V' << kBottom
        << "' stroke='#ddd'/>\n";
    WriteText(out, place, kBottom + 18, kCentred, x.Tick(i));
  }
  for (int i = 0; i <= y.steps(); ++i) {
    const double place = y.Place(y.Tick(i));
    out << "<path d='M" << kLeft << ' ' << place << 'H' << kRight
        << "' stroke='#ddd'/>\n";
    WriteText(out, kLeft - 8, place + 4, "text-anchor='end'", y.Tick(i));
  }
  WriteText(out, kLeft, kTop - 16, "font-weight='bold'", plot.title);
  WriteText(out, (kLeft + kRight) / 2, kBottom + 40, kCentred, plot.x_label);
  WriteText(out, -(kTop + kBottom) / 2, 20,
            "text-anchor='middle' transform='rotate(-90)'", plot.y_label);
}

// `points` are pairs on the page. A dot is a line of no length with round ends.
void WriteMarks(std::ostream& out, const Series& series,
                const std::vector<std::pair<double, double>>& points) {
  out << "<path fill='none' stroke-linecap='round' stroke='"
      << kColours[static_cast<size_t>(series.colour) % std::size(kColours)]
      << "' stroke-width='" << (series.dots ? 6 : 2) << "' d='";
  for (const auto& point : points) {
    out << (series.dots || &point == points.data() ? 'M' : 'L') << point.first
        << ' ' << point.second << (series.dots ? "h0" : "");
  }
  out << "'/>\n";
}

}  // namespace

std::string ToSvg(const Plot& plot) {
  const Axis x(plot, &Series::x, kLeft, kRight);
  const Axis y(plot, &Series::y, kBottom, kTop);
  std::ostringstream out;
  out << "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='400' "
         "font-family='sans-serif' font-size='13'>\n"
         "<rect width='100%' height='100%' fill='#fff'/>\n";
  WriteFrame(out, plot, x, y);
  double legend = kTop + 10;
  for (const Series& series : plot.series) {
    if (series.x.size() != series.y.size())
      throw std::invalid_argument("a series has x and y of different lengths");
    std::vector<std::pair<double, double>> points;
    for (size_t i = 0; i < series.x.size(); ++i) {
      if (std::isfinite(series.x[i]) && std::isfinite(series.y[i]))
        points.emplace_back(x.Place(series.x[i]), y.Place(series.y[i]));
    }
    WriteMarks(out, series, points);
    if (series.label.empty()) continue;
    WriteMarks(out, series, {{kRight + 14, legend}, {kRight + 28, legend}});
    WriteText(out, kRight + 38, legend + 4, "", series.label);
    legend += 20;
  }
  out << "</svg>\n";
  return out.str();
}

void SaveSvg(const std::string& path, const Plot& plot) {
  const std::string svg = ToSvg(plot);
  if (!(std::ofstream(path) << svg << std::flush))
    throw std::runtime_error("cannot write " + path);
  std::cout << "wrote " << path << '\n';
}

}  // namespace examples
