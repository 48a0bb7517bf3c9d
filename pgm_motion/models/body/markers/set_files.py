"""Reading a marker set: one that we ship, our TOML, Vicon's VSK or VST, or OpenSim's marker set or model."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from pgm_motion.errors import InputError, suggest
from pgm_motion.models.body.markers.sets import MarkerSet, conventions, read_toml_set


class _Marker(NamedTuple):
    name: str
    segment: str
    place: list[float]
    is_optional: bool = False


def read_marker_set(source: str) -> MarkerSet:
    path = Path(source)
    if source.lower() in conventions():
        return conventions()[source.lower()]
    if not path.is_file():
        raise InputError(f"{source} is neither a file nor a marker set that we ship; {suggest(source, conventions())}")
    if path.suffix.lower() == ".toml":
        return read_toml_set(path)
    try:
        root = ElementTree.parse(path).getroot()
        markers = _of_vicon(root) if root.tag == "KinematicModel" else _of_opensim(root)
        if not markers:
            raise ValueError("it lists no markers")
        return _gathered(markers)
    except (ElementTree.ParseError, ValueError, LookupError, InputError) as error:
        raise InputError(f"{source} is not a marker set in VSK, VST, OpenSim's XML or TOML: {error}") from None


def _gathered(markers: list[_Marker]) -> MarkerSet:
    segments = defaultdict(list)
    for marker in markers:
        segments[marker.segment].append(marker.name)
    return MarkerSet().but(
        markers=segments.pop("", []),
        segments=segments,
        optional=[marker.name for marker in markers if marker.is_optional],
        places={marker.name: marker.place for marker in markers if marker.segment and len(marker.place) == 3},
    )


def _of_vicon(root: Any) -> list[_Marker]:
    """Older files put a marker's segment and place on the marker itself, and newer ones on its target.

    A coordinate may be a parameter's name. Any status but "required" lets the marker be absent from a trial.
    """
    values = {
        parameter.get("NAME"): parameter.get("VALUE") or parameter.get("PRIOR", "0")
        for parameter in root.iterfind("Parameters/*")
    }
    targets = {target.get("MARKER"): target for target in root.iter("TargetLocalPointToWorldPoint")}

    def coordinate(word: str) -> float:
        size = word.strip("-'")
        return float(values.get(size, size)) * (-1 if word.startswith("-") else 1)

    markers = []
    for marker in root.iterfind(".//Markers/Marker"):
        name = marker.attrib["NAME"]
        target = targets.get(name, marker)
        place = [coordinate(word) for word in target.get("POSITION", "").split()]
        is_optional = marker.get("STATUS", "required").lower() != "required"
        markers.append(_Marker(name, target.get("SEGMENT", ""), place, is_optional))
    return markers


def _of_opensim(root: Any) -> list[_Marker]:
    """Version 3 names a marker's body, and version 4 gives a path to it."""
    markers = []
    for marker in root.iter("Marker"):
        body = marker.findtext("socket_parent_frame") or marker.findtext("body", "")
        place = [float(word) for word in marker.findtext("location", "").split()]
        markers.append(_Marker(marker.attrib["name"].strip(), body.strip().rpartition("/")[2], place))
    return markers
