"""Keeps text from being run as a formula when a table is opened in a spreadsheet."""

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_utf8(text: str) -> str:
    """Text that UTF-8 can hold, which a file's name need not be."""
    return text.encode(errors="backslashreplace").decode()


def as_text(cell: str) -> str:
    """Text that a spreadsheet will not evaluate."""
    cell = as_utf8(cell)
    return f"'{cell}" if cell.lstrip(" ").startswith(FORMULA_STARTS) else cell


def unquoted(cell: str) -> str:
    """Text without the apostrophe that keeps a spreadsheet from taking it for a formula."""
    return cell[1:] if cell[:1] == "'" and cell[1:].lstrip(" ").startswith(FORMULA_STARTS) else cell
