"""Column headings and number formats of metrics."""

from typing import NamedTuple

from petlift.evaluation.summary import SummaryStatistics

_NO_BREAK_SPACE = "\xa0"


class MetricFormat(NamedTuple):
    heading: str
    format_spec: str


METRIC_FORMATS = {
    "nmse": MetricFormat("NMSE", ".4f"),
    "psnr_db": MetricFormat("PSNR, dB", ".1f"),
    "ssim": MetricFormat("SSIM", ".3f"),
    "false_lesions": MetricFormat("False lesions", ".1f"),
    "pet_error_percent": MetricFormat("PET error, %", ".2f"),
    "within_5_percent": MetricFormat("Voxels within 5%", ".1%"),
    "pet_mae": MetricFormat("PET MAE", ".3g"),
    "mae_hu": MetricFormat("CT MAE, HU", ".0f"),
    "bone_dice": MetricFormat("Bone Dice", ".2f"),
    "median_z": MetricFormat("Median absolute Z", ".1f"),
}


def format_mean_sd(statistics: SummaryStatistics | None, format_spec: str) -> str:
    """Return "mean ± SD", the mean alone for a single case, or an empty string for None."""
    if statistics is None:
        return ""
    if statistics.sd is None:
        return format(statistics.mean, format_spec)
    return f"{statistics.mean:{format_spec}} ± {statistics.sd:{format_spec}}".replace(" ", _NO_BREAK_SPACE)


def format_limits_of_agreement(statistics: SummaryStatistics | None) -> str:
    """Return "bias (lower to upper)", the bias alone for a single case, or an empty string for None."""
    if statistics is None:
        return ""
    if statistics.limits_of_agreement is None:
        return f"{statistics.mean:+z.1f}"
    lower_limit, upper_limit = statistics.limits_of_agreement
    return f"{statistics.mean:+z.1f} ({lower_limit:+z.1f} to {upper_limit:+z.1f})".replace(" ", _NO_BREAK_SPACE)


def format_p_value(p_value: float | None) -> str:
    return "" if p_value is None else f"{p_value:.2g}"
