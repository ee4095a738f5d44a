"""Offers of other sizes than the rule's, for an actor that chooses sizes.

They follow the ordinary offers in `s.offers`, and `s.bookings` says what each would book.

    requested   the request, if the rule's machine has room for it now
    tight       the size without its margins, on the machine that `slack` likes best for that
    squeezed    tight memory and the cores that are free, if a tight task would have to wait
"""

from math import inf, log

import numpy as np

from flowtime_planner.actor.features import scaled, units
from flowtime_planner.actor.layout import CandidateFeatures
from flowtime_planner.schedule import booking, cost, offers, rules, timelines
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import CPU, MEMORY, NONE, Offer, State, TaskRow

SAFE, REQUESTED, TIGHT, SQUEEZED = range(4)

# A task with tight cores cannot show that its type needs more, so one in this many gets its size's.
_MEASURED = 8


@compiled
def gather(s: State, task: TaskRow, may_wait: bool) -> None:
    """Fill `s.offers` at the task's size, and add the offers of other sizes."""
    call, profile, safe = s.call, s.profiles[task.profile], s.bookings[0]
    safe.cpu, safe.memory = booking.safe(s, profile)
    safe.slowdown, safe.level = 0.0, SAFE
    cpu, memory = booking.tight(s, profile)
    least, workflow = booking.least_cores(s, profile), s.workflows[task.workflow]
    if (workflow.number + task.position) % _MEASURED == 0:
        cpu = least = safe.cpu
    starts_now = False
    if cpu < safe.cpu or memory < safe.memory:
        starts_now = _offer_tight(s, task, cpu, memory, may_wait)
    if least < cpu and not starts_now:
        _offer_squeezed(s, task, least, cpu, memory)
    booking.book(s, task.profile, safe.cpu, safe.memory)
    offers.gather(s, task, may_wait)
    if call.offers:
        _offer_requested(s, task)
    elif call.sized_offers:
        _offer_to_pass(s, task)
    else:
        booking.book_least(s, task.profile)
    for at in range(call.sized_offers):
        s.offers[call.offers + at] = s.offers[s.pool.machines + 1 + at]


@compiled
def book_choice(s: State, task: TaskRow) -> float:
    """Make the profile's needs those of the chosen offer, and return its slowdown."""
    chosen = s.bookings[max(s.call.choice - s.call.offers + 1, 0)]
    booking.book(s, task.profile, chosen.cpu, chosen.memory)
    return chosen.slowdown


@compiled
def _offer_tight(s: State, task: TaskRow, cpu: int, memory: int, may_wait: bool) -> bool:
    """Return whether the offer starts now."""
    booking.book(s, task.profile, cpu, memory)
    offers.gather(s, task, may_wait)
    if not s.call.offers:
        return False
    rules.score_by_slack(s, task, False)
    best = s.offers[rules.best_offer(s)]
    _add(s, task, best, cpu, memory, TIGHT)
    return best.start == s.pool.now


@compiled
def _offer_squeezed(s: State, task: TaskRow, least: int, most: int, memory: int) -> None:
    pool, best, soonest, cores = s.pool, NONE, inf, 0
    booking.book(s, task.profile, least, memory)
    offers.gather(s, task, False)
    for at in range(s.call.offers):
        offer = s.offers[at]
        free = s.free[offer.machine * pool.resources + CPU]
        cpu = free - free % pool.cpu_unit
        seconds = offer.fetch + offer.run * _slowdown(s, task, cpu)
        if cpu < most and seconds < soonest:
            booking.book(s, task.profile, cpu, memory)
            if timelines.earliest(s, offer.machine, task.profile, seconds) == pool.now:
                best, soonest, cores = at, seconds, cpu
    if best != NONE:
        _add(s, task, s.offers[best], cores, memory, SQUEEZED)


@compiled
def _offer_requested(s: State, task: TaskRow) -> None:
    safe, count = s.bookings[0], s.pool.resources
    plain = s.profiles[task.profile].as_requested
    if cost.is_sized(s, task.profile, safe.cpu, safe.memory):
        rules.score_by_slack(s, task, False)
        best = s.offers[rules.best_offer(s)]
        if timelines.earliest(s, best.machine, plain, best.fetch + best.run) == s.pool.now:
            request = s.needs[plain * count :]
            _add(s, task, best, request[CPU], request[MEMORY], REQUESTED)


