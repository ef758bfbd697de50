# shellcheck shell=bash
# Users' programs that build the library as a Meson subproject.

needs+=(clang++)

step_sources() { check 'archive and git wrap' tests/consumers/run.sh sources; }
