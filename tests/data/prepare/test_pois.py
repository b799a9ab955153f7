import json
import struct

import polars as pl
import pytest

from tests.data.prepare.samples import checkins, walk
from unimove_dist import UserError
from unimove_dist.data.prepare.categories import CategoryMap
from unimove_dist.data.simulator import CATEGORIES


def totals(city):
    counts = city.locations.poi_counts.sum(axis=0)
    return {name: count for name, count in zip(city.manifest.categories, counts, strict=True) if count}


AT = {"lat": 40.7, "lon": -74.0}
POINT = struct.pack("<BIdd", 1, 1, -74.0, 40.7)
EXPORTS = {
    "OpenStreetMap": pl.DataFrame({**AT, "amenity": ["cafe", None], "shop": [None, "kites"], "building": "yes"}),
    "Overture": pl.DataFrame(
        {
            "geometry": [POINT] * 3,
            "taxonomy": [
                {"primary": "x", "hierarchy": [root, "x"]} for root in ("food_and_drink", "shopping", "lodging")
            ],
            "operating_status": ["open", None, "permanently_closed"],
        }
    ),
    "older Overture": pl.DataFrame(
        {"geometry": [POINT] * 2, "categories": [{"primary": "cafe"}, {"primary": "toy_store"}]}
    ),
    "Foursquare": pl.DataFrame(
        {
            **AT,
            "fsq_category_labels": [["Dining and Drinking > Creperie"], ["Retail > Kites", "Bar"], ["Retail"]],
            "date_closed": [None, None, "2020-01-01"],
        }
    ),
    "Foursquare as CSV": "lat,lon,fsq_category_labels\n40.7,-74,['Dining and Drinking > X']\n40.7,-74,[Retail > Y]\n",
    "counts": "lat;lon;Category;Count\n40,7;-74;RAMEN RESTAURANT;1\n40,7;-74;Hotel;0\n40,7;-74;Drug-free store;1,0\n",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_share_common_categories(build, name):
    assert totals(build(checkins(), pois=EXPORTS[name])) == {"food": 1, "shop": 1}


def test_counts_by_cell_land_in_their_cell(build):
    city = build(pois="x,y,category,POI_count\n3,4,Bar,7\n3,4,Pub,1\n1,1,Hotel,2\n", margin=0)
    assert city.locations.metres.tolist() == [[750, 750], [1750, 2250]]
    assert list(city.locations.poi_counts.sum(axis=1)) == [2, 8]
    with pytest.raises(UserError, match="thousands separator"):
        build(pois="x,y,category,POI_count\n3,4,Bar,1.000\n" + "3,4,Bar,1\n" * 99)


def test_pois_go_to_the_nearest_own_location(build):
    visits = walk(["2024-01-01 08:00", "2024-01-01 09:00"]).with_columns(location=pl.Series(["a", "b"]))
    pois = pl.DataFrame({"lat": [40.709, 40.711, 40.8], "lon": -74.0, "category": "Bar"})
    city = build(visits, pois=pois, own_locations=True, min_visits=2)
    assert list(city.locations.poi_counts.sum(axis=1)) == [0, 2]
    assert city.manifest.source["pois"]["near_no_location"] == 1


def test_a_venue_is_one_poi_however_often_it_is_visited(build):
    for visits in (checkins(), checkins().drop("venue_id")):
        assert sum(totals(build(visits)).values()) == 40
    assert build(checkins(), no_pois=True).manifest.categories == ()


def test_unmapped_pois_are_reported_and_can_be_mapped(build):
    pois = pl.DataFrame({**AT, "category": ["Yatai", "yatai", "Bar"]})
    city = build(pois=pois)
    assert totals(city) == {"nightlife": 1, "other": 2}
    assert city.manifest.source["pois"]["commonest_unmapped"] == {"yatai": 2}
    mapped = build(pois=pois, category_map="name,category\nYatai,stalls\nBar,Food\n")
    assert totals(mapped) == {"food": 1, "stalls": 2}
    assert json.loads(mapped.read_file("categories.json"))["yatai"] == "stalls"
    assert mapped.manifest.source["pois"]["mapping"] != city.manifest.source["pois"]["mapping"]


def test_simulated_cities_use_common_categories():
    assert set(CATEGORIES) <= set(CategoryMap().categories)
