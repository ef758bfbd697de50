"""The workloads in TensorFlow, each step as one tf.function."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf
import worker
from tensorflow import Tensor
from worker import Mlp, Step, Variants


def as_step(function: Callable[..., object], xla: bool, *arguments: Tensor) -> Step:
    """Calls the concrete function, which skips looking up the trace."""
    traced = tf.function(function, jit_compile=xla)
    return partial(traced.get_concrete_function(*arguments), *arguments)


def chain_step(unroll: bool) -> Step:
    def gradient(a: Tensor, b: Tensor, x: Tensor) -> object:
        with tf.GradientTape() as tape:
            tape.watch([a, b])
            for _ in (range if unroll else tf.range)(worker.CHAIN_LENGTH):
                x = tf.tanh(x * a + b) + x
            total = tf.reduce_sum(x)
        return tape.gradient(total, [a, b])

    a, b, x = (tf.random.normal([worker.CHAIN_WIDTH]) for _ in range(3))
    return as_step(gradient, True, worker.CHAIN_SCALE * a, worker.CHAIN_SCALE * b, x)


def mlp_loss(mlp: Mlp, parameters: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    for i in range(0, len(parameters), 2):
        x = tf.nn.bias_add(x @ parameters[i], parameters[i + 1])
        if i + 2 < len(parameters):
            x = tf.nn.relu(x) if mlp.is_classifier else tf.tanh(x)
    if mlp.is_classifier:
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, x))
    return tf.reduce_mean(tf.square(x - y))


def mlp_step(mlp: Mlp, xla: bool) -> Step:
    parameters = []
    for inputs, outputs in mlp.layers:
        weights = tf.random.normal([inputs, outputs]) / inputs**0.5
        parameters += [tf.Variable(weights), tf.Variable(tf.zeros([outputs]))]
    # These optimizers are one fused op for each variable.
    if mlp.is_classifier:
        optimizer = tf.compat.v1.train.AdamOptimizer(worker.ADAM_RATE)
    else:
        optimizer = tf.compat.v1.train.GradientDescentOptimizer(worker.SGD_RATE)

    def train(x: Tensor, y: Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = mlp_loss(mlp, parameters, x, y)
        gradients = tape.gradient(loss, parameters)
        optimizer.apply_gradients(zip(gradients, parameters, strict=True))

    x = tf.random.normal([mlp.batch, mlp.widths[0]])
    y = tf.random.normal([mlp.batch, mlp.widths[-1]])
    return as_step(train, xla, x, tf.argmax(y, 1) if mlp.is_classifier else y)


def mlp_variants(mlp: Mlp) -> Variants:
    return {
        "XLA": partial(mlp_step, mlp, xla=True),
        "graph": partial(mlp_step, mlp, xla=False),
    }


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(worker.num_threads())
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.random.set_seed(0)
    worker.serve(
        tf.__version__,
        {
            "chain": {
                "XLA loop": partial(chain_step, unroll=False),
                "XLA unrolled": partial(chain_step, unroll=True),
            },
            "small_mlp": mlp_variants(worker.SMALL_MLP),
            "mlp": mlp_variants(worker.MLP),
        },
    )
