// Draws the card, its problems and its skills.

import { button, byId, code, make, sentence } from "./dom.js";

const MAX_EXAMPLES = 4;

const heading = (text) => make("h2", {}, text);

function drawProblems(problems) {
  if (!problems.length) return make("p", { className: "sound" }, "No problems found in the card.");
  // The backend puts the names of fields between backticks.
  const pieces = (text) => text.split("`").map((it, at) => (at % 2 ? make("code", {}, it) : it));
  const items = problems.map((problem) => make("li", {}, ...pieces(sentence(problem))));
  const title = `${problems.length} problem${problems.length > 1 ? "s" : ""}`;
  return make("div", { className: "problems" }, heading(title), make("ul", {}, ...items));
}

function drawSkill(skill, onPick) {
  const tags = [
    skill.inputSchema && "form",
    skill.needsFile && "needs a file",
    skill.needs && `needs ${skill.needs}`,
    ...skill.tags.filter((tag) => tag !== skill.id),
  ];
  const chips = tags.filter(Boolean).map((tag) => make("small", {}, tag));
  const title = make("span", { className: "title" }, make("strong", {}, skill.name), ...chips);
  return button("skill", () => onPick(skill), title, make("span", {}, skill.description));
}

export function showCard(card, onPick) {
  document.title = byId("name").textContent = card.name || "A2A agent";
  byId("problem-count").textContent = card.problems.length || "";
  const facts = card.facts.flatMap(([label, value], at) => [
    label !== card.facts[at - 1]?.[0] && make("dt", {}, label),
    make("dd", {}, value),
  ]);
  const content = make(
    "div",
    {},
    make("p", { className: "description" }, card.description),
    drawProblems(card.problems),
    card.skills.length > 0 && heading("Skills"),
    ...card.skills.map((skill) => drawSkill(skill, onPick)),
    heading("Details"),
    make("dl", {}, ...facts),
    make("details", {}, make("summary", {}, "The card as JSON"), code(card.json)),
  );
  byId("card").replaceChildren(content);
  const examples = card.skills
    .flatMap((skill) => skill.examples.map((text) => button("", () => onPick(skill, text), text)))
    .slice(0, MAX_EXAMPLES);
  byId("examples").replaceChildren(...examples);
}

export function showMissingCard(error) {
  byId("problem-count").textContent = "1";
  byId("card").replaceChildren(drawProblems([error.message]));
}
