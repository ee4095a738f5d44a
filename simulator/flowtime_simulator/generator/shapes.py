"""The graphs of five scientific applications, and random layered ones.

Each function sketches exactly `size` tasks, or the application's smallest whole graph where `size`
is below that. A stage's seconds say only whether it is light or heavy: they are not measurements.
"""

import math

import numpy as np

from flowtime_simulator.generator.sketch import Sketch, Stage, between, split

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


def montage(size: int, rng: np.random.Generator) -> Sketch:
    """Sky mosaics: project images, fit their overlaps, correct each one and add them up."""
    sketch = Sketch()
    wide = size - len(_MONTAGE_FIT) - len(_MONTAGE_END)
    images = max(1, int(wide / rng.uniform(3, 6)))
    projected = sketch.add_many(Stage("mProjectPP", 10), images)
    overlaps = []
    for overlap in range(max(1, wide - 2 * images)):
        lap, image = divmod(overlap, images)
        pair = (projected[image], projected[(image + lap + 1) % images])
        overlaps.append(sketch.add(Stage("mDiffFit", 5), pair))
    model = sketch.add_chain(_MONTAGE_FIT, overlaps)
    corrected = [sketch.add(Stage("mBackground", 5), (image, model)) for image in projected]
    sketch.add_chain(_MONTAGE_END, corrected)
    return sketch


def cybershake(size: int, rng: np.random.Generator) -> Sketch:
    """Seismic hazard: a few extractions, each feeding many seismograms and their peak values."""
    sketch = Sketch()
    extractions = between(1, round(math.sqrt(size) / 1.5), rng)
    extractions += (size - extractions) % 2
    pairs = (size - extractions - 2) // 2
    seismograms: list[int] = []
    for count in split(pairs, extractions, 1, rng):
        extraction = sketch.add(Stage("ExtractSGT", 100))
        seismograms += sketch.add_many(Stage("SeismogramSynthesis", 50), count, [extraction])
    peaks = [sketch.add(Stage("PeakValCalcOkaya", 1), [each]) for each in seismograms]
    sketch.add(Stage("ZipSeis", 3), seismograms)
    sketch.add(Stage("ZipPSA", 3), peaks)
    return sketch


def inspiral(size: int, rng: np.random.Generator) -> Sketch:
    """Gravitational waves: groups of heavy matched filters, twice, each round ending in a join."""
    sketch = Sketch()
    for share in split(size, between(1, size // 25, rng), 10, rng):
        filters, odd = divmod(max(4, share - 2), 2)
        banks = sketch.add_many(Stage("TmpltBank", 20), filters - filters // 2)
        first = [sketch.add(Stage("Inspiral", 300), [bank]) for bank in banks]
        join = sketch.add(Stage("Thinca", 3), first)
        triggers = sketch.add_many(Stage("TrigBank", 3), filters // 2, [join])
        second = [sketch.add(Stage("Inspiral", 300), [bank]) for bank in triggers + triggers[:odd]]
        sketch.add(Stage("Thinca", 3), second)
    return sketch


def sipht(size: int, rng: np.random.Generator) -> Sketch:
    """Small-RNA search: for each genome, a few long searches beside many short scans."""
    sketch = Sketch()
    fixed = len(_SIPHT_SEARCHES) + len(_SIPHT_COMPARISONS) + 5
    for share in split(size, between(1 + size // 60, size // 25, rng), fixed + 1, rng):
        scans = sketch.add_many(Stage("Patser", 1), share - fixed)
        scanned = sketch.add(Stage("Patser_concate", 0.1), scans)
        searches = [sketch.add(stage) for stage in _SIPHT_SEARCHES]
        predicted = sketch.add(Stage("SRNA", 100), searches)
        parsed = sketch.add(Stage("FFN_parse", 1), [predicted])
        compared = [sketch.add(stage, [predicted]) for stage in _SIPHT_COMPARISONS]
        compared.append(sketch.add(Stage("Blast_synteny", 10), [predicted, parsed]))
        sketch.add(Stage("SRNA_annotate", 1), [scanned, predicted, *compared])
    return sketch


def epigenomics(size: int, rng: np.random.Generator) -> Sketch:
    """DNA methylation: lanes split into pipelines that end in a heavy mapping, then merged."""
    sketch = Sketch()
    lanes = between(1, size // 30, rng)
    end = [Stage("maqIndex", 10), Stage("pileup", 30)]
    if lanes > 1:
        end.insert(0, Stage("mapMerge", 10))
    pipelines, odd = divmod(size - 2 * lanes - len(end), len(_EPIGENOMICS_CHAIN))
    merged = []
    for count in split(pipelines, lanes, 1, rng):
        lane = sketch.add(Stage("fastqSplit", 30))
        mapped = [sketch.add_chain(_EPIGENOMICS_CHAIN, [lane]) for _ in range(count)]
        if odd:  # a pipeline that skips its first conversions makes up the size
            mapped.append(sketch.add_chain(_EPIGENOMICS_CHAIN[-odd:], [lane]))
            odd = 0
        merged.append(sketch.add(Stage("mapMerge", 10), mapped))
    sketch.add_chain(end, merged)
    return sketch


def layered(size: int, rng: np.random.Generator) -> Sketch:
    """Layers of uneven width, from a wide bag of tasks to nearly a chain. Edges may skip layers."""
    sketch = Sketch()
    depth = max(1, round(size ** rng.uniform(0.1, 0.8)))
    most_parents, skip_chance = between(1, 4, rng), rng.uniform(0, 0.3)
    above = range(0)
    for level, width in enumerate(split(size, depth, 1, rng), start=1):
        stage = Stage(f"layer{level}", 10 ** rng.uniform(0.3, 2.5))
        if not above or (width <= 2 and rng.random() < 0.5):
            sketch.add_many(stage, width, above)
        else:
            picks = rng.integers(above.start, above.stop, (width, most_parents))
            skips = rng.random(picks.shape) < skip_chance
            skips[:, 0] = False
            picks[skips] = rng.integers(0, above.stop, int(skips.sum()))
            counts = rng.integers(1, most_parents + 1, width).tolist()
            for parents, count in zip(picks.tolist(), counts, strict=True):
                sketch.add(stage, parents[:count])
        above = range(above.stop, above.stop + width)
    return sketch
