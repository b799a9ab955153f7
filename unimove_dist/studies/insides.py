"""Views of runs that the paper draws: validation curves, gate probabilities and location embeddings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
lazy from sklearn.manifold import TSNE

from unimove_dist.model.atlas import Atlas
from unimove_dist.model.unimove import UniMove
from unimove_dist.studies import drawing
from unimove_dist.training.metrics_file import read_metrics

MAX_PANELS = 12
_EMBEDDED_LOCATIONS = 2400


def validation_curves(runs: Mapping[str, Sequence[tuple[str, Path]]]) -> Figure | None:
    """`runs` has, by city, each variant's name and run. Figure 6."""
    curves = {
        city: [(name, [e for e in read_metrics(run) if city in e.get("validation", {})]) for name, run in variants]
        for city, variants in list(runs.items())[:MAX_PANELS]
    }
    if not any(entries for variants in curves.values() for _, entries in variants):
        return None
    figure, grid = drawing.panels(-(-len(curves) // 3), min(len(curves), 3))
    for (city, variants), axes in zip(curves.items(), grid.flat, strict=False):
        for name, entries in variants:
            losses = np.array([entry["validation"][city]["loss"] for entry in entries], float)
            axes.plot(
                [entry["step"] for entry in entries], losses, marker=".", label=drawing.label(name) if entries else ""
            )
        axes.set(title=city, xlabel="step", ylabel="validation loss, nats")
    drawing.legend(grid[0, -1])
    for axes in grid.flat[len(curves) :]:
        axes.remove()
    return figure


def gate_probabilities(by_city: Mapping[str, list[list[float]]]) -> Figure:
    """Each city's [layers, experts]. Figure 4."""
    values = np.array(list(by_city.values()))
    _, layers, experts = values.shape
    figure, grid = drawing.panels(-(-layers // 3), min(layers, 3), height=2.8)
    for layer, axes in enumerate(grid.flat[:layers]):
        for index, city in enumerate(by_city):
            offset = (index + 0.5) * 0.8 / len(by_city) - 0.4
            axes.bar(np.arange(experts) + offset, values[index, layer], 0.8 / len(by_city), label=drawing.label(city))
        axes.set(title=f"layer {layer + 1}", xlabel="expert", ylabel="mean gate probability")
        axes.locator_params(axis="x", integer=True)
    drawing.legend(grid[0, -1])
    for axes in grid.flat[layers:]:
        axes.remove()
    return figure


@torch.no_grad()
def location_embeddings(model: UniMove, atlas: Atlas, names: Sequence[str]) -> Figure:
    """t-SNE of an equal sample of each city's locations, before and after the Deep & Cross net. Figure 3."""
    rng, share = np.random.default_rng(0), max(_EMBEDDED_LOCATIONS // len(names), 1)
    chosen = [rng.permutation(count)[:share] + atlas.offsets[city] for city, count in enumerate(atlas.num_candidates)]
    features, ends = atlas.features[np.concatenate(chosen)], np.cumsum([len(rows) for rows in chosen])
    stages = {
        "from the location encoder": features @ model.location_tower.encoder.matrix(),
        "after the Deep & Cross net": model.folded_tower().embed(features),
    }
    figure, (row,) = drawing.panels(1, 2, height=4.2)
    for axes, (title, embeddings) in zip(row, stages.items(), strict=True):
        # Locations with equal features would swamp each other's neighbourhoods, so each is placed once.
        distinct, inverse = np.unique(embeddings.cpu().numpy(), axis=0, return_inverse=True)
        points = np.zeros((len(distinct), 2))
        if len(distinct) > 3:
            points = TSNE(perplexity=min(30, (len(distinct) - 1) / 3), random_state=0).fit_transform(distinct)
        for name, own in zip(names, np.split(points[inverse], ends[:-1]), strict=True):
            axes.plot(*own.T, ".", markersize=4, alpha=0.6, label=drawing.label(name), rasterized=True)
        axes.set(title=title, xlabel="t-SNE 1", ylabel="t-SNE 2", xticks=[], yticks=[])
    drawing.legend(row[-1])
    return figure
