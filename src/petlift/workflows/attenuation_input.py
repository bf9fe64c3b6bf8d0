"""The `mu_map`, `register` and `force` arguments of `project` and `reconstruct`."""

from dataclasses import replace

from petlift.core.hu_conversion import mu_map
from petlift.core.paths import StrPath
from petlift.core.units import Modality, Unit
from petlift.core.volume import Volume
from petlift.corrections.attenuation import check_mu_map_values
from petlift.io.images import load_volume
from petlift.runtime.errors import ArgumentError, DataError, MetadataError


def load_attenuation_map(source: Volume | StrPath) -> Volume:
    """Return the map in 1/cm. A CT is converted. A map with no unit is accepted if its values are plausible in 1/cm."""
    volume = load_volume(source, Modality.CT)
    if volume.is_dynamic:
        raise DataError(f"`mu_map` must be one 3D image, got {volume.frame_count} frames.")
    volume = mu_map(volume) if volume.unit == Unit.HU else volume
    if volume.unit not in (Unit.PER_CM, Unit.UNKNOWN):
        raise MetadataError(f"The attenuation map's unit is {volume.unit}, not 1/cm or HU.")
    if (min_value := volume.array.min()) < -100:
        raise MetadataError(
            f"The attenuation map has values down to {min_value:g}, so it looks like a CT, but its unit is not HU. "
            "Convert it with: petlift convert --input-units hu --units mu"
        )
    check_mu_map_values(volume.array)
    return replace(volume, unit=Unit.PER_CM)


def check_alignment_options(mu_map: Volume | StrPath | None, *, register: bool, force: bool) -> None:
    if mu_map is None and (register or force):
        raise ArgumentError("`register=True` and `force=True` apply to an attenuation map. Pass `mu_map`.")
    if register and force:
        raise ArgumentError("`register=True` moves the map, and `force=True` uses it unchanged. Pass only one.")
