# shellcheck shell=bash
# ONNX's node tests, and pretrained models beside PyTorch and onnxruntime. This
# is the only step that downloads a model. After the step `release`, ccache has
# the library.

needs+=(libjpeg libpng)

readonly MODELS_BUILD=$BUILDS/models
readonly MODELS_PYTHON=$DEPS_DIR/models/bin/python
# What the checks exit with if they cannot fetch a model.
readonly CANNOT_FETCH=77

prepare_for_models() {
  [[ -x $MODELS_PYTHON ]] ||
    conda_install "$DEPS_DIR/models" python=3.12 pytorch-cpu 'torchvision=*=cpu*' pip
  # Later versions of onnx come without the node tests.
  "$MODELS_PYTHON" -m pip install --quiet --no-compile onnx==1.22.0 onnxruntime \
    'transformers==5.*' peft timm
  dev_in models g++ '' build tests/io/onnx/tapeflow-onnx-node-tests \
    tests/onnx-probe tests/language-model-probe examples/saliency
}

onnx_node_tests() {
  local package
  package=$("$MODELS_PYTHON" -c 'import onnx; print(onnx.__path__[0])')
  "$MODELS_BUILD/tests/io/onnx/tapeflow-onnx-node-tests" "$package/backend/test/data/node"
}

# check_models NAME SCRIPT PROBE [OPTION...]: without the models it neither passes
# nor fails.
check_models() {
  run_logged "$1" "$MODELS_PYTHON" -B "tests/models/$2" "$MODELS_BUILD/tests/$3" "${@:4}"
  # shellcheck disable=SC2154  # run_logged sets it.
  if ((status == CANNOT_FETCH)); then
    skip "$1, since a model cannot be fetched"
  else
    record $((status == 0)) $((status != 0)) "$1"
  fi
}

step_models() {
  check 'peers and probes for the models' prepare_for_models
  check "ONNX's node tests" onnx_node_tests
  check_models 'MiniLM and ResNet-18' check_onnx_models.py onnx-probe \
    --saliency "$MODELS_BUILD/examples/saliency"
  check_models 'distilgpt2 and SmolLM2' check_language_model.py language-model-probe
}
