// Makes a form from a skill's JSON Schema. A schema is someone else's, and may hold anything.
//
// A field is `{element, read}`. `read` gives JSON text, so that no number is rounded on its way,
// or undefined for a field that was left empty. The agent has the last word on what is valid.

import { make } from "./dom.js";

const DEEPEST = 4;
const MAX_FIELDS = 200;

const objectOr = (value) => (value && typeof value === "object" && !Array.isArray(value) ? value : {});
const listOr = (value) => (Array.isArray(value) ? value : []);
const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));

// Follows references, and reads "this or null" as this, with `isNullable`.
function resolved(given, root) {
  let schema = objectOr(given);
  for (let step = 0; step < DEEPEST; step++) {
    const { $ref, anyOf, oneOf, ...rest } = schema;
    const choices = listOr(anyOf ?? oneOf);
    const others = choices.filter((choice) => choice?.type !== "null");
    if (typeof $ref === "string") {
      schema = { ...objectOr(objectOr(root.$defs)[$ref.split("/").pop()]), ...rest };
    } else if (others.length === 1) {
      schema = { ...objectOr(others[0]), ...rest, isNullable: choices.length > 1 };
    }
  }
  return schema;
}

function choice(values) {
  const options = values.map((value) => make("option", { value: JSON.stringify(value) }, shown(value)));
  const control = make("select", {}, make("option", { value: "" }), ...options);
  return { control, kind: "", toJson: (value) => value };
}

// A browser takes numbers such as `007` and `.5`, which JSON does not.
const numberJson = (value) => String(/^-?\d+$/.test(value) ? BigInt(value) : Number(value));

function number(schema) {
  const control = make("input", { type: "number", step: schema.type === "integer" ? "1" : "any" });
  if (typeof schema.minimum === "number") control.min = schema.minimum;
  if (typeof schema.maximum === "number") control.max = schema.maximum;
  return { control, kind: schema.type, toJson: numberJson };
}

function string(schema) {
  const control = make("input", { type: schema.format === "date" ? "date" : "text" });
  const kind = typeof schema.format === "string" ? schema.format : "";
  return { control, kind, toJson: (value) => JSON.stringify(value) };
}

function lines() {
  const toJson = (value) => JSON.stringify(value.split("\n").filter(Boolean));
  return { control: make("textarea", { rows: 2 }), kind: "one to a line", toJson };
}

function anyJson(schema) {
  const control = make("textarea", { rows: 2, className: "json", spellcheck: false });
  control.oninput = () => {
    try {
      if (control.value) JSON.parse(control.value);
      control.setCustomValidity("");
    } catch (error) {
      control.setCustomValidity(`This is not JSON: ${error.message}`);
    }
  };
  const kind = typeof schema.type === "string" ? `JSON ${schema.type}` : "JSON";
  return { control, kind, toJson: (value) => value };
}

function inputFor(schema, root) {
  if (listOr(schema.enum).length) return choice(schema.enum.slice(0, 1000));
  if (schema.type === "boolean") return choice([true, false]);
  if (schema.type === "integer" || schema.type === "number") return number(schema);
  if (schema.type === "string") return string(schema);
  const items = resolved(schema.items, root);
  return schema.type === "array" && items.type === "string" && !items.enum ? lines() : anyJson(schema);
}

function plainField(name, schema, isRequired, root) {
  const { control, kind, toJson } = inputFor(schema, root);
  // In a field that must be there, empty can still mean null, or a list with nothing in it.
  const empty = schema.isNullable ? "null" : schema.type === "array" ? "[]" : undefined;
  control.required = isRequired && !empty;
  if (![undefined, "null", "[]"].includes(JSON.stringify(schema.default))) {
    if (control.options) control.options[0].textContent = `${shown(schema.default)} (default)`;
    else control.placeholder = shown(schema.default);
  }
  const hint = [kind, !control.required && "optional"].filter(Boolean).join(", ");
  const about = typeof schema.description === "string" && make("small", {}, schema.description);
  const title = make("span", {}, name, " ", make("small", {}, hint));
  return {
    element: make("label", {}, title, control, about),
    read: () => (control.value ? toJson(control.value) : isRequired ? empty : undefined),
  };
}

function objectField(name, schema, isRequired, form, depth) {
  const fields = Object.entries(schema.properties).map(([key, inner]) => {
    const isNeeded = listOr(schema.required).includes(key);
    return [key, fieldFor(key, inner, isNeeded, form, depth + 1)];
  });
  const legend = make("legend", {}, name);
  const element = make("fieldset", {}, legend, ...fields.map(([, field]) => field.element));
  const isLeftOut = () =>
    (!isRequired || schema.isNullable) && ![...element.elements].some((control) => control.value);
  // An object that may be left out needs its fields only once one of them has been filled in.
  const needed = [...element.elements].filter((control) => control.required);
  const markNeeded = () => needed.forEach((control) => (control.required = !isLeftOut()));
  if (!isRequired || schema.isNullable) {
    legend.append(" ", make("small", {}, "optional"));
    element.addEventListener("input", markNeeded);
    markNeeded();
  }
  function read() {
    if (isLeftOut()) return isRequired ? "null" : undefined;
    const filled = fields.map(([key, field]) => [key, field.read()]).filter(([, json]) => json);
    return `{${filled.map(([key, json]) => `${JSON.stringify(key)}: ${json}`).join(", ")}}`;
  }
  return { element, read };
}

function fieldFor(name, given, isRequired, form, depth) {
  const schema = resolved(given, form.root);
  const count = Object.keys(objectOr(schema.properties)).length;
  if (count === 0 || depth >= DEEPEST || count > form.fieldsLeft) {
    return plainField(name, schema, isRequired, form.root);
  }
  form.fieldsLeft -= count;
  return objectField(name, schema, isRequired, form, depth);
}

export const formFor = (skill) =>
  fieldFor(skill.name, skill.inputSchema, true, { root: skill.inputSchema, fieldsLeft: MAX_FIELDS }, 0);
