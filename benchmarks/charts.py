"""Plot an experiment's primary metric against K, or against the option that it sweeps."""

from collections import defaultdict
from itertools import cycle

from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from trials import K_VALUES, compute_mean_metric

from lbsn_pyg.plot.figures import set_labels

_COLORS = [*TABLEAU_COLORS, "gold", "black", "lightgreen", "navy", "tan", "magenta"]
_MARKERS = "osv^D<>"


def plot_experiment(experiment):
    """Return a figure with one panel for each data set of `experiment`."""
    num_panels, metric = len(experiment.datasets), experiment.metrics[0]
    figure = Figure((4.4 * num_panels + 2.4, 3.6), layout="constrained")
    (panels,) = figure.subplots(1, num_panels, squeeze=False)
    for axes, dataset in zip(panels, experiment.datasets, strict=True):
        if experiment.swept_option:
            curves = _compute_sweep_curves(experiment, dataset)
            set_labels(axes, dataset, experiment.swept_option, metric)
        else:
            curves = _compute_top_k_curves(experiment, dataset)
            set_labels(axes, dataset, "K", f"{metric.split('@')[0]}@K")
        axes.set_prop_cycle(color=_COLORS)
        for (label, points), marker in zip(curves.items(), cycle(_MARKERS), strict=False):
            axes.plot(list(map(str, points)), points.values(), f"-{marker}", ms=4, label=label)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(experiment.title)
    return figure


def _compute_top_k_curves(experiment, dataset):
    """Return `{model label: {K: metric}}`. K = 1 is included only if the primary metric uses it."""
    metric_name, primary_k = experiment.metrics[0].split("@")
    return {
        label: {
            k: compute_mean_metric(dataset, model, experiment.num_seeds, f"{metric_name}@{k}")
            for k in (K_VALUES if primary_k == "1" else K_VALUES[1:])
        }
        for label, model in experiment.models.items()
    }


def _compute_sweep_curves(experiment, dataset):
    """Return `{curve label: {option value: metric}}`."""
    curves, metric = defaultdict(dict), experiment.metrics[0]
    for (label, value), model in experiment.models.items():
        curves[label][value] = compute_mean_metric(dataset, model, experiment.num_seeds, metric)
    return curves
