"""The sizes beyond which a formula is refused, each checked before the time or memory is spent."""

from survstat._util.errors import FormulaError

MAX_LENGTH = 1_000_000  # characters in a formula
MAX_DEPTH = 100  # calls, brackets and operators inside one another
MAX_TERMS = 100_000
MAX_ORDER = 32  # variables in one interaction
MAX_PRODUCTS = 2_000_000  # terms formed while a formula is expanded, repeats included
MAX_CONSTANT = 1_000_000  # values made by `:`, seq() or c()
MAX_BASIS = 1_000  # columns of one spline, or of one contrast other than treatment
MAX_DEGREE = 25  # of a polynomial or spline
MAX_COLUMNS = 100_000  # columns made from factors, bases and interactions
MAX_CELLS = 1_000_000_000  # rows times those columns: 8 GB


def check_size(rows: int, columns: int, cause: str) -> None:
    """Refuse to make `columns` new columns, most of which come from `cause`."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise FormulaError(
            f"the design is too large, mainly because of {cause}: {rows:,} rows x {columns:,} columns, where the "
            f"limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Remove that term, or give it fewer levels"
        )


def check_columns(columns: int, model: str, most: int) -> None:
    if columns > most:
        raise FormulaError(f"the formula makes {columns:,} columns, above {model}'s limit of {most:,}")
