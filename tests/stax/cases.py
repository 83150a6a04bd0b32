"""Programs written for neural-tangents, which take it or gramtree.nt as `nt`.

make_reference.py runs them with the former, and test_peer.py with the latter.
"""

import numpy as np

TIMES = np.array([[0, 3.0], [40, 1e3]])


def normal(seed, *shape):
    return np.random.RandomState(seed).standard_normal(shape)


def random_network(stax, seed):
    """A network of any of the layers, and the shape of its inputs.

    The network is a function of `scales`, which multiply every W_std and every b_std.
    After an ExpNormalized neural-tangents loses track of widths, which the standard
    parameterisation needs. So odd seeds have the one, and even seeds the other.
    """
    random = np.random.RandomState(seed)

    def pick(*options):
        return options[random.randint(len(options))]

    def number():
        return round(random.uniform(0.5, 1.3), 3)

    axes = pick(0, 1, 2, 2)
    shape = *random.randint(3, [10, 6][axes - 1], axes).tolist(), pick(2, 3)

    def sizes(most):
        return tuple(random.randint(1, most + 1, axes).tolist())

    def weighted(*window):
        weight, bias, s = number(), pick(None, 0.0, 0.3, 0.6), pick((1, 1), (2, 1))
        options = {"parameterization": pick("ntk", "standard" if seed % 2 else "ntk"), "s": s}
        make = stax.Conv if window and axes else stax.Dense
        given = 4, *window[: 3 * bool(axes)]
        return lambda w, b: make(*given, w * weight, bias and b * bias, **options)

    def activation():
        a, b, c = number(), number(), number()
        layer = pick(
            *(stax.Relu(), stax.LeakyRelu(a - 0.8), stax.Abs(), stax.ABRelu(a, -b), stax.Gelu()),
            *(stax.Erf(), stax.Erf(a, b, c), stax.Sin(), stax.Sin(a, b, c), stax.Cos(a, b)),
            *(stax.Rbf(a), stax.Exp(a, b / 3)),
            *(() if seed % 2 else (stax.ExpNormalized(), stax.ExpNormalized(a, -b))),
        )
        return lambda *_: layer

    def residual():
        strides = sizes(2)
        main = activation(), weighted(sizes(3), strides, "SAME")
        short = weighted(sizes(2), strides, "SAME") if set(strides) - {1} else None
        return lambda *scales: stax.serial(
            stax.FanOut(2),
            stax.parallel(
                stax.serial(*(part(*scales) for part in main)),
                short(*scales) if short else stax.Identity(),
            ),
            stax.FanInSum(),
        )

    def pool():
        layer = pick(stax.AvgPool, stax.SumPool)(sizes(2), sizes(2), "SAME")
        return lambda *_: layer

    def plain():
        parts = activation(), weighted(*pick((), (sizes(4), sizes(2), "SAME")))
        return lambda *scales: stax.serial(*(part(*scales) for part in parts))

    parts = [weighted(sizes(3), None, pick("VALID", "SAME"))]
    parts += [pick(plain, plain, residual, pool if axes else plain)() for _ in range(pick(1, 2, 3))]
    head = pick(stax.Flatten, stax.Flatten, stax.GlobalAvgPool, stax.GlobalSumPool)()
    parts += [activation(), lambda *_: head, weighted(), *[plain() for _ in range(not axes)]]
    return lambda *scales: stax.serial(*(part(*scales) for part in parts))[2], shape


def random_inputs(seed, shape):
    """x1, x2, and the cotangents of K(x1, x2) and of K(x1, x1).

    The latter's diagonal is 0: there neural-tangents' NTK has the square root of a rounding error.
    """
    x1, x2 = normal(seed, 3, *shape), normal(seed + 1, 2, *shape)
    return x1, x2, normal(seed + 2, 3, 2), normal(seed + 3, 3, 3) * (1 - np.eye(3))


def fixed_networks(stax):
    """Networks that chance would miss, with their inputs."""
    conv, relu, flat = stax.Conv, stax.Relu(), stax.serial(stax.Flatten(), stax.Dense(1))
    blank = normal(0, 2, 3, 6, 6, 1) * (np.arange(6) < 2)[:, None]
    blank[0, 2] = 0
    standard = conv(8, (3, 3), None, "SAME", 1.2, 0.0, parameterization="standard")
    audio = conv(1, (80,), (4,), "SAME", 1.4, 0.1), relu, conv(1, (301,), None, "SAME"), stax.Gelu()
    pooled = conv(1, (5,), (2,)), relu, stax.AvgPool((4,), (3,), "SAME"), conv(1, (3,)), relu
    wide = (
        conv(1, (2, 3), (1, 2), "SAME"),
        relu,
        stax.AvgPool((2, 3), (1, 3)),
        conv(1, (1, 2)),
        relu,
    )
    return {
        "blank": (stax.serial(*[conv(1, (3, 3), None, "SAME"), relu] * 2, flat), blank),
        "blank standard": (stax.serial(standard, relu, standard, relu, flat), blank),
        "long": (stax.serial(*audio, conv(1, (3,)), relu, flat), normal(1, 2, 2, 16_000, 1)),
        "long pooled": (stax.serial(*pooled, stax.GlobalAvgPool()), normal(2, 2, 2, 301, 2)),
        "wide": (stax.serial(*wide, flat), normal(3, 2, 2, 3, 300, 1)),
        "flattened": (stax.serial(flat, relu, stax.Dense(1)), normal(4, 2, 3, 2, 3, 4, 5)),
    }


