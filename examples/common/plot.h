#ifndef TAPEFLOW_EXAMPLES_COMMON_PLOT_H_
#define TAPEFLOW_EXAMPLES_COMMON_PLOT_H_

#include <string>
#include <vector>

namespace examples {

struct Series {
  std::string label;  // For the legend; may be empty.
  std::vector<double> x;
  std::vector<double> y;
  bool dots = false;  // In place of a line.
  int colour = 0;     // Series with the same number share a colour.
};

struct Plot {
  std::string title;
  std::string x_label;
  std::string y_label;
  std::vector<Series> series;
};

// Points that are not finite are left out.
std::string ToSvg(const Plot& plot);

// Writes the picture and says where. Throws if it cannot.
void SaveSvg(const std::string& path, const Plot& plot);

}  // namespace examples

#endif  // TAPEFLOW_EXAMPLES_COMMON_PLOT_H_
