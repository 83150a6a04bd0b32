"""Random networks of all layers, for inputs of a given shape."""

import gramtree as gt

ACTIVATIONS = [gt.ReLU()] * 6 + [gt.Erf(), gt.GELU(), gt.LeakyReLU(0.3), gt.Sin(0.4)]
ACTIVATIONS += [gt.ExpNormalized(0.7), gt.Normalize(), gt.Scale(0.5, 0.1)]


def random_network(rng, shape, pools):
    """Two to seven layers and a head. Sizes, strides and paddings differ between the axes."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def pair(*choices):
        return pick(*choices) if rng.random() < 0.6 else (pick(*choices), pick(*choices))

    def conv(keeping):
        stride, padding = pair(1, 1, 1, 2, 3), pick("same", "same", "xla-same", 0, 1, (0, 3))
        geometry = (1, "same") if keeping else (stride, padding)
        variances = rng.uniform(0.5, 2), pick(0, 0.2)
        layer = gt.Conv2d(pair(1, 2, 3, 3, 4, 5), *geometry, pair(1, 1, 1, 2, 3), *variances)
        return gt.Standard(layer, 3, True) if rng.random() < 0.1 else layer

    def branch():
        return gt.Sequential(*(pick(conv(True), pick(*ACTIVATIONS)) for _ in range(pick(0, 1, 2))))

    def layer():
        unlike = gt.Sum([gt.Conv2d(2, 2, 0), gt.AvgPool(2)])
        pooling = (
            gt.AvgPool(2),
            gt.AvgPool(pair(1, 2, 3)),
            gt.AvgPool(pair(2, 3), pair(1, 2)),
            unlike,
        )
        return pick(
            *(gt.Sequential(conv(keeping), pick(*ACTIVATIONS)) for keeping in (True, False, False)),
            *(conv(False), gt.Sum([branch(), branch()]), gt.resnet_block(pick(1, 2), pick(0, 1))),
            *(pooling if pools else ()),
        )

    layers = []
    for _ in range(rng.integers(2, 8)):
        trial = gt.Sequential(*layers, layer(), gt.Dense())
        try:
            sides = [max(node.shape) for node in trial.plan(shape).nodes]
        except ValueError:  # a window is too big
            continue
        if max(sides) <= max(shape[1:]) + 6:
            layers.append(trial.mods[-2])
    head = pick(gt.GlobalAvgPool(), gt.GlobalAvgPool(), gt.Dense()) if pools else gt.Dense()
    return gt.Sequential(*layers, head, *pick((), (gt.ReLU(), gt.Dense(1, 0.1))))
