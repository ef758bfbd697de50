// The problems of ode_problems.h in SUNDIALS' CVODES: BDF with a dense solver,
// and forward sensitivities under error control. All derivatives are by hand.

#ifndef TAPEFLOW_BENCH_ODE_CVODES_H_
#define TAPEFLOW_BENCH_ODE_CVODES_H_

#include <cvodes/cvodes.h>
#include <nvector/nvector_serial.h>
#include <sunlinsol/sunlinsol_dense.h>
#include <sunmatrix/sunmatrix_dense.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "bench/ode_problems.h"

namespace tapeflow::bench {

// Each calls `set(i, j, ∂fᵢ/∂yⱼ)` or `set(i, j, ∂fᵢ/∂pⱼ)` for what is not zero.
template <class Set>
void ByState(Robertson /*problem*/, const double* y, Set set) {
  const auto& k = Robertson::kParameters;
  set(0, 0, -k[0]), set(0, 1, k[1] * y[2]), set(0, 2, k[1] * y[1]);
  set(1, 0, k[0]), set(1, 1, -k[1] * y[2] - 2 * k[2] * y[1]);
  set(1, 2, -k[1] * y[1]), set(2, 1, 2 * k[2] * y[1]);
}

template <class Set>
void ByParameters(Robertson /*problem*/, const double* y, Set set) {
  set(0, 0, -y[0]), set(1, 0, y[0]);
  set(0, 1, y[1] * y[2]), set(1, 1, -y[1] * y[2]);
  set(1, 2, -y[1] * y[1]), set(2, 2, y[1] * y[1]);
}

template <class Set>
void ByState(Hires /*problem*/, const double* y, Set set) {
  const auto& k = Hires::kParameters;
  const double release = k[1] + k[7] + k[8];
  set(0, 0, -k[0]), set(0, 1, k[1]), set(0, 2, k[5]);
  set(1, 0, k[0]), set(1, 1, -k[1] - k[2]);
  set(2, 2, -k[5] - k[0]), set(2, 3, k[1]), set(2, 4, k[4]);
  set(3, 1, k[2]), set(3, 2, k[0]), set(3, 3, -k[1] - k[3]);
  set(4, 4, -k[4] - k[0]), set(4, 5, k[1]), set(4, 6, k[1]);
  set(5, 3, k[3]), set(5, 4, k[0]), set(5, 5, -k[6] * y[7] - k[1]);
  set(5, 6, k[7]), set(5, 7, -k[6] * y[5]);
  set(6, 5, k[6] * y[7]), set(6, 6, -release), set(6, 7, k[6] * y[5]);
  set(7, 5, -k[6] * y[7]), set(7, 6, release), set(7, 7, -k[6] * y[5]);
}

template <class Set>
void ByParameters(Hires /*problem*/, const double* y, Set set) {
  // A flow from one species to another, at the rate of parameter j.
  const auto flow = [&](int j, int from, int to) {
    set(from, j, -y[from]), set(to, j, y[from]);
  };
  flow(0, 0, 1), flow(0, 2, 3), flow(0, 4, 5);
  flow(1, 1, 0), flow(1, 3, 2), flow(1, 5, 4), flow(1, 6, 4), set(7, 1, y[6]);
  flow(2, 1, 3), flow(3, 3, 5), flow(4, 4, 2), flow(5, 2, 0);
  set(5, 6, -y[5] * y[7]), set(6, 6, y[5] * y[7]), set(7, 6, -y[5] * y[7]);
  flow(7, 6, 5), set(7, 7, y[6]), flow(8, 6, 7), set(0, 9, 1);
}

template <class Set>
void ByState(VanDerPol /*problem*/, const double* y, Set set) {
  const double mu = VanDerPol::kParameters[0];
  set(0, 1, 1), set(1, 0, -2 * mu * y[0] * y[1] - 1);
  set(1, 1, mu * (1 - y[0] * y[0]));
}

template <class Set>
void ByParameters(VanDerPol /*problem*/, const double* y, Set set) {
  set(1, 0, (1 - y[0] * y[0]) * y[1]);
}

// The states at the times after the first, and their derivatives by the
// parameters, whose index runs fastest. Both are empty after a failure.
struct OdeResult {
  std::vector<double> values;
  std::vector<double> slopes;
};

// Its memory is set up once, so that a solve is timed without that.
template <class Problem>
class Cvodes {
 public:
  static constexpr size_t kSize = Problem::kStart.size();
  static constexpr size_t kCount = Problem::kParameters.size();

