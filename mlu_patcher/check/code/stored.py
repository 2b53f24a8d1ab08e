"""Findings as the cache keeps them."""

from pathlib import Path
from typing import Any

from mlu_patcher.check.findings import Finding, Related
from mlu_patcher.manifest.problems import Location


def finding_as_data(finding: Finding) -> dict[str, Any]:
    assert finding.location is not None
    related = [[label, *_as_data(place)] for label, place in finding.related]
    return {**vars(finding), "location": _as_data(finding.location), "related": related}


def finding_from(data: dict[str, Any]) -> Finding:
    converted = {
        "location": _location(*data["location"]),
        "related": tuple(Related(label, _location(*place)) for label, *place in data["related"]),
        **{name: tuple(data[name]) for name in ("suggestions", "signatures", "within")},
    }
    return Finding(**{**data, **converted})


def _as_data(location: Location) -> list[object]:
    return [str(location.file), location.line, location.column]


def _location(file: str, line: int, column: int) -> Location:
    return Location(Path(file), line, column)
