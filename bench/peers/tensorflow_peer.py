"""The workloads in TensorFlow, each step as one tf.function."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import problems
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


def dense_parameters(layers: Sequence[tuple[int, int]]) -> list[Tensor]:
    parameters = []
    for inputs, outputs in layers:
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


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return tf.reduce_mean(
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    )


def mlp_loss(mlp: Mlp, parameters: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    x = mlp_forward(mlp, parameters, x)
    if mlp.is_classifier:
        return cross_entropy(x, y)
    return tf.reduce_mean(tf.square(x - y))


def training_step(
    loss: Callable[..., Tensor],
    adam: bool,
    xla: bool,
    values: list[Tensor],
    *data: Tensor,
) -> Step:
    parameters = [tf.Variable(value) for value in values]
    # These optimizers are one fused op for each variable.
    if adam:
        optimizer = tf.compat.v1.train.AdamOptimizer(worker.ADAM_RATE)
    else:
        optimizer = tf.compat.v1.train.GradientDescentOptimizer(worker.SGD_RATE)

    def train(*data: Tensor) -> None:
        with tf.GradientTape() as tape:
            value = loss(parameters, *data)
        gradients = map(tf.convert_to_tensor, tape.gradient(value, parameters))
        optimizer.apply_gradients(zip(gradients, parameters, strict=True))

    return as_step(train, xla, *data)


def mlp_step(mlp: Mlp, xla: bool) -> Step:
    x = tf.random.normal([mlp.batch, mlp.widths[0]])
    y = tf.random.normal([mlp.batch, mlp.widths[-1]])
    y = tf.argmax(y, 1) if mlp.is_classifier else y
    parameters = dense_parameters(mlp.layers)
    return training_step(
        partial(mlp_loss, mlp), mlp.is_classifier, xla, parameters, x, y
    )


def dense(x: Tensor, parameters: Iterator[Tensor]) -> Tensor:
    return tf.nn.bias_add(x @ next(parameters), next(parameters))


def cnn_step(xla: bool) -> Step:
    def loss(parameters: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
        rest = iter(parameters)
        for sizes in worker.CNN_CONVOLUTIONS:
            x = tf.nn.conv2d(x, tf.reshape(next(rest), [3, 3, *sizes]), 1, "SAME")
            x = tf.nn.max_pool2d(
                tf.nn.relu(tf.nn.bias_add(x, next(rest))), 2, 2, "VALID"
            )
        x = tf.nn.relu(dense(tf.reshape(x, [worker.CNN_BATCH, -1]), rest))
        return cross_entropy(dense(x, rest), y)

    patches = [(9 * inputs, outputs) for inputs, outputs in worker.CNN_CONVOLUTIONS]
    x = tf.random.normal([worker.CNN_BATCH, worker.CNN_SIDE, worker.CNN_SIDE, 1])
    y = tf.random.uniform([worker.CNN_BATCH], 0, worker.CNN_CLASSES, tf.int32)
    return training_step(
        loss, True, xla, dense_parameters([*patches, *worker.CNN_DENSE]), x, y
    )


def transformer_step(xla: bool) -> Step:
    batch, length, width = worker.TEXT_BATCH, worker.SEQUENCE, worker.WIDTH
    future = -1e9 * (1 - tf.linalg.band_part(tf.ones([length, length]), -1, 0))

    def attend(packed: Tensor) -> Tensor:
        packed = tf.reshape(packed, [batch, length, 3, worker.HEADS, -1])
        q, k, v = tf.unstack(tf.transpose(packed, [2, 0, 3, 1, 4]))
        scores = tf.matmul(q * (worker.HEADS / width) ** 0.5, k, transpose_b=True)
        heads = tf.nn.softmax(scores + future) @ v
        return tf.reshape(tf.transpose(heads, [0, 2, 1, 3]), [-1, width])

    def loss(parameters: list[Tensor], text: Tensor, y: Tensor) -> Tensor:
        rest = iter(parameters)
        x = tf.reshape(tf.gather(next(rest), text) + next(rest), [-1, width])
        norms = iter([next(rest) for _ in range(num_norms)])

        def norm(x: Tensor) -> Tensor:
            scale, offset = tf.unstack(next(norms))
            mean, variance = tf.nn.moments(x, [-1], keepdims=True)
            return (x - mean) * tf.math.rsqrt(
                variance + worker.NORM_EPSILON
            ) * scale + offset

        for _ in range(worker.BLOCKS):
            x += dense(attend(dense(norm(x), rest)), rest)
            x += dense(tf.nn.gelu(dense(norm(x), rest), approximate=True), rest)
        return cross_entropy(dense(norm(x), rest), tf.reshape(y, [-1]))

    num_norms = 2 * worker.BLOCKS + 1
    parameters = [
        tf.random.normal([rows, width]) for rows in (worker.VOCABULARY, length)
    ]
    parameters += [tf.stack([tf.ones(width), tf.zeros(width)])] * num_norms
    parameters += dense_parameters(
        [*worker.BLOCK_DENSE * worker.BLOCKS, (width, worker.VOCABULARY)]
    )
    text = tf.random.uniform([2, batch, length], 0, worker.VOCABULARY, tf.int32)
    return training_step(loss, True, xla, parameters, *tf.unstack(text))


def with_and_without_xla(step: Callable[..., Step]) -> Variants:
    return {"XLA": partial(step, xla=True), "graph": partial(step, xla=False)}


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
    return gradient_step(loss, xla, dense_parameters(worker.PINN.layers), 2 * x - 1, t)


def constants(tree: Any) -> Any:
    return tf.nest.map_structure(tf.constant, tree)


def square_distances(x: Tensor, coordinates_first: bool) -> Tensor:
    if coordinates_first:
        x = tf.transpose(x)
        return tf.reduce_sum(tf.square(x[:, :, None] - x[:, None]), 0)
    return tf.reduce_sum(tf.square(x[:, None] - x), -1)


def pairs_step(xla: bool, coordinates_first: bool) -> Step:
    def energy(parameters: list[Tensor], charges: Tensor) -> Tensor:
        r = tf.sqrt(square_distances(parameters[0], coordinates_first) + 0.01)
        morse = tf.square(1 - tf.exp(1.2 - r))
        return tf.reduce_sum(morse + charges[:, None] * charges / r)

    positions, charges = constants(problems.pairs())
    return gradient_step(energy, xla, [positions], charges)


def gp_step(xla: bool, coordinates_first: bool) -> Step:
    def loss(theta: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
        lengths, amplitude, noise = theta
        kernel = tf.exp(-0.5 * square_distances(x / lengths, coordinates_first))
        identity = tf.eye(worker.GP_POINTS, dtype=tf.float64)
        factor = tf.linalg.cholesky(amplitude * kernel + noise * identity)
        white = tf.linalg.triangular_solve(factor, y[:, None])
        log_scale = tf.reduce_sum(tf.math.log(tf.linalg.diag_part(factor)))
        return tf.nn.l2_loss(white) + log_scale

    *theta, x, y = constants(problems.gp())
    return gradient_step(loss, xla, theta, x, y)


def layouts(step: Callable[..., Step]) -> Variants:
    return {
        "XLA, coordinates last": partial(step, xla=True, coordinates_first=False),
        "XLA, coordinates first": partial(step, xla=True, coordinates_first=True),
        "graph": partial(step, xla=False, coordinates_first=True),
    }


def stencil_step(xla: bool, unroll: bool) -> Step:
    def loss(parameters: list[Tensor], u: Tensor) -> Tensor:
        for _ in (range if unroll else tf.range)(worker.GRID_STEPS):
            p = tf.pad(u, [[1, 1], [1, 1]])
            laplacian = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u
            u += 0.1 * (parameters[0] * laplacian + 0.1 * u * (1 - u))
        return tf.reduce_mean(tf.square(u))

    diffusivity, start = constants(problems.stencil())
    return gradient_step(loss, xla, [diffusivity], start)


def decode_step(xla: bool) -> Step:
    model = tf.nest.map_structure(tf.Variable, problems.decoder())
    words, frequencies, layers, final_norm, output = model
    caches = tf.nest.map_structure(tf.Variable, problems.caches(heads_first=True))

    def norm(x: Tensor, scale: Tensor) -> Tensor:
        mean_square = tf.reduce_mean(tf.square(x))
        return x * tf.math.rsqrt(mean_square + worker.NORM_EPSILON) * scale

    def decode(token: Tensor, position: Tensor) -> Tensor:
        angles = tf.cast(position, tf.float32) * frequencies
        cos, sin = tf.cos(angles), tf.sin(angles)
        future = tf.where(tf.range(worker.CACHE_ROWS) <= position, 0.0, -1e9)
        heads = tf.range(worker.KEY_HEADS)
        places = tf.stack([heads, tf.fill([worker.KEY_HEADS], position)], 1)
        x = tf.gather(words, token)
        for layer, (keys, values) in zip(layers, caches, strict=True):
            attention_norm, qkv, projection, feed_forward_norm, gate_up, down = layer
            packed = tf.matmul(norm(x, attention_norm), qkv)
            packed = tf.reshape(packed, [-1, worker.DEPTH])
            a, b = tf.split(packed[: -worker.KEY_HEADS], 2, 1)
            turned = tf.concat([a * cos - b * sin, a * sin + b * cos], 1)
            q, k = tf.split(turned, [worker.QUERY_HEADS, worker.KEY_HEADS])
            keys.scatter_nd_update(places, k)
            values.scatter_nd_update(places, packed[-worker.KEY_HEADS :])
            q = tf.reshape(q / worker.DEPTH**0.5, [worker.KEY_HEADS, -1, worker.DEPTH])
            weights = tf.nn.softmax(tf.matmul(q, keys, transpose_b=True) + future)
            x += tf.matmul(tf.reshape(tf.matmul(weights, values), [1, -1]), projection)
            gate, up = tf.split(tf.matmul(norm(x, feed_forward_norm), gate_up), 2, 1)
            x += tf.matmul(tf.nn.silu(gate) * up, down)
        return tf.matmul(norm(x, final_norm), output)

    return as_step(decode, xla, tf.constant([1]), tf.constant(worker.POSITION))


def embedding_step(xla: bool) -> Step:
    initial, *data = constants(problems.embedding())
    table = tf.Variable(initial)

    def train(ids: Tensor, weights: Tensor, labels: Tensor) -> None:
        rows = tf.gather(table, ids)
        with tf.GradientTape() as tape:
            tape.watch(rows)
            logits = tf.linalg.matvec(tf.reduce_sum(rows, 1), weights)
            losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
            loss = tf.reduce_mean(losses)
        change = worker.TABLE_RATE * tape.gradient(loss, rows)
        table.scatter_sub(tf.IndexedSlices(change, ids))

    return as_step(train, xla, *data)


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
            "small_mlp": with_and_without_xla(partial(mlp_step, worker.SMALL_MLP)),
            "mlp": with_and_without_xla(partial(mlp_step, worker.MLP)),
            "cnn": with_and_without_xla(cnn_step),
            "transformer": with_and_without_xla(transformer_step),
            "lstm": {
                "XLA loop": partial(lstm_step, xla=True, unroll=False),
                "graph unrolled": partial(lstm_step, xla=False, unroll=True),
            },
            "monte_carlo": {
                "XLA loop": partial(monte_carlo_step, xla=True, loop=True),
                "XLA cumsum": partial(monte_carlo_step, xla=True, loop=False),
                "graph loop": partial(monte_carlo_step, xla=False, loop=True),
            },
            "pinn": with_and_without_xla(pinn_step),
            "pairs": layouts(pairs_step),
            "gp": layouts(gp_step),
            "stencil": {
                "XLA loop": partial(stencil_step, xla=True, unroll=False),
                "graph unrolled": partial(stencil_step, xla=False, unroll=True),
            },
            "decode": with_and_without_xla(decode_step),
            "embedding": with_and_without_xla(embedding_step),
        },
    )
