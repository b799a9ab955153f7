"""Which column of a table plays which role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from unimove_dist.errors import UserError

Names = Mapping[str, str]  # each role's usual names, in `simplify`'s spelling

_PLACE: Names = {
    "lat": "lat latitude",
    "lon": "lon lng long longitude",
    "point": "geometry geom wkt coordinates",
    "x": "x",
    "y": "y",
    "location": "location locationid locid venue venueid poi poiid poiidx placeid",
    "category": "category cat categoryname venuecategory venuecategoryname poicategory",
}
VISIT_NAMES: Names = {
    "user": "user userid uid useridx entityid deviceid",
    "time": "time datetime timestamp trackedat startedat utctime utctimestamp localtime checkintime unixs unixtime",
    "date": "date",
    "offset": "timezoneoffset timezoneoffsetinminutes tzoffset utcoffset",
    "day": "d",
    "slot": "t",
    **_PLACE,
    "split": "split",
    "target": "istarget",
}
VENUE_NAMES: Names = {**_PLACE, "location": f"{_PLACE['location']} id geoid"}

OSM_KEYS = ("amenity", "shop", "leisure", "tourism", "office", "craft", "healthcare", "railway", "building")
# Roles that describe a POI, the most exact first.
POI_LABELS = ("category", "basic_category", "taxonomy", "categories", "labels", "root", *OSM_KEYS)
POI_NAMES: Names = {
    **_PLACE,
    "count": "count poicount",
    "basic_category": "basiccategory",
    "taxonomy": "taxonomy",
    "categories": "categories",
    "labels": "fsqcategorylabels",
    "root": "level1categoryname",
    "closed": "dateclosed",
    "status": "operatingstatus",
    **{key: key for key in OSM_KEYS},
}

# Ways to say the same thing. Naming a column of one way switches off the usual names of the others.
_ALTERNATIVES = (
    ({"lat", "lon"}, {"point"}, {"x", "y"}),
    ({"time"}, {"day", "slot"}),
    ({"category"}, set(POI_LABELS[1:])),
)


def simplify(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Roles:
    """The usual names of one kind of table, and the columns that the user named through `option`."""

    usual: Names
    option: str
    named: Mapping[str, str | int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for role in self.named:
            if role not in self.usual:
                raise UserError(f"{self.option} has no role {role!r}. The roles are: {', '.join(self.usual)}.")

    def known_names(self) -> set[str]:
        named = (simplify(str(column)) for column in self.named.values() if not str(column).isdecimal())
        return {*" ".join(self.usual.values()).split(), *named} - {""}

    def find(self, header: Sequence[str], source: str) -> dict[str, int]:
        """The index of each role's column. A table without a header has empty names."""
        found = {role: self._find_named(role, header, source) for role in self.named if self.named[role] != ""}
        if len(set(found.values())) < len(found):
            raise UserError(f"{self.option} gives one column of {source} two roles.")
        skipped = set(self.named)
        for ways in _ALTERNATIVES:
            if chosen := [way for way in ways if way & found.keys()]:
                skipped.update(*(way for way in ways if way not in chosen))
        for role, names in self.usual.items():
            matches = [
                i for i, name in enumerate(header) if simplify(name) in names.split() and i not in found.values()
            ]
            if role in skipped or not matches:
                continue
            if len(matches) > 1:
                raise UserError(
                    f"{source} has several columns that could be the {role}: "
                    f"{', '.join(repr(header[i]) for i in matches)}. Choose with {self.option} {role}=COLUMN."
                )
            found[role] = matches[0]
        return found

    def missing(self, what: str, example: str, header: Sequence[str], source: str) -> UserError:
        return UserError(
            f"Found no {what} in {source}. {_describe(header)} Say which it is, as in {self.option} {example}."
        )

    def _find_named(self, role: str, header: Sequence[str], source: str) -> int:
        column = str(self.named[role])
        for spell in (str.strip, simplify):
            matches = [index for index, name in enumerate(header) if spell(name) == spell(column) != ""]
            if len(matches) == 1 and not isinstance(self.named[role], int):
                return matches[0]
        if column.isdecimal() and 1 <= int(column) <= len(header):
            return int(column) - 1
        raise UserError(f"{self.option} {role}={column} matches no single column of {source}. {_describe(header)}")


def _describe(header: Sequence[str]) -> str:
    if not any(header):
        return f"It has no header, so give positions, from 1 to {len(header)}."
    return f"Its columns are: {', '.join(repr(name[:40]) for name in header[:40])} (or positions, from 1)."
