# A user's Meson project. run.sh gives it a wrap file.
project('consumer', 'c', 'cpp', default_options: ['cpp_std=c++20', 'c_std=c99'])

tapeflow_dep = dependency('tapeflow')

executable('fit_line', 'fit_line.cc', dependencies: tapeflow_dep)
executable('files', 'files.cc', dependencies: tapeflow_dep)
executable('square', 'square.c', dependencies: tapeflow_dep)
