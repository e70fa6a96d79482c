"""The kinds of figure that an experiment can ask for."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from jaxlife.agents.loading import RANDOM
from jaxlife.viz import style
from jaxlife.viz.bars import draw_bars
from jaxlife.viz.curves import Panel, draw_curves
from jaxlife.viz.measured import TRAINED, Measured

Named = dict[str, Measured]


def _first(agents: Named) -> Measured:
    return next(iter(agents.values()))


def _random(baselines: Named) -> Named:
    return {name: x for name, x in baselines.items() if name.split()[0].endswith(RANDOM)}


def training(agents: Named, baselines: Named) -> Figure:
    measure = _first(agents).measure
    curves = {name: outcome.curve for name, outcome in agents.items() if outcome.curve}
    means = {
        n: {m: x.mean() for m, x in o.games[TRAINED].items()}
        for n, o in (agents | baselines).items()
    }
    # A script far above every agent would flatten the curves.
    reach = 2 * max(means[name][measure] for name in agents)
    shown = [n for n in baselines if n in _random(baselines) or means[n][measure] <= reach]
    levels = {name: means[name] for name in shown}
    return draw_curves([Panel(x, curves, levels) for x in (measure, "length", "loss", "epsilon")])


def _bars(agents: Named, baselines: Named, columns: list[str], **shared: Any) -> Figure:
    everyone = agents | baselines
    values = {x: [outcome.statistics()[x] for outcome in everyone.values()] for x in columns}
    return draw_bars(list(everyone), values, len(agents), **shared)


def bars(agents: Named, baselines: Named) -> Figure:
    return _bars(agents, _random(baselines), list(_first(agents).statistics())[:2])


def causes(agents: Named, baselines: Named) -> Figure:
    deaths = [name for name in _first(agents).env.causes if name not in ("limit", "win")]
    figure = _bars(agents, baselines, [f"{name.title()} (%)" for name in deaths], sharex=True)
    figure.axes[0].set_xlim(0, 100)
    figure.supylabel("Games ended by", fontsize="medium")
    return figure


def _histograms(agents: Named, measure: str, label: str, conditions: list[str]) -> Figure:
    figure, axes = style.panels(len(conditions), width=max(3.3, 5.5 / len(conditions)), sharey=True)
    top = max(o.games[c][measure].max() for o in agents.values() for c in conditions)
    width = max(1, -(-int(top) // 25))
    # Lifetimes start at 1, and scores at 0.
    edges = np.arange(0, top + width + 1, width) + (0.5 if measure == "length" else -0.5)
    for axis, condition in zip(axes, conditions, strict=True):
        for index, (name, outcome) in enumerate(agents.items()):
            values = outcome.games[condition][measure].ravel()
            shares = 100 * np.histogram(values, edges)[0] / len(values)
            axis.stairs(
                shares, edges, color=style.colour(index), linewidth=1.6, label=style.literal(name)
            )
        axis.set(xlabel=label, title="" if condition == TRAINED else condition)
    axes[0].set(ylabel="Games (%)", yscale="log" if measure == "length" else "linear")
    style.legend_below(figure)
    return figure


def lifetimes(agents: Named, baselines: Named) -> Figure:
    return _histograms(agents, "length", "Lifetime (steps)", [TRAINED])


def lifetimes_by_test(agents: Named, baselines: Named) -> Figure:
    conditions = [name for name in next(iter(agents.values())).games if name != TRAINED]
    return _histograms(agents, "length", "Lifetime (steps)", conditions)


def scores(agents: Named, baselines: Named) -> Figure:
    return _histograms(agents, "score", "Score", [TRAINED])


def board(agents: Named, baselines: Named) -> Figure:
    env = _first(agents).env
    _, state = env.reset(jax.random.key(0), env.default_params)
    figure, (axis,) = style.panels(1, width=4.6, height=4.8)
    far = env.settings.size - 0.5
    picture = env.render(state, action=min(6, env.num_actions - 1))
    axis.imshow(picture, extent=(-0.5, far, far, -0.5), interpolation="nearest")
    axis.set(xlabel="Column", ylabel="Row")
    axis.grid(False)
    patches = [Patch(color=colour / 255, label=name) for name, colour in env.picture_key.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=3, frameon=False)
    return figure


FIGURES: dict[str, Callable[[Named, Named], Figure]] = {
    draw.__name__.replace("_", "-"): draw
    for draw in (training, bars, causes, lifetimes, lifetimes_by_test, scores, board)
}
