"""The graphs of five scientific applications, and random layered ones.

Each function builds exactly `size` tasks, or the application's smallest whole graph where `size`
is below that. A stage's seconds say only whether it is light or heavy: they are not measurements.
"""

import math

import numpy as np

from flowtime_simulator.generator.graph import Graph, Stage, between, split

_MONTAGE_FIT = (Stage("mConcatFit", 3), Stage("mBgModel", 5))
_MONTAGE_END = (Stage("mImgTbl", 3), Stage("mAdd", 10), Stage("mShrink", 5), Stage("mJPEG", 1))
_EPIGENOMICS_CHAIN = (
    Stage("filterContams", 3),
    Stage("sol2sanger", 1),
    Stage("fastq2bfq", 1),
    Stage("map", 500),
)
_SIPHT_SEARCHES = (
    Stage("Transterm", 30),
    Stage("Findterm", 500),
    Stage("RNAMotif", 30),
    Stage("Blast", 1000),
)
_SIPHT_COMPARISONS = (
    Stage("Blast_candidate", 3),
    Stage("Blast_QRNA", 500),
    Stage("Blast_paralogues", 3),
)


def montage(size: int, rng: np.random.Generator) -> Graph:
    """Sky mosaics: project images, fit their overlaps, correct each one and add them up."""
    graph = Graph()
    wide = size - len(_MONTAGE_FIT) - len(_MONTAGE_END)
    images = max(1, int(wide / rng.uniform(3, 6)))
    projected = graph.add_many(Stage("mProjectPP", 10), images)
    overlaps = []
    for overlap in range(max(1, wide - 2 * images)):
        lap, image = divmod(overlap, images)
        pair = (projected[image], projected[(image + lap + 1) % images])
        overlaps.append(graph.add(Stage("mDiffFit", 5), pair))
    model = graph.add_chain(_MONTAGE_FIT, overlaps)
    corrected = [graph.add(Stage("mBackground", 5), (image, model)) for image in projected]
    graph.add_chain(_MONTAGE_END, corrected)
    return graph


def cybershake(size: int, rng: np.random.Generator) -> Graph:
    """Seismic hazard: a few extractions, each feeding many seismograms and their peak values."""
    graph = Graph()
    extractions = between(1, round(math.sqrt(size) / 1.5), rng)
    extractions += (size - extractions) % 2
    pairs = (size - extractions - 2) // 2
    seismograms: list[int] = []
    for count in split(pairs, extractions, 1, rng):
        extraction = graph.add(Stage("ExtractSGT", 100))
        seismograms += graph.add_many(Stage("SeismogramSynthesis", 50), count, [extraction])
    peaks = [graph.add(Stage("PeakValCalcOkaya", 1), [each]) for each in seismograms]
    graph.add(Stage("ZipSeis", 3), seismograms)
    graph.add(Stage("ZipPSA", 3), peaks)
    return graph


def inspiral(size: int, rng: np.random.Generator) -> Graph:
    """Gravitational waves: groups of heavy matched filters, twice, each round ending in a join."""
    graph = Graph()
    for share in split(size, between(1, size // 25, rng), 10, rng):
        filters, odd = divmod(max(4, share - 2), 2)
        banks = graph.add_many(Stage("TmpltBank", 20), filters - filters // 2)
        first = [graph.add(Stage("Inspiral", 300), [bank]) for bank in banks]
        join = graph.add(Stage("Thinca", 3), first)
        triggers = graph.add_many(Stage("TrigBank", 3), filters // 2, [join])
        second = [graph.add(Stage("Inspiral", 300), [bank]) for bank in triggers + triggers[:odd]]
        graph.add(Stage("Thinca", 3), second)
    return graph


def sipht(size: int, rng: np.random.Generator) -> Graph:
    """Small-RNA search: for each genome, a few long searches beside many short scans."""
    graph = Graph()
    fixed = len(_SIPHT_SEARCHES) + len(_SIPHT_COMPARISONS) + 5
    for share in split(size, between(1 + size // 60, size // 25, rng), fixed + 1, rng):
        scans = graph.add_many(Stage("Patser", 1), share - fixed)
        scanned = graph.add(Stage("Patser_concate", 0.1), scans)
        searches = [graph.add(stage) for stage in _SIPHT_SEARCHES]
        predicted = graph.add(Stage("SRNA", 100), searches)
        parsed = graph.add(Stage("FFN_parse", 1), [predicted])
        compared = [graph.add(stage, [predicted]) for stage in _SIPHT_COMPARISONS]
        compared.append(graph.add(Stage("Blast_synteny", 10), [predicted, parsed]))
        graph.add(Stage("SRNA_annotate", 1), [scanned, predicted, *compared])
    return graph


def epigenomics(size: int, rng: np.random.Generator) -> Graph:
    """DNA methylation: lanes split into pipelines that end in a heavy mapping, then merged."""
    graph = Graph()
    lanes = between(1, size // 30, rng)
    end = [Stage("maqIndex", 10), Stage("pileup", 30)]
    if lanes > 1:
        end.insert(0, Stage("mapMerge", 10))
    pipelines, odd = divmod(size - 2 * lanes - len(end), len(_EPIGENOMICS_CHAIN))
    merged = []
    for count in split(pipelines, lanes, 1, rng):
        lane = graph.add(Stage("fastqSplit", 30))
        mapped = [graph.add_chain(_EPIGENOMICS_CHAIN, [lane]) for _ in range(count)]
        if odd:  # a pipeline that skips its first conversions makes up the size
            mapped.append(graph.add_chain(_EPIGENOMICS_CHAIN[-odd:], [lane]))
            odd = 0
        merged.append(graph.add(Stage("mapMerge", 10), mapped))
    graph.add_chain(end, merged)
    return graph


def layered(size: int, rng: np.random.Generator) -> Graph:
    """Layers of uneven width, from a wide bag of tasks to nearly a chain. Edges may skip layers."""
    graph = Graph()
    depth = max(1, round(size ** rng.uniform(0.1, 0.8)))
    most_parents, skip_chance = between(1, 4, rng), rng.uniform(0, 0.3)
    above = range(0)
    for level, width in enumerate(split(size, depth, 1, rng), start=1):
        stage = Stage(f"layer{level}", 10 ** rng.uniform(0.3, 2.5))
        if not above or (width <= 2 and rng.random() < 0.5):
            graph.add_many(stage, width, above)
        else:
            picks = rng.integers(above.start, above.stop, (width, most_parents))
            skips = rng.random(picks.shape) < skip_chance
            skips[:, 0] = False
            picks[skips] = rng.integers(0, above.stop, int(skips.sum()))
            counts = rng.integers(1, most_parents + 1, width).tolist()
            for parents, count in zip(picks.tolist(), counts, strict=True):
                graph.add(stage, parents[:count])
        above = range(above.stop, above.stop + width)
    return graph


BUILDERS = {
    shape.__name__: shape for shape in (montage, cybershake, inspiral, sipht, epigenomics, layered)
}
