"""Resolution of the decay reference time from possibly conflicting evidence."""

from collections.abc import Sequence
from math import inf, isfinite

from petlift.core.acquisition import HOUR_S, Acquisition
from petlift.core.decay import CLOCK_ROUNDING_S, compute_time_tolerance_s
from petlift.core.decay_reference import INJECTION_CLOCK, DecayEvidence

UNCHECKED_DECAY_FACTOR_REASON = "the decay factor cannot be checked without the half-life"


def resolve_decay_reference(
    acquisition: Acquisition, evidence: Sequence[DecayEvidence], *, is_confirmed: bool
) -> Acquisition:
    """Set `decay_reference_s` from the evidence, or mark it unresolved.

    A conflict is resolved only by a factor that was applied to the pixels, and only if an independent clock
    confirms that factor. A single wrong field then cannot change the result.
    """
    evidence = [item for item in evidence if not item.is_indirect or _is_plausible(acquisition, item.time_s)]
    if not evidence:
        return acquisition
    tolerance_s = compute_time_tolerance_s(acquisition.half_life_s)
    candidates_s = _find_common_times_s(evidence, tolerance_s) or _find_confirmed_times_s(
        acquisition, evidence, tolerance_s
    )
    if not candidates_s or max(candidates_s) - min(candidates_s) > 2 * tolerance_s + max(
        item.uncertainty_s for item in evidence
    ):
        conflict = (
            f"the evidence for the time of the decay correction disagrees ({_describe_evidence(acquisition, evidence)})"
        )
        return acquisition.mark_unresolved("decay_reference_s", conflict)
    time_s = max(
        candidates_s,
        key=lambda candidate_s: sum(item.supports_time(candidate_s, CLOCK_ROUNDING_S) for item in evidence),
    )
    if not is_confirmed and not _is_plausible(acquisition, time_s):
        reason = (
            f"the time of the decay correction, {time_s:g} s from time zero, is far from the injection and the scan"
        )
        return acquisition.mark_unresolved("decay_reference_s", reason)
    sources = [item.source for item in evidence if item.supports_time(time_s, tolerance_s)]
    rejected_sources = [item.source for item in evidence if item.source not in sources]
    rule = f"the image is corrected to {acquisition.format_time(time_s)}, by {', '.join(sources)}"
    return acquisition.with_derived_value(
        "decay_reference_s", time_s, rule + f", but not {' or '.join(rejected_sources)}" * bool(rejected_sources)
    )


def _find_common_times_s(evidence: Sequence[DecayEvidence], tolerance_s: float) -> list[float]:
    return [
        candidate.time_s
        for candidate in evidence
        if all(item.supports_time(candidate.time_s, tolerance_s) for item in evidence)
    ]


def _find_confirmed_times_s(
    acquisition: Acquisition, evidence: Sequence[DecayEvidence], tolerance_s: float
) -> list[float]:
    """Return the times that agree with all applied factors and come from a clock independent of at least one."""
    applied_evidence = [item for item in evidence if item.is_applied]
    times_s = [
        candidate.time_s
        for candidate in evidence
        if all(item.supports_time(candidate.time_s, tolerance_s) for item in applied_evidence)
        and any(item.clock != candidate.clock for item in applied_evidence)
    ]
    # Some scanners correct to the injection and still write START. Only an exact match rules out a coincidence.
    injection_s = acquisition.injection_s
    if applied_evidence and injection_s is not None and not times_s:
        matches = (
            item.clock != INJECTION_CLOCK and abs(item.time_s - injection_s) <= CLOCK_ROUNDING_S
            for item in applied_evidence
        )
        return [injection_s] if all(matches) else []
    return times_s


def check_uncorrected_frame_start(acquisition: Acquisition, evidence: Sequence[DecayEvidence]) -> Acquisition:
    """Check the frame times of an uncorrected image, on which its SUV depends, against `evidence`."""
    if not evidence or _find_common_times_s(evidence, compute_time_tolerance_s(acquisition.half_life_s)):
        return acquisition
    reason = "AcquisitionTime and ActualFrameDuration disagree with SeriesTime and FrameReferenceTime"
    return acquisition.mark_unresolved("injection_s", reason).mark_unresolved("time_zero", reason)


def check_corrected_to_injection(acquisition: Acquisition, evidence: Sequence[DecayEvidence]) -> Acquisition:
    """Mark an ADMIN `decay_correction` unresolved if `evidence` contradicts it."""
    injection_s, tolerance_s = acquisition.injection_s, compute_time_tolerance_s(acquisition.half_life_s)
    if injection_s is None or all(item.supports_time(injection_s, tolerance_s) for item in evidence):
        return acquisition
    description = f"DecayCorrection is ADMIN, with the injection at {acquisition.format_time(injection_s)}"
    return acquisition.mark_unresolved(
        "decay_correction", f"{description}, but {_describe_evidence(acquisition, evidence)}"
    )


def _is_plausible(acquisition: Acquisition, time_s: float) -> bool:
    margin_s = min(HOUR_S, 2 * (acquisition.half_life_s or inf))
    earliest_s = -inf if acquisition.injection_s is None else min(acquisition.injection_s, acquisition.scan_start_s, 0)
    return earliest_s - margin_s <= time_s <= (acquisition.scan_end_s or acquisition.scan_start_s + HOUR_S) + margin_s


def _describe_evidence(acquisition: Acquisition, evidence: Sequence[DecayEvidence]) -> str:
    return ", ".join(
        f"{item.source} gives {acquisition.format_time(item.time_s) if isfinite(item.time_s) else 'no single time'}"
        for item in evidence
    )
