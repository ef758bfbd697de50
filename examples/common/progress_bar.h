#ifndef TAPEFLOW_EXAMPLES_COMMON_PROGRESS_BAR_H_
#define TAPEFLOW_EXAMPLES_COMMON_PROGRESS_BAR_H_

#include <cstdint>
#include <ostream>

namespace examples {

// Shows how far training has come, and the mean loss since it last did. On a
// terminal it redraws one line at each percent; in a pipe or a file it prints
// a plain line at each tenth.
class ProgressBar {
 public:
  // On the standard output.
  explicit ProgressBar(int64_t total_steps);
  ProgressBar(std::ostream& out, bool is_terminal, int64_t total_steps)
      : out_(out), is_terminal_(is_terminal), total_steps_(total_steps) {}

  // Records one step. The last one ends the line.
  void Advance(double loss);

 private:
  void Draw();

  std::ostream& out_;
  bool is_terminal_;
  int64_t total_steps_;
  int64_t steps_ = 0;
  int64_t steps_when_drawn_ = 0;
  double loss_since_drawn_ = 0;
};

}  // namespace examples

#endif  // TAPEFLOW_EXAMPLES_COMMON_PROGRESS_BAR_H_
