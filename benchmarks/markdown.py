"""Tables, and their places in docs/performance.md."""

from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def table(header: str, lines: list[list[str]]) -> str:
    columns = header.split("|")
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in [columns, ["---"] * len(columns), *lines]
    )


def write_tables(tables: dict[str, str]) -> None:
    """Each goes between the comment with its name and the next `<!-- end -->`."""
    page = PAGE.read_text()
    for name, text in tables.items():
        before, start, rest = page.partition(f"<!-- {name} -->\n")
        page = f"{before}{start}{text}\n{rest[rest.index('<!-- end -->') :]}"
    PAGE.write_text(page)
