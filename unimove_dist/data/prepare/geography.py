"""A city's extent on the globe, and its flat map."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from importlib import resources

import numpy as np
import polars as pl
import pyproj

from unimove_dist.data.prepare.options import MAX_RADIUS_KM, Options
from unimove_dist.errors import UserError

EARTH_METRES = 6_371_000
DEFAULT_RADIUS_KM = 100
_FARTHEST = 4 * EARTH_METRES
_INHABITED_LATITUDES = (-60, 79)

Point = tuple[float, float]  # latitude, longitude


@dataclass(frozen=True)
class Area:
    centre: Point
    radius_km: float = DEFAULT_RADIUS_KM
    bbox: tuple[float, float, float, float] | None = None  # replaces the circle

    @classmethod
    def chosen(cls, options: Options) -> Area | None:
        """The area that the options fix, if they do."""
        if options.bbox is None:
            return options.centre and cls(options.centre, options.radius_km or DEFAULT_RADIUS_KM)
        west, south, east, north = options.bbox
        width = east - west + 360 * (east < west)
        centre = (south + north) / 2, (west + width / 2 + 180) % 360 - 180
        radius = max(_kilometres(centre, (lat, west)) for lat in (south, north))
        if radius > MAX_RADIUS_KM:
            raise UserError(
                f"--bbox reaches {radius:,.0f} km from its centre and the limit is {MAX_RADIUS_KM:,}. "
                "It is WEST,SOUTH,EAST,NORTH, around one city."
            )
        return cls(centre, radius, options.bbox)

    def contains(self) -> pl.Expr:
        """Null for a row without a position."""
        lat, lon = pl.col("lat"), pl.col("lon")
        if self.bbox is None:
            return _cosine_from(self.centre, lat, lon) >= math.cos(self.radius_km * 1000 / EARTH_METRES)
        west, south, east, north = self.bbox
        return lat.is_between(south, north) & (
            lon.is_between(west, east) if west <= east else (lon >= west) | (lon <= east)
        )


@dataclass(frozen=True)
class Projection:
    """Transverse Mercator about the centre: true to 0.02% within 100 km."""

    centre: Point

    @property
    def definition(self) -> str:
        return f"+proj=tmerc +algo=auto +lat_0={self.centre[0]} +lon_0={self.centre[1]} +ellps=WGS84 +units=m"

    @cached_property
    def _transformer(self) -> pyproj.Transformer:
        return pyproj.Transformer.from_pipeline(self.definition)

    def to_metres(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """East and north. A quarter of the way round the globe they would be infinite, so they are capped."""
        east, north = (np.clip(axis, -_FARTHEST, _FARTHEST) for axis in self._transformer.transform(lon, lat))
        return east, north

    def to_degrees(self, east: np.ndarray, north: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Latitude and longitude."""
        lon, lat = self._transformer.transform(east, north, direction="INVERSE")
        return lat, lon


def middle(points: pl.DataFrame) -> Point:
    """The median position, to about a kilometre."""
    lat, lon = points.select(pl.col("lat", "lon").quantile(0.5, "lower")).row(0)
    return round(lat, 2) + 0.0, round(lon, 2) + 0.0


def refuse_swapped_axes(centre: Point, zone: str | None) -> None:
    lat, lon = centre
    evidence = ""
    if not _INHABITED_LATITUDES[0] < lat < _INHABITED_LATITUDES[1]:
        evidence = "near a pole"
    elif (city := _zone_city(zone)) and abs(lon) <= 90:
        distance = _kilometres(centre, city)
        if distance > max(500, 3 * _kilometres((lon, lat), city)):
            evidence = f"{distance:,.0f} km from {zone}"
    if evidence:
        raise UserError(
            f"The positions lie around latitude {lat}, longitude {lon}, {evidence}, so the axes look swapped. Name "
            f"them with --columns lat=COLUMN,lon=COLUMN. If they are right, confirm with --centre={lat},{lon}."
        )


def _zone_city(zone: str | None) -> Point | None:
    """Where the city that names a zone is. The table writes degrees and minutes as +DDMM-DDDMM."""
    table = (resources.files("tzdata") / "zoneinfo" / "zone.tab").read_text(encoding="utf-8")
    row = re.search(rf"\t([-+]\d\d)(\d\d)\d*([-+]\d{{3}})(\d\d)\d*\t{re.escape(zone or '?')}\s", table)
    if row is None:
        return None
    lat, lon = (float(row[i]) + math.copysign(int(row[i + 1]) / 60, float(row[i])) for i in (1, 3))
    return lat, lon


def _cosine_from(origin: Point, lat: pl.Expr, lon: pl.Expr) -> pl.Expr:
    """The cosine of the great-circle angle."""
    origin_lat = math.radians(origin[0])
    across = math.cos(origin_lat) * lat.radians().cos() * (lon - origin[1]).radians().cos()
    return math.sin(origin_lat) * lat.radians().sin() + across


def _kilometres(one: Point, other: Point) -> float:
    cosine = pl.select(_cosine_from(one, pl.lit(float(other[0])), pl.lit(float(other[1]))).clip(-1, 1)).item()
    return math.acos(cosine) * EARTH_METRES / 1000
