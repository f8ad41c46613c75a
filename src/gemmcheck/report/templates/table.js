// The table of outputs: filters, order, pages and export. Only one page is ever in the document.

const PAGE = 25;
const NOT_EXPORTED = ["worst", "heat_map", "history", "trace"];
const FILTERS = { verdict: "All verdicts", origin: "All origins", kernel: "All kernels", type: "All types", cause_kinds: "All causes" };

const numeric = (name, title, className, show = figure) => ({
  name, title, className: `number ${className}`, descending: true,
  show: (row) => show(row[name]),
  key: (row) => (row[name] === null ? null : Number(row[name])),
});
const textual = (name, title, className, show = (row) => row[name]) => ({ name, title, className, show, key: (row) => row[name] });

const word = (text) => element("div", { className: "word" }, text);

// The hash that ends an id is shown only where there is room.
function problemButton(row) {
  const id = row.problem ?? row.file ?? "(unsupported)";
  const [name, hash] = id.split(/(?=_[0-9a-f]{10}$)/);
  return element("button", { title: visible(id) }, name, element("span", { className: "hash quiet" }, hash));
}

const COLUMNS = [
  { ...textual("verdict", "Verdict", "", (row) => badge(row.verdict)), key: (row) => row.index },
  textual("problem", "Problem", "", problemButton),
  textual("kernel", "Kernel", "", (row) => word(row.kernel)),
  textual("origin", "Origin", "whole"),
  textual("cause_kinds", "Cause", "secondary", (row) => word(row.cause_kinds?.replaceAll(",", " + "))),
  numeric("k", "k", "minor", whole),
  numeric("error_over_limit", "Error / limit", "secondary"),
  numeric("mismatches", "Mismatches", "minor", whole),
  numeric("detectable_rel", "Sharpness", "minor", (value) => figure(value, 2)),
  numeric("tflops", "TFLOP/s", "minor", (value) => figure(value, 4)),
  { ...numeric("share_of_peak", "Of peak", "minor"), show: shareOfPeak },
  textual("tensilelite_verdict", "TensileLite", "whole minor", (row) => (row.tensilelite_vacuous ? "vacuous" : row.tensilelite_verdict?.toLowerCase())),
].filter((column) => rows.some((row) => column.name === "problem" || (row[column.name] ?? null) !== null));

const view = { column: COLUMNS[0], descending: false, page: 0, shown: rows, open: new Set() };
const selects = {};
const collator = new Intl.Collator("en", { numeric: true });
const valueOf = (row, name) => row[name] || "(none)";

// Empty cells go last, whichever way the column is sorted.
function inOrder(a, b) {
  const [x, y] = [view.column.key(a), view.column.key(b)];
  if (x === null || y === null) return (x === null) - (y === null);
  const order = typeof x === "string" ? collator.compare(x, y) : (x > y) - (x < y);
  return view.descending ? -order : order;
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const chosen = Object.entries(selects).filter(([, select]) => select.selectedIndex > 0);
  view.shown = rows.filter((row) => {
    row.searched ??= [row.verdict, row.problem, row.kernel, row.origin, row.file, row.causes, row.cause_kinds].join("\n").toLowerCase();
    return chosen.every(([name, select]) => valueOf(row, name) === select.value) && words.every((word) => row.searched.includes(word));
  });
  sort();
  replaceContent(byId("error-charts"), errorCharts(view.shown, (index) => reveal(rows[index])));
}

function sort() {
  view.shown = view.shown.toSorted(inOrder);
  for (const column of COLUMNS) {
    column.head.ariaSort = column !== view.column ? null : view.descending ? "descending" : "ascending";
  }
  turnTo(0);
}

function turnTo(page) {
  view.page = page;
  const first = page * PAGE;
  const onPage = view.shown.slice(first, first + PAGE);
  replaceContent(byId("rows").tBodies[0], onPage.flatMap(lines));
  const range = `${whole(first + 1)}–${whole(first + onPage.length)} of ${whole(view.shown.length)}`;
  byId("range").textContent = onPage.length ? range : "No output matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE >= view.shown.length;
}

function lines(row) {
  const cells = COLUMNS.map((column) => element("td", { className: column.className }, column.show(row)));
  const line = element("tr", { className: `row ${row.verdict}`, id: `row-${row.index}` }, cells);
  const holder = element("td", { colSpan: COLUMNS.length });
  const under = element("tr", { className: `detail ${row.verdict}` }, holder);
  const show = (open) => {
    view.open[open ? "add" : "delete"](row);
    line.classList.toggle("open", open);
    line.querySelector("button").ariaExpanded = open;
    under.hidden = !open;
    replaceContent(holder, open ? [detail(row)] : []);
  };
  line.onclick = () => show(!view.open.has(row));
  show(view.open.has(row));
  return [line, under];
}

function reveal(row) {
  view.open.add(row);
  turnTo(Math.floor(view.shown.indexOf(row) / PAGE));
  byId(`row-${row.index}`).scrollIntoView();
}

// Shows the rows that failed as this one did.
function showCause(row) {
  byId("search").value = "";
  for (const [name, select] of Object.entries(selects)) {
    select.value = ["verdict", "origin", "cause_kinds"].includes(name) ? valueOf(row, name) : "";
  }
  view.open.add(row);
  filter();
}

function saveCsv() {
  const names = Object.keys(data.columns).filter((name) => !NOT_EXPORTED.includes(name));
  const records = [names, ...view.shown.map((row) => names.map((name) => row[name]))];
  const text = records.map((record) => `${record.map(csvField).join(",")}\r\n`).join("");
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  element("a", { href, download: "comparisons.csv" }).click();
}

function setUpTable() {
  for (const [name, all] of Object.entries(FILTERS)) {
    const values = distinct(rows.map((row) => valueOf(row, name)));
    if (name !== "verdict") values.sort(collator.compare);
    const options = [element("option", { value: "" }, all), ...values.map((value) => element("option", { value }, value))];
    selects[name] = byId("filters").appendChild(element("select", { id: `filter-${name}`, ariaLabel: name, onchange: filter }, options));
  }
  for (const column of COLUMNS) {
    const onclick = () => {
      view.descending = column === view.column ? !view.descending : Boolean(column.descending);
      view.column = column;
      sort();
    };
    column.head = element("th", { className: column.className }, element("button", { onclick }, column.title));
    byId("rows").tHead.rows[0].append(column.head);
  }
  byId("search").oninput = filter;
  byId("previous").onclick = () => turnTo(view.page - 1);
  byId("next").onclick = () => turnTo(view.page + 1);
  byId("export").onclick = saveCsv;
}
