// Values as text. Nothing from the data is ever parsed as markup.

const byId = (id) => document.getElementById(id);

// Spells out control and direction characters, which could hide or reorder what is shown.
const visible = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}\p{Cs}\p{Noncharacter_Code_Point}]/gu, (char) => `\\u${char.codePointAt(0).toString(16).padStart(4, "0")}`);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  const present = children.flat(2).filter((child) => child || child === 0);
  node.append(...present.map((child) => (child instanceof Node ? child : visible(child))));
  return node;
}

// Numbers that are not finite arrive as text.
function figure(value, digits = 3) {
  if (value === null || value === undefined) return "";
  const number = Number(value);
  if (!Number.isFinite(number)) return String(number).replace("Infinity", "∞");
  const size = Math.abs(number);
  if (size && (size < 1e-3 || size >= 1e5)) return number.toExponential(digits - 1);
  return String(Number(number.toPrecision(digits)));
}

const whole = (value) => value?.toLocaleString("en-US") ?? "";
const badge = (verdict) => element("span", { className: `badge ${verdict}` }, verdict);
const distinct = (values) => [...new Set(values)];

// A spreadsheet takes text that starts with one of these for a formula.
function csvField(value) {
  if (typeof value !== "string") return String(value ?? "");
  return `"${value.replace(/^(?=\s*[=+\-@＝＋－＠]|[\t\r\n])/, "'").replaceAll('"', '""')}"`;
}

function unpack(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

const data = JSON.parse(await unpack("data"));
const rows = Array.from({ length: data.count }, (_, index) => {
  const row = { index };
  for (const name in data.columns) row[name] = data.columns[name][index];
  return row;
});
