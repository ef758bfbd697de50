#ifndef TAPEFLOW_EXAMPLES_COMMON_PROGRESS_BAR_H_
#define TAPEFLOW_EXAMPLES_COMMON_PROGRESS_BAR_H_

#include <cstdint>
#include <ostream>
#include <string>

namespace examples {

// Shows how far work has come. On a
// terminal it redraws one line at each percent; in a pipe or a file it prints
// a plain line at each tenth.
class ProgressBar {
 public:
  // On the standard output.
  explicit ProgressBar(int64_t total_steps);
  ProgressBar(std::ostream& out, bool is_terminal, int64_t total_steps)
      : out_(out), is_terminal_(is_terminal), total_steps_(total_steps) {}

  // Records one step of training, and shows the mean loss since the bar was
  // last drawn. The last step ends the line.
  void Advance(double loss);
  // Records that `steps` are done in all, and shows `note` after the bar.
  void MoveTo(int64_t steps, const std::string& note);

 private:
  bool IsDue() const;
  void Draw(const std::string& note);

  std::ostream& out_;
  bool is_terminal_;
  int64_t total_steps_;
  int64_t steps_ = 0;
  int64_t steps_when_drawn_ = 0;
  double loss_since_drawn_ = 0;
};

}  // namespace examples

#endif  // TAPEFLOW_EXAMPLES_COMMON_PROGRESS_BAR_H_
