"""Where every input row went."""

from collections import Counter

from unimove_dist.errors import UserError

NO_USER = "no user"
UNREADABLE_TIME = "unreadable time"
UNREADABLE_POSITION = "unreadable position"
UNREADABLE_SPLIT = "unreadable split or target"
UNREADABLE_COUNT = "unreadable count"
TOO_MANY_FIELDS = "too many fields"
NO_POSITION = "no position"
NO_LOCATION = "no location id"
OUTSIDE_AREA = "outside the chosen area"
FAR_OUTSIDE = "far outside the city"
DUPLICATE = "duplicate"
NOT_IN_A_STAY = "not in a stay"
MERGED = "merged"
WINDOW_TOO_SHORT = "window too short"
NO_TARGET = "window without a target"

_FIXES = {
    NO_USER: "Check the user's column with --columns user=COLUMN.",
    UNREADABLE_TIME: "Check the column with --columns time=COLUMN, and any --date-order; docs/data.md lists the "
    "spellings. Slots run from 0 to 47, and offsets are minutes.",
    UNREADABLE_POSITION: "Expected latitude from -90 to 90 and longitude from -180 to 180, a point geometry, or whole "
    "cell numbers. If the axes are swapped, or x and y are degrees, pass --columns lat=COLUMN,lon=COLUMN.",
    UNREADABLE_SPLIT: "A split is train, val or test, and a target is true or false. To ignore the column, pass "
    "--columns split= or target=.",
    UNREADABLE_COUNT: "Counts are whole numbers, without a thousands separator.",
    TOO_MANY_FIELDS: "Quote the values that hold the separator, such as numbers with a decimal comma.",
    NO_POSITION: "Check the position's columns, or that the venue table has the visits' ids.",
    NO_LOCATION: "Check the column with --columns location=COLUMN.",
    FAR_OUTSIDE: "The input covers more than one city. Choose one with --bbox, or --centre and --radius-km.",
}
_UNREADABLE = (NO_USER, UNREADABLE_TIME, UNREADABLE_POSITION, UNREADABLE_SPLIT, TOO_MANY_FIELDS)
# The largest share of the rows that may be lost to each group of reasons. Unreadable counts would be the largest.
_LIMITS = {_UNREADABLE: 0.1, (UNREADABLE_COUNT,): 0, (NO_POSITION, NO_LOCATION): 0.5, (FAR_OUTSIDE,): 0.2}


class Ledger:
    def __init__(self) -> None:
        self.rows = 0
        self.dropped: Counter[str] = Counter()
        self.examples: dict[str, str] = {}

    def check_table(self, name: str, what: str = "rows") -> None:
        """Call when all of a table has been read."""
        if not self.rows:
            raise UserError(f"{name} has no rows.")
        self.refuse_heavy_losses(what)

    def refuse_heavy_losses(self, what: str = "rows", at_least: float = 0) -> None:
        """`at_least` raises the limits while only part of the input is known."""
        rows = self.rows - self.dropped[NOT_IN_A_STAY]
        for reasons, limit in _LIMITS.items():
            lost = sum(self.dropped[reason] for reason in reasons)
            if lost > max(limit, at_least) * rows:
                reason = max(reasons, key=lambda reason: self.dropped[reason])
                example = f", as in {self.examples[reason]}" if reason in self.examples else ""
                raise UserError(f"{lost:,} of {rows:,} {what} cannot be used: {reason}{example}. {_FIXES[reason]}")
