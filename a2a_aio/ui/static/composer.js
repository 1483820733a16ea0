// Owns the message that is being written: its text, its skill with that skill's form, and its files.

import { button, byId, make } from "./dom.js";
import { formFor } from "./form.js";
import { sizeOf } from "./parts.js";

// As base64, this leaves room in the 32 MiB that the backend takes.
const MAX_FILE_BYTES = 20 * 2 ** 20;
const MAX_FILES = 100;

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    const mediaType = file.type || "application/octet-stream";
    reader.onload = () => {
      const raw = file.size ? reader.result.slice(reader.result.lastIndexOf(",") + 1) : "";
      resolve({ filename: file.name, mediaType, raw });
    };
    reader.onerror = () => reject(new Error(`the file ${file.name} cannot be read`));
    reader.readAsDataURL(file);
  });
}

export class Composer {
  #skills = [];
  #form = null;
  #files = [];
  #isAnswering = false;
  #onError;

  constructor(onError) {
    this.#onError = onError;
    byId("skill").onchange = () => this.#drawForm();
    byId("attach").onclick = () => byId("files").click();
    byId("files").onchange = ({ target }) => {
      this.#attach(target.files);
      target.value = "";
    };
    byId("text").onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      byId("composer").requestSubmit();
    };
    byId("text").onpaste = (event) => this.#takeFiles(event, event.clipboardData);
    document.ondragover = (event) => event.preventDefault();
    document.ondrop = (event) => this.#takeFiles(event, event.dataTransfer);
  }

  get #skill() {
    return this.#isAnswering ? undefined : this.#skills[byId("skill").selectedIndex - 1];
  }

  set skills(skills) {
    if (JSON.stringify(skills) === JSON.stringify(this.#skills)) return;
    this.#skills = skills;
    const options = skills.map((skill) => make("option", {}, skill.name));
    byId("skill").replaceChildren(make("option", {}, "Any skill"), ...options);
    this.#drawForm();
  }

  // An answer goes to the task that asked, which stays with its skill.
  set isAnswering(isAnswering) {
    this.#isAnswering = isAnswering;
    this.#showForm();
  }

  pick(skill, example) {
    byId("skill").selectedIndex = this.#skills.findIndex((it) => it.id === skill.id) + 1;
    this.#drawForm();
    if (example) byId("text").value = example;
    ((!example && byId("fields").querySelector("input, select, textarea")) || byId("text")).focus();
  }

  // Empties the composer, and gives the message with a way to put it back. Null if there is none.
  async take() {
    const [text, attached, skill] = [byId("text").value.trim(), this.#files, this.#skill];
    const form = skill && this.#form;
    // Text can stand for a skill's input, so an untouched form beside it is left out.
    const controls = [...byId("fields").querySelectorAll("input, select, textarea")];
    const usesForm = form && (!text || controls.some((control) => control.value));
    if (usesForm && !controls.every((control) => control.reportValidity())) return null;
    if (skill?.needsFile && !attached.length) throw new Error(`${skill.name} needs a file: attach one`);
    const data = usesForm ? form.read() : undefined;
    if (!text && !data && !attached.length) return null;
    byId("text").value = "";
    this.#setFiles([]);
    const putBack = () => {
      byId("text").value ||= text;
      this.#setFiles([...attached, ...this.#files]);
    };
    try {
      const files = await Promise.all(attached.map(encoded));
      return { message: { text, data, files, skill: skill?.id }, putBack };
    } catch (error) {
      putBack();
      throw error;
    }
  }

  #drawForm() {
    const skill = this.#skills[byId("skill").selectedIndex - 1];
    this.#form = skill?.inputSchema ? formFor(skill) : null;
    byId("fields").replaceChildren(...(this.#form ? [this.#form.element] : []));
    this.#showForm();
  }

  #showForm() {
    const hadFocus = byId("fields").contains(document.activeElement);
    byId("fields").hidden = !this.#form || this.#isAnswering;
    byId("skill").hidden = !this.#skills.length || this.#isAnswering;
    const usual = this.#form ? "Add a message, if you like" : "Send a message";
    byId("text").placeholder = this.#isAnswering ? "Answer the question" : usual;
    if (hadFocus && this.#isAnswering) byId("text").focus();
  }

  #takeFiles(event, { files }) {
    if (!files.length) return;
    event.preventDefault();
    this.#attach(files);
  }

  #attach(added) {
    const files = [...this.#files, ...added];
    const bytes = files.reduce((sum, file) => sum + file.size, 0);
    if (bytes <= MAX_FILE_BYTES && files.length <= MAX_FILES) return this.#setFiles(files);
    const limit = `${MAX_FILES} files and ${sizeOf(MAX_FILE_BYTES)}`;
    this.#onError(new Error(`a message takes at most ${limit}, not ${files.length} and ${sizeOf(bytes)}`));
  }

  #setFiles(files) {
    this.#files = files;
    const items = files.map((file) => {
      const drop = () => {
        this.#setFiles(files.filter((other) => other !== file));
        byId("attach").focus();
      };
      const remove = Object.assign(button("quiet", drop, "×"), { ariaLabel: `Remove ${file.name}` });
      return make("li", {}, make("span", {}, file.name), make("small", {}, sizeOf(file.size)), remove);
    });
    byId("attached").replaceChildren(...items);
  }
}