  // `corrector` is CV_SIMULTANEOUS or CV_STAGGERED, or 0 for values alone. The
  // absolute tolerance of a sensitivity is the state's over the parameter.
  Cvodes(int corrector, double relative,
         const std::array<double, kSize>& absolute)
      : corrector_(corrector) {
#if SUNDIALS_VERSION_MAJOR < 7
    SUNContext_Create(nullptr, &context_);
    memory_ = CVodeCreate(CV_BDF, context_);
    CVodeSetErrFile(memory_, nullptr);
#else
    SUNContext_Create(SUN_COMM_NULL, &context_);
    SUNContext_ClearErrHandlers(context_);
    memory_ = CVodeCreate(CV_BDF, context_);
#endif
    y_ = N_VNew_Serial(kSize, context_);
    std::ranges::copy(absolute, NV_DATA_S(y_));
    CVodeInit(memory_, Slope, 0, y_);
    CVodeSVtolerances(memory_, relative, y_);
    CVodeSetMaxNumSteps(memory_, 200'000);
    matrix_ = SUNDenseMatrix(kSize, kSize, context_);
    solver_ = SUNLinSol_Dense(y_, matrix_, context_);
    CVodeSetLinearSolver(memory_, solver_, matrix_);
    CVodeSetJacFn(memory_, Jacobian);
    if (corrector == 0) return;
    slopes_ = N_VCloneVectorArray(kCount, y_);
    for (size_t j = 0; j < kCount; ++j) N_VConst(0, slopes_[j]);
    CVodeSensInit(memory_, kCount, corrector, Sensitivities, slopes_);
    auto scales = Problem::kParameters;
    CVodeSetSensParams(memory_, nullptr, scales.data(), nullptr);
    CVodeSensEEtolerances(memory_);
    CVodeSetSensErrCon(memory_, SUNTRUE);
  }
  Cvodes(const Cvodes&) = delete;
  Cvodes& operator=(const Cvodes&) = delete;
  ~Cvodes() {
    CVodeFree(&memory_);
    if (slopes_ != nullptr) N_VDestroyVectorArray(slopes_, kCount);
    SUNLinSolFree(solver_);
    SUNMatDestroy(matrix_);
    N_VDestroy(y_);
    SUNContext_Free(&context_);
  }

  OdeResult Solve() {
    std::ranges::copy(Problem::kStart, NV_DATA_S(y_));
    CVodeReInit(memory_, 0, y_);
    if (corrector_ != 0) {
      for (size_t j = 0; j < kCount; ++j) N_VConst(0, slopes_[j]);
      CVodeSensReInit(memory_, corrector_, slopes_);
    }
    OdeResult result;
    for (size_t time = 1; time < Problem::kTimes.size(); ++time) {
      double t = 0;
      if (CVode(memory_, Problem::kTimes[time], y_, &t, CV_NORMAL) < 0)
        return {};
      if (corrector_ != 0) CVodeGetSens(memory_, &t, slopes_);
      for (size_t i = 0; i < kSize; ++i) {
        result.values.push_back(NV_Ith_S(y_, i));
        for (size_t j = 0; corrector_ != 0 && j < kCount; ++j)
          result.slopes.push_back(NV_Ith_S(slopes_[j], i));
      }
    }
    return result;
  }

 private:
  static int Slope(double t, N_Vector y, N_Vector slope, void* /*data*/) {
    std::array<double, kSize> state;
    std::copy_n(NV_DATA_S(y), kSize, state.begin());
    std::ranges::copy(Problem()(t, state, Problem::kParameters),
                      NV_DATA_S(slope));
    return 0;
  }

  static int Jacobian(double /*t*/, N_Vector y, N_Vector /*slope*/,
                      SUNMatrix jacobian, void* /*data*/, N_Vector /*work1*/,
                      N_Vector /*work2*/, N_Vector /*work3*/) {
    ByState(Problem(), NV_DATA_S(y), [&](int i, int j, double entry) {
      SM_ELEMENT_D(jacobian, i, j) = entry;
    });
    return 0;
  }

  static int Sensitivities(int /*count*/, double /*t*/, N_Vector y,
                           N_Vector /*slope*/, N_Vector* s, N_Vector* rates,
                           void* /*data*/, N_Vector /*work1*/,
                           N_Vector /*work2*/) {
    for (size_t k = 0; k < kCount; ++k) {
      std::array<double, kSize> rate = {};
      ByState(Problem(), NV_DATA_S(y), [&](int i, int j, double entry) {
        rate[i] += entry * NV_Ith_S(s[k], j);
      });
      std::ranges::copy(rate, NV_DATA_S(rates[k]));
    }
    ByParameters(Problem(), NV_DATA_S(y), [&](int i, int j, double entry) {
      NV_Ith_S(rates[j], i) += entry;
    });
    return 0;
  }

  int corrector_;
  SUNContext context_ = nullptr;
  N_Vector y_ = nullptr;
  N_Vector* slopes_ = nullptr;
  SUNMatrix matrix_ = nullptr;
  SUNLinearSolver solver_ = nullptr;
  void* memory_ = nullptr;
};

}  // namespace tapeflow::bench

#endif  // TAPEFLOW_BENCH_ODE_CVODES_H_
