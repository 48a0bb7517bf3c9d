"""What a C3D file's point labels mean: whose marker each is, and which are no markers at all."""

import re

import numpy as np

from pgm_motion.data.formats.c3d.parameter_section import Parameters
from pgm_motion.data.markers import Name, name_of, split_name

# The lists of points that are not markers, and the names that Plug-in Gait gives its own.
COMPUTED_LISTS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS", "MODELED_MARKERS")
_GAIT_OUTPUT = re.compile(
    r"CentreOfMass(Floor)?|[LR](Hip|Knee|Ankle|Shoulder|Elbow|Wrist|Neck|Waist|Spine|Head|Thorax|Pelvis|GroundReaction)"
    r"(Angles|Force|Moment|Power)"
)
_JOINT_CENTRE = re.compile(r"[LR][HKASEW]JC")  # a lab may put a real marker there, unless the file has been modelled
_BONE_AXIS = re.compile(r"(PEL|HED|TRX|[LR](FE|TI|FO|TO|CL|HU|RA|HN))[OALP]")


def declared_prefixes(parameters: Parameters) -> dict[str, str]:
    """Each subject's prefix, by the subject's name."""
    subjects = parameters.strings("SUBJECTS:NAMES")
    prefixes = parameters.strings("SUBJECTS:LABEL_PREFIXES")
    if parameters.number("SUBJECTS:USES_PREFIXES") == 0:
        prefixes = []
    subjects += [prefix.rstrip(":_") for prefix in prefixes[len(subjects) :]]
    usual = {subject: f"{subject}:" for subject in subjects if subject}
    return usual | {subject: prefix for subject, prefix in zip(subjects, prefixes, strict=False) if subject and prefix}


def names_of(parameters: Parameters, labels: list[str]) -> list[Name]:
    """By the longest declared prefix, or else at a colon, unless the file says that it uses no prefixes."""
    prefixes = sorted(declared_prefixes(parameters).items(), key=lambda pair: -len(pair[1]))
    has_none = parameters.number("SUBJECTS:USES_PREFIXES") == 0

    def name(label: str) -> Name:
        for subject, prefix in prefixes:
            if label.startswith(prefix):
                return name_of(subject, label.removeprefix(prefix))
        return name_of("", label) if has_none else split_name(label)

    return [name(label) for label in labels]


def computed_points(parameters: Parameters, labels: list[str], names: list[Name]) -> np.ndarray:
    """Which points were worked out by a model, and not measured."""
    lists = {*COMPUTED_LISTS, *parameters.strings("POINT:TYPE_GROUPS")[::2]}
    listed = {label for key in lists for label in parameters.strings(f"POINT:{key}")} - {""}
    present = set(names)

    def is_computed(label: str, name: Name) -> bool:
        axes = {Name(name.subject, name.label[:3] + axis) for axis in "OALP"}
        is_bone_axis = bool(_BONE_AXIS.fullmatch(name.label)) and axes <= present
        return label in listed or is_bone_axis or bool(_GAIT_OUTPUT.fullmatch(name.label))

    computed = np.array([is_computed(label, name) for label, name in zip(labels, names, strict=True)], bool)
    joint_centres = np.array([bool(_JOINT_CENTRE.fullmatch(name.label)) for name in names], bool)
    return computed | (joint_centres & computed.any())