@compiled
def _offer_to_pass(s: State, task: TaskRow) -> None:
    """The rule would pass the task over. So that the actor can too, make up an offer for later."""
    call, offer, sized = s.call, s.offers[0], s.offers[s.pool.machines + 1]
    offer.machine, offer.fetch = sized.machine, sized.fetch
    offer.run = sized.run / max(s.bookings[1].slowdown, 1.0)
    start = timelines.earliest(s, offer.machine, task.profile, offer.fetch + offer.run)
    offer.start = max(start if start < inf else sized.finish, cost.just_after(s.pool.now))
    offer.finish = offer.start + (offer.fetch + offer.run)
    call.offers, call.best_finish, call.may_only_pass = 1, offer.finish, True
    earliest_end = offers.earliest_end(s, s.workflows[task.workflow])
    call.end = max(earliest_end, offer.finish + task.tail / s.pool.top_speed)


@compiled
def _add(s: State, task: TaskRow, like: Offer, cpu: int, memory: int, level: int) -> None:
    """Keep an offer at the end of the table, where gathering more of them cannot reach it."""
    call = s.call
    offer, booked = (
        s.offers[s.pool.machines + 1 + call.sized_offers],
        s.bookings[1 + call.sized_offers],
    )
    booked.cpu, booked.memory, booked.level = cpu, memory, level
    booked.slowdown = _slowdown(s, task, cpu) if cpu < s.bookings[0].cpu else 0.0
    offer.machine, offer.start, offer.fetch = like.machine, like.start, like.fetch
    offer.run = like.run * max(booked.slowdown, 1.0)
    offer.finish = offer.start + (offer.fetch + offer.run)
    call.sized_offers += 1


@compiled
def _slowdown(s: State, task: TaskRow, cpu: int) -> float:
    usual = booking.usual_cores(s.sizes[s.profiles[task.profile].sizing])
    return max(usual * s.pool.cpu_unit / cpu, 1.0)


@compiled
def describe(s: State, task: TaskRow, at: int, own: CandidateFeatures) -> None:
    """Set the features that compare a sized offer with the rule's choice."""
    call, offer, rules_offer = s.call, s.offers[at], s.offers[s.call.choice]
    booked, safe, unit = s.bookings[at - call.offers + 1], s.bookings[0], units(s)[0]
    known, now = s.sizes[s.profiles[task.profile].sizing], s.pool.now
    # A task that ends by this time does not delay its workflow.
    in_time = offers.earliest_end(s, s.workflows[task.workflow]) - task.tail / s.pool.top_speed
    delay = max(offer.finish, in_time) - max(rules_offer.finish, in_time)
    urgency = unit / (unit + max(in_time - offer.finish, 0.0))
    cut = -1.0 if booked.level == REQUESTED else 1.0
    own.is_requested = np.float32(booked.level == REQUESTED)
    own.is_tight = np.float32(booked.level >= TIGHT)
    own.is_squeezed = np.float32(booked.level == SQUEEZED)
    own.size_crowding = np.float32(cut * scaled(call.crowding))
    own.size_urgency = np.float32(cut * urgency)
    own.size_starts = np.float32(offer.start == now < rules_offer.start)
    own.size_finish = _signed(4 * (offer.finish - rules_offer.finish) / unit)
    own.size_delay = _signed(4 * delay / unit)
    own.size_slowdown = np.float32(2 * log(max(booked.slowdown, 1.0)))
    own.size_risk = np.float32(
        min(10 / known.peak_count, 1.0) if booked.memory < safe.memory else 0.0
    )
    own.cores_freed = _freed(s, CPU, safe.cpu * rules_offer.run - booked.cpu * offer.run)
    own.memory_freed = _freed(s, MEMORY, safe.memory * rules_offer.run - booked.memory * offer.run)


@compiled
def _freed(s: State, resource: int, area: float) -> np.float32:
    """The seconds that all live workflows gain by this room, if the resource is what they lack."""
    busy = s.call.busy_cores if resource == CPU else s.call.busy_memory
    seconds = area / s.totals[resource] if s.totals[resource] else 0.0
    return _signed(16 * s.pool.live * (busy * busy) * (busy * busy) * seconds / units(s)[0])


@compiled
def _signed(ratio: float) -> np.float32:
    return scaled(ratio) - scaled(-ratio)
