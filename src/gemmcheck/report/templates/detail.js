// What opens under a row.

const titled = (title, ...content) => element("div", {}, element("h3", {}, title), content);
const numbers = (tag, texts) => element("tr", {}, texts.map((text) => element(tag, { className: "number" }, text)));

function definitions(entries) {
  const present = entries.filter(([, text]) => text);
  return element("dl", {}, present.map(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));
}

function command(text) {
  const copy = element("button", {}, "Copy");
  copy.onclick = () => navigator.clipboard.writeText(text).then(() => (copy.textContent = "Copied"));
  return element("div", { className: "command" }, element("pre", {}, text), copy);
}

function worstElements(worst) {
  const head = numbers("th", ["Element", "Output", "Reference", "Limit", "Error / limit"]);
  const body = worst.map(([index, ...values]) => numbers("td", [`d[${index.join(", ")}]`, ...values]));
  return titled("The worst elements", element("div", { className: "scrolls" }, element("table", { className: "worst" }, head, body)));
}

function tensileLite(row) {
  if (!row.tensilelite_verdict) return "";
  const vacuous = row.tensilelite_vacuous ? ", which passes any finite output" : "";
  return `would say ${row.tensilelite_verdict} at a tolerance of ${figure(row.tensilelite_tolerance)}${vacuous}`;
}

function findings(row) {
  return definitions([
    ["elements", `${whole(row.mismatches)} of ${whole(row.elements)} outside their limits`],
    ["error / limit", `worst ${figure(row.error_over_limit)}, root mean square ${figure(row.rms_error_over_limit)}`],
    ["difference", `max ${figure(row.max_abs_diff)}, mean ${figure(row.mean_abs_diff)}, cosine ${figure(row.cosine_sim, 9)}`],
    ["sharpness", `any error above ${figure(row.detectable_abs)} is caught; typically ${figure(row.detectable_rel, 2)} of an output's size`],
    ["arithmetic", `${row.unit_model}${row.model_assumed ? " (assumed: the loosest known unit)" : ""}`],
    ["reference", row.reference_exact ? "exact" : "float64, with its error bound in the limit"],
    ["TensileLite", tensileLite(row)],
    ["last good run", row.last_good_run],
    ["drift accepted", row.accepted_reason],
  ]);
}

function provenance(row) {
  const hashes = Object.keys(row).filter((name) => name.endsWith("_sha256") && row[name]);
  return element("details", {}, element("summary", {}, "Hashes"),
    definitions(hashes.map((name) => [name, element("code", {}, row[name])])));
}

function detail(row) {
  const source = [["kernel", row.kernel], ["origin", row.origin], ["file", row.file], ["device", row.device_name], ["library", row.library], ["driver", row.driver]];
  return element("div", {},
    (row.causes ?? "").split("\n").map((sentence) => sentence && element("p", { className: "sentence" }, sentence)),
    element("div", { className: "panels" },
      row.heat_map && heatMap(row.heat_map),
      row.worst.length > 0 && worstElements(row.worst),
      row.elements !== null && titled("Figures", findings(row)),
      row.kernel && titled("The output", definitions(source))),
    element("div", { className: "charts history" }, historyCharts(row)),
    row.command && titled("Reproduce, from the folder that holds results/", command(row.command)),
    row.trace_command && titled("Trace", command(row.trace_command)),
    provenance(row));
}