def wide_resnet(stax, blocks):
    """The network of neural-tangents' README."""

    def block(width, strides, project):
        convs = [stax.Conv(width, (3, 3), s, padding="SAME") for s in (strides, (1, 1))]
        main = stax.serial(stax.Relu(), convs[0], stax.Relu(), convs[1])
        both = stax.parallel(main, convs[0] if project else stax.Identity())
        return stax.serial(stax.FanOut(2), both, stax.FanInSum())

    groups = [
        block(width, (1, 1) if i else strides, not i)
        for width, strides in [(16, (1, 1)), (32, (2, 2)), (64, (2, 2))]
        for i in range(blocks)
    ]
    head = stax.AvgPool((8, 8)), stax.Flatten(), stax.Dense(10, 1.0, 0.0)
    return stax.serial(stax.Conv(16, (3, 3), padding="SAME"), *groups, *head)[2]


def readme(nt):
    """The calls of the README and of the example infinite_fcn."""
    stax, x1, x2, y = nt.stax, normal(0, 10, 100), normal(1, 20, 100), normal(2, 10, 1)
    hidden = stax.Dense(512), stax.Relu()
    kernel_fn = stax.serial(*hidden, *hidden, stax.Dense(1))[2]
    both, twice = kernel_fn(x1, x2, ("nngp", "ntk")), kernel_fn(kernel_fn(x1, x2))
    yield from (kernel_fn(x1, x2, "nngp"), both.ntk, twice.nngp, twice.ntk, twice.cov1, twice.cov2)
    predict_fn = nt.predict.gradient_descent_mse_ensemble(kernel_fn, x1, y)
    yield from (predict_fn(x_test=x2, get="nngp"), predict_fn(x_test=x2, get=("nngp", "ntk")).ntk)
    kernel_fn = stax.serial(stax.Dense(1, 2.0, 0.05), stax.Relu(), stax.Dense(1, 2.0, 0.05))[2]
    kernel_fn = nt.batch(kernel_fn, device_count=0, batch_size=0)
    x, y = normal(3, 300, 3072), normal(4, 300, 10)
    predict_fn = nt.predict.gradient_descent_mse_ensemble(kernel_fn, x, y, diag_reg=1e-3)
    yield from (mean.block_until_ready() for mean in predict_fn(x_test=x[:4] + normal(5, 4, 3072)))


def predictions(nt):
    """Every form of each function in `predict`, as nested tuples of arrays."""
    stax, predict = nt.stax, nt.predict
    kernel_fn = stax.serial(stax.Dense(1, 1.5, 0.1), stax.Erf(), stax.Dense(1, 1.5, 0.1))[2]
    x, z, y = normal(0, 9, 3), normal(1, 4, 3), normal(2, 9, 2)
    train, cross, test = (kernel_fn(*p, ("nngp", "ntk")) for p in [(x, None), (z, x), (z, None)])
    for ridge in [(0.0, False), (0.03, False), (0.03, True)]:
        ensemble = predict.gradient_descent_mse_ensemble(kernel_fn, x, y, 0.7, *ridge)
        single = predict.gradient_descent_mse(train.ntk, y, 0.7, *ridge)
        for t in (None, 5.0, TIMES):
            yield ensemble(t), ensemble(t, z, "ntk"), single(t), single(t, None, 0.5, cross.ntk)
            yield ensemble(t, None, None, True), ensemble(t, z, None, True)
            yield single(t, normal(3, 9, 2), normal(4, 4, 2), cross.ntk)
        inference = predict.gp_inference(train, y, *ridge)
        yield inference(), inference(("ntk", "ntkgp", "nngp"), cross, test)
        yield predict.gp_inference(train.nngp, y, *ridge)("nngp", cross.nngp, test.nngp)
    yield predict.gp_inference(train, normal(5, 2, 9, 3), trace_axes=(0, 2))("ntk", cross)
    yield predict.gradient_descent_mse_ensemble(kernel_fn, x, y[:, 0], trace_axes=())(TIMES, z)


def leaves(tree):
    if isinstance(tree, tuple | list):
        return [leaf for part in tree for leaf in leaves(part)]
    return [np.asarray(tree)]
