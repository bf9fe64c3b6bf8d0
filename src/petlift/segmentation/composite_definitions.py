"""The built-in composite regions, for the names of FreeSurfer and for those of the simulator.

A definition lists its parts. A part is another definition, or a structure as `parse_label_name` returns it, of which
both sides are required. `part?` is included only if the label image has it, and `word*` is every label whose name
starts with that word. `|` separates alternatives, of which the first complete one applies.
"""

from collections.abc import Mapping
from typing import NamedTuple

from petlift.segmentation.label_catalog import LabelCatalog


class NamingScheme(NamedTuple):
    definitions: Mapping[str, str]
    dementia_regions: tuple[str, ...]
    """The composites that `dementia` selects."""


# The DKT variant of the Desikan-Killiany atlas divides the optional parcels among their neighbours.
_DESIKAN_PARCELS = (
    "frontal cingulate lateral_parietal lateral_temporal occipital sensorimotor entorhinal fusiform parahippocampal "
    "transversetemporal insula temporalpole? bankssts?"
)
_FREESURFER_DEMENTIA_DEFINITIONS = {
    "frontal": "caudalmiddlefrontal rostralmiddlefrontal superiorfrontal lateralorbitofrontal medialorbitofrontal "
    "parsopercularis parsorbitalis parstriangularis frontalpole?",
    "cingulate": "rostralanteriorcingulate caudalanteriorcingulate posteriorcingulate isthmuscingulate",
    "lateral_parietal": "inferiorparietal superiorparietal supramarginal precuneus",
    "lateral_temporal": "inferiortemporal middletemporal superiortemporal",
    "cortical_summary": "frontal cingulate lateral_parietal lateral_temporal",
    "temporal_meta": "entorhinal amygdala parahippocampal fusiform inferiortemporal middletemporal",
    "medial_temporal": "hippocampus amygdala entorhinal parahippocampal",
    "posterior_cingulate_precuneus": "posteriorcingulate isthmuscingulate precuneus",
    "occipital": "cuneus lateraloccipital lingual pericalcarine",
    "sensorimotor": "precentral postcentral paracentral",
    "striatum": "caudate putamen",
}
FREESURFER_SCHEME = NamingScheme(
    _FREESURFER_DEMENTIA_DEFINITIONS
    | {
        "whole_cerebellum": "cerebellar_cortex cerebellumwhitematter",
        "cerebellar_cortex": "cerebellumcortex vermis?",
        "brain_stem": "brainstem midbrain? pons? medulla? | midbrain pons medulla",
        "cerebral_white_matter": "cerebralwhitematter",
        "cerebral_cortex": f"cerebralcortex ctx* | {_DESIKAN_PARCELS}",
        "whole_brain": "cerebral_cortex cerebral_white_matter whole_cerebellum brain_stem striatum thalamus pallidum "
        "hippocampus amygdala accumbensarea? ventraldc? cc* wm*",
    },
    tuple(_FREESURFER_DEMENTIA_DEFINITIONS),
)

# The cerebellum of a basic simulated head is grey matter, and its `white` includes the brain stem.
_SIMULATOR_SCHEME = NamingScheme(
    {
        "cortical_summary": "frontal temporoparietal precuneus",
        "cerebellar_cortex": "cerebellum",
        "whole_cerebellum": "cerebellum cerebellarwhitematter",
        "whole_brain": "grey white cortical_summary occipital hippocampus striatum thalamus cerebellum",
    },
    ("frontal", "temporoparietal", "precuneus", "cortical_summary", "hippocampus", "occipital", "striatum"),
)

# A head that is simulated from a FreeSurfer label map has more structures, some of which start with a region's name.
_SEGMENTED_HEAD_DEFINITIONS = {
    "caudate": "striatumcaudate",
    "putamen": "striatumputamen",
    "striatum": "caudate putamen",
    "whole_brain": "cerebral_cortex cerebralwhitematter white? whole_cerebellum brainstem striatum thalamus pallidum "
    "hippocampus amygdala striatumaccumbens? ventraldiencephalon?",
}
_PARCELS_BY_PREFIX = {
    "frontal": _FREESURFER_DEMENTIA_DEFINITIONS["frontal"].replace("?", ""),
    "occipital": _FREESURFER_DEMENTIA_DEFINITIONS["occipital"],
    "temporoparietal": "bankssts inferiorparietal supramarginal",
}
_SEGMENTED_HEAD_SCHEME = NamingScheme(
    {
        **_SIMULATOR_SCHEME.definitions,
        **_SEGMENTED_HEAD_DEFINITIONS,
        "cerebral_cortex": "grey cortical_summary occipital",
    },
    _SIMULATOR_SCHEME.dementia_regions,
)
_PARCELLATED_HEAD_SCHEME = NamingScheme(
    {
        **_SIMULATOR_SCHEME.definitions,
        **_FREESURFER_DEMENTIA_DEFINITIONS,
        **_SEGMENTED_HEAD_DEFINITIONS,
        **{parcel: prefix + parcel for prefix, parcels in _PARCELS_BY_PREFIX.items() for parcel in parcels.split()},
        "cerebral_cortex": f"{_DESIKAN_PARCELS} grey?",
    },
    FREESURFER_SCHEME.dementia_regions,
)


def select_naming_scheme(catalog: LabelCatalog) -> NamingScheme:
    """Return one of the simulator's schemes if the label table has names that only it uses, and else FreeSurfer's."""
    if not (catalog.is_structure_named("temporoparietal") and catalog.is_structure_named("aroundfat")):
        return FREESURFER_SCHEME
    if not catalog.is_structure_named("striatumputamen"):
        return _SIMULATOR_SCHEME
    return _PARCELLATED_HEAD_SCHEME if catalog.match_structure("insula").label_values else _SEGMENTED_HEAD_SCHEME
