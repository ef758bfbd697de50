#include "examples/common/progress_bar.h"

#include <unistd.h>

#include <iomanip>
#include <iostream>
#include <sstream>
#include <string>

namespace examples {

ProgressBar::ProgressBar(int64_t total_steps)
    : ProgressBar(std::cout, isatty(STDOUT_FILENO) != 0, total_steps) {}

void ProgressBar::Advance(double loss) {
  ++steps_;
  loss_since_drawn_ += loss;
  if (!IsDue()) return;
  std::ostringstream note;
  note << "loss " << std::fixed << std::setprecision(3) << std::setw(6)
       << loss_since_drawn_ / static_cast<double>(steps_ - steps_when_drawn_);
  Draw(note.str());
}

void ProgressBar::MoveTo(int64_t steps, const std::string& note) {
  steps_ = steps;
  if (IsDue()) Draw(note);
}

bool ProgressBar::IsDue() const {
  const int64_t draws = is_terminal_ ? 100 : 10;
  return steps_ * draws / total_steps_ >
         steps_when_drawn_ * draws / total_steps_;
}

void ProgressBar::Draw(const std::string& note) {
  constexpr int64_t kWidth = 30;
  std::string bar(steps_ * kWidth / total_steps_, '#');
  bar.resize(kWidth, '.');

  std::ostringstream line;
  if (is_terminal_) line << '\r';
  line << '[' << bar << "] " << std::setw(3) << steps_ * 100 / total_steps_
       << "%  " << note;
  if (!is_terminal_ || steps_ == total_steps_) line << '\n';
  out_ << line.str() << std::flush;
  steps_when_drawn_ = steps_;
  loss_since_drawn_ = 0;
}

}  // namespace examples
