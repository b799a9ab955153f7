"""Every setting of `prepare`, checked before any file is read."""

import codecs
import difflib
import zoneinfo
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from unimove_dist.data.timelines import MINUTES_PER_SLOT
from unimove_dist.errors import UserError, describe_invalid

MAX_RADIUS_KM = 1000  # the projection stretches lengths by 1% there

Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]
Share = Annotated[float, Field(ge=0)]
Days = Annotated[int, Field(ge=1, le=3660)]
Columns = dict[str, str | int]  # a role's column, by name or by position from 1


class ReadOptions(BaseModel):
    """How a table is written. None of this is stored, so the same visits in another spelling give the same shards."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    columns: Columns = {}
    encoding: str = "utf-8"
    timezone: str | None = None
    clock: Literal["local", "utc"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None

    @classmethod
    def checked(cls, **settings: Any) -> Self:
        try:
            return cls(**settings)
        except ValidationError as error:
            raise UserError(f"Invalid option: {describe_invalid(error)}.") from None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding. Try utf-8, latin-1, cp1252 or utf-16") from None

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name is None:
            return None
        zones = {zone.lower(): zone for zone in zoneinfo.available_timezones() - {"localtime", "Factory"}}
        if name.lower() not in zones:
            close = [zone for key, zone in zones.items() if key.endswith(f"/{name.lower().replace(' ', '_')}")]
            close += [zones[key] for key in difflib.get_close_matches(name.lower(), zones)]
            raise ValueError(f"{name!r} is not a time zone. Use a name such as {(close or ['Asia/Tokyo'])[0]}")
        return zones[name.lower()]


class Options(ReadOptions):
    venue_columns: Columns = {}
    poi_columns: Columns = {}
    category_map: Path | None = None
    no_pois: bool = False

    bbox: tuple[Longitude, Latitude, Longitude, Latitude] | None = None  # west, south, east, north
    centre: tuple[Latitude, Longitude] | None = None
    radius_km: float | None = Field(None, gt=0, le=MAX_RADIUS_KM)

    own_locations: bool = False
    cell_size: float = Field(500.0, ge=1)
    margin: int = Field(1, ge=0, le=50)

    # trackintel's defaults.
    stays: bool = False
    stay_metres: float = Field(100.0, gt=0)
    stay_minutes: float = Field(5.0, ge=0)
    stay_gap_minutes: float = Field(15.0, gt=0)

    slot_minutes: int = Field(MINUTES_PER_SLOT, ge=1, le=1440)
    keep_repeats: bool = False
    window_days: Days = 3
    stride_days: Days | None = None
    min_visits: int = Field(5, ge=2)

    split_by: Literal["users", "time"] | None = None  # left out: the split column if there is one, else users
    split_shares: tuple[Share, Share, Share] = (6.0, 2.0, 2.0)
    seed: int = Field(0, ge=0, lt=2**63)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.bbox and (self.centre or self.radius_km):
            raise ValueError("give --bbox, or --centre and --radius-km, not both")
        if self.bbox and self.bbox[1] >= self.bbox[3]:
            raise ValueError("--bbox is WEST,SOUTH,EAST,NORTH, and south must be below north")
        if (self.stride_days or 0) > self.window_days:
            raise ValueError("--stride-days above --window-days would skip visits")
        if not sum(self.split_shares):
            raise ValueError("--split-shares must not all be 0")
        if self.stays and self.own_locations:
            raise ValueError("--stays finds places on the grid, so it cannot go with --own-locations")
        if not self.stays and self.model_fields_set & {"stay_metres", "stay_minutes", "stay_gap_minutes"}:
            raise ValueError("the --stay-... options need --stays")
        return self

    def to_store(self) -> dict[str, Any]:
        """The settings that shape the shards."""
        spelling = {*ReadOptions.model_fields, "venue_columns", "poi_columns", "category_map"} - {"timezone"}
        return self.model_dump(mode="json", exclude=spelling)
