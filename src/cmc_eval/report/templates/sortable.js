// Sorts a table's rows by the heading that is chosen: the best first, and at the next choice the worst.
for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  const body = table.tBodies[0];

  const sortBy = (column, isReversed) => {
    const rows = [...body.rows];
    const hasKeys = rows.some((row) => "key" in row.cells[column].dataset);
    rows.sort((firstRow, secondRow) => {
      const [first, second] = [firstRow.cells[column], secondRow.cells[column]];
      const order = hasKeys
        ? first.dataset.key - second.dataset.key
        : first.textContent.localeCompare(second.textContent, undefined, { numeric: true });
      // A row that lacks the score stays last.
      return ("key" in second.dataset) - ("key" in first.dataset) || (isReversed ? -order : order) || 0;
    });
    body.append(...rows);
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[column].setAttribute("aria-sort", isReversed ? "descending" : "ascending");
  };

  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => sortBy(column, heading.getAttribute("aria-sort") === "ascending"));
  });
  sortBy(0, false);
}
