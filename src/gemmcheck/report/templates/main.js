// Starts the page, with the worst failure open.

byId("no-script").hidden = true;
if (rows.length) {
  setUpTable();
  if (rows[0].verdict !== "expected") view.open.add(rows[0]);
  filter();
  byId("outputs").hidden = false;
  byId("errors").hidden = !rows.some((row) => row.elements);
  for (const link of document.querySelectorAll("#causes a")) link.onclick = () => showCause(rows[link.dataset.row]);
}
byId("trend-charts")?.append(...verdictTrends());
