"""The workloads in TensorFlow, each step as one tf.function."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf
import worker
from tensorflow import Tensor
from worker import Mlp, Step, Variants


def as_step(function: Callable[..., object], xla: bool, *arguments: object) -> Step:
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


def mlp_parameters(mlp: Mlp) -> list[Tensor]:
    parameters = []
    for inputs, outputs in mlp.layers:
        parameters += [
            tf.random.normal([inputs, outputs]) / inputs**0.5,
            tf.zeros([outputs]),
        ]
    return parameters


def mlp_forward(mlp: Mlp, parameters: list[Tensor], x: Tensor) -> Tensor:
    for i in range(0, len(parameters), 2):
        x = tf.nn.bias_add(x @ parameters[i], parameters[i + 1])
        if i + 2 < len(parameters):
            x = tf.nn.relu(x) if mlp.is_classifier else tf.tanh(x)
    return x


def mlp_loss(mlp: Mlp, parameters: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    x = mlp_forward(mlp, parameters, x)
    if mlp.is_classifier:
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, x))
    return tf.reduce_mean(tf.square(x - y))


def mlp_step(mlp: Mlp, xla: bool) -> Step:
    parameters = [tf.Variable(value) for value in mlp_parameters(mlp)]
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


def gradient_step(
    loss: Callable[..., Tensor], xla: bool, parameters: list[Tensor], *data: Tensor
) -> Step:
    def gradient(parameters: list[Tensor], *data: Tensor) -> object:
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            value = loss(parameters, *data)
        return tape.gradient(value, parameters)

    return as_step(gradient, xla, parameters, *data)


def lstm_step(xla: bool, unroll: bool) -> Step:
    features, hidden = worker.LSTM_FEATURES, worker.LSTM_HIDDEN

    def loss(parameters: list[Tensor], inputs: Tensor) -> Tensor:
        weights, bias = parameters
        h = c = tf.zeros([worker.LSTM_BATCH, hidden])
        total = tf.zeros([])
        for step in (range if unroll else tf.range)(worker.LSTM_STEPS):
            gates = tf.nn.bias_add(tf.concat([inputs[step], h], 1) @ weights, bias)
            i, f, g, o = tf.split(gates, 4, 1)
            c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
            h = tf.sigmoid(o) * tf.tanh(c)
            total += tf.reduce_mean(tf.square(h))
        return total / worker.LSTM_STEPS

    weights = (
        tf.random.normal([features + hidden, 4 * hidden]) / (features + hidden) ** 0.5
    )
    inputs = tf.random.normal([worker.LSTM_STEPS, worker.LSTM_BATCH, features])
    return gradient_step(loss, xla, [weights, tf.zeros([4 * hidden])], inputs)


def monte_carlo_step(xla: bool, loop: bool) -> Step:
    def price(option: list[Tensor], normals: Tensor) -> Tensor:
        spot, rate, volatility, strike, maturity = option
        dt = maturity / worker.PATH_STEPS
        drift, diffusion = (rate - 0.5 * volatility**2) * dt, volatility * tf.sqrt(dt)
        if loop:
            level, total = spot, 0
            for z in tf.unstack(normals):
                level *= tf.exp(drift + diffusion * z)
                total += level
        else:
            growth = tf.exp(tf.cumsum(drift + diffusion * normals))
            total = spot * tf.reduce_sum(growth, 0)
        payoff = tf.nn.relu(total / worker.PATH_STEPS - strike)
        return tf.exp(-rate * maturity) * tf.reduce_mean(payoff)

    option = [tf.constant(value, tf.float64) for value in worker.OPTION]
    normals = tf.random.normal([worker.PATH_STEPS, worker.PATHS], dtype=tf.float64)
    return gradient_step(price, xla, option, normals)


def pinn_step(xla: bool) -> Step:
    def loss(parameters: list[Tensor], x: Tensor, t: Tensor) -> Tensor:
        u = mlp_forward(worker.PINN, parameters, tf.concat([x, t], 1))
        u_x, u_t = tf.gradients(u, [x, t])
        (u_xx,) = tf.gradients(u_x, [x])
        return tf.reduce_mean(tf.square(u_t + u * u_x - worker.VISCOSITY * u_xx))

    x, t = (tf.random.uniform([worker.PINN.batch, 1]) for _ in range(2))
    return gradient_step(loss, xla, mlp_parameters(worker.PINN), 2 * x - 1, t)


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
            "lstm": {
                "XLA loop": partial(lstm_step, xla=True, unroll=False),
                "graph unrolled": partial(lstm_step, xla=False, unroll=True),
            },
            "monte_carlo": {
                "XLA loop": partial(monte_carlo_step, xla=True, loop=True),
                "XLA cumsum": partial(monte_carlo_step, xla=True, loop=False),
                "graph loop": partial(monte_carlo_step, xla=False, loop=True),
            },
            "pinn": {
                "XLA": partial(pinn_step, xla=True),
                "graph": partial(pinn_step, xla=False),
            },
        },
    )
