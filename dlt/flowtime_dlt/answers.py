"""Puts the exact answer and the network's estimate side by side."""

from collections.abc import Sequence
from typing import Any

from flowtime_dlt.predictor import Predictor, load_predictor
from flowtime_dlt.schema import Answer, Batch, BatchAnswer, Configuration, Share, Summary, parse
from flowtime_dlt.solver import solve
from flowtime_dlt.trees import Trees


def answer(configuration: Configuration, predictor: Predictor | None = None) -> Answer:
    """The exact schedule, with the estimate of `predictor` or of the shipped network."""
    (summary,) = _summaries([configuration], predictor or load_predictor())
    return _with_schedule(configuration, summary)


def answer_batch(batch: Batch) -> BatchAnswer:
    """One result for each configuration. Those of one size are worked out together."""
    results: dict[int, Summary] = {}
    rows_by_size: dict[int, list[int]] = {}
    for row, configuration in enumerate(batch.configurations):
        rows_by_size.setdefault(len(configuration.children), []).append(row)
    for rows in rows_by_size.values():
        group = [batch.configurations[row] for row in rows]
        results.update(zip(rows, _summaries(group, load_predictor()), strict=True))
    summaries = [results[row] for row in range(len(results))]
    if batch.schedules:
        summaries = list(map(_with_schedule, batch.configurations, summaries))
    return BatchAnswer(results=summaries)


def answer_json(document: bytes) -> bytes:
    """`answer`, from JSON to JSON: bytes are cheap to pass to another process."""
    return answer(parse(Configuration, document)).model_dump_json().encode()


def answer_batch_json(document: bytes) -> bytes:
    """`answer_batch`, from JSON to JSON."""
    return answer_batch(parse(Batch, document)).model_dump_json().encode()


def _summaries(group: Sequence[Configuration], predictor: Predictor) -> list[Summary]:
    trees = Trees.of(group)
    in_given_order = [row for row, each in enumerate(group) if each.order == "given"]
    optimal, predicted = trees.t_star(), predictor.predict(trees)
    t_star = trees.t_star(in_given_order) if in_given_order else optimal
    columns = zip(
        t_star.tolist(),
        (t_star / trees.root_alone()).clip(max=1.0).tolist(),
        predicted.tolist(),
        (predicted / optimal - 1).tolist(),
        trees.in_range().tolist(),
        strict=True,
    )
    return [
        Summary(
            t_star=exact,
            root_fraction=kept,
            predicted_t_star=estimate,
            prediction_error=error,
            prediction_in_range=inside,
        )
        for exact, kept, estimate, error, inside in columns
    ]


def _with_schedule(configuration: Configuration, summary: Summary) -> Answer:
    schedule = solve(configuration)
    ids = configuration.child_ids()
    exact: dict[str, Any] = {"t_star": schedule.t_star, "root_fraction": schedule.root_fraction}
    return Answer(
        **dict(summary) | exact,
        children=[
            Share(id=name, fraction=fraction, send_start=start, send_end=end, finish=finish)
            for name, (fraction, start, end, finish) in zip(ids, schedule.parts, strict=True)
        ],
        send_order=[ids[child] for child in schedule.send_order],
    )
