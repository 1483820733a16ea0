// Draws data and files. A file's URL is shown as text, and is never loaded or linked.

import { button, code, make } from "./dom.js";

// SVG is left out: opened in a tab of its own, it would be a document of this origin.
const IMAGE_TYPES = new Set(["image/png", "image/jpeg", "image/gif", "image/webp", "image/avif"]);

export function sizeOf(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

function download(bytes, filename) {
  // With this type a browser saves the file and never shows it, whatever it holds.
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  make("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

function image(bytes, { filename, mediaType }) {
  const src = URL.createObjectURL(new Blob([bytes], { type: mediaType }));
  const element = make("img", { src, alt: filename });
  element.onload = () => URL.revokeObjectURL(src);
  element.onerror = () => {
    URL.revokeObjectURL(src);
    element.remove();
  };
  return element;
}

export function drawPart(part) {
  if (part.json !== undefined) return code(part.json);
  const name = make("strong", {}, part.filename);
  if (part.url !== undefined) {
    const about = make("span", {}, name, make("code", {}, part.url));
    return make("figure", {}, make("figcaption", {}, about));
  }
  const bytes = bytesOf(part.raw);
  const details = [part.mediaType, sizeOf(bytes.length)].filter(Boolean).join(" · ");
  const save = button("", () => download(bytes, part.filename), "Save");
  save.ariaLabel = `Save ${part.filename}`;
  return make(
    "figure",
    {},
    IMAGE_TYPES.has(part.mediaType) && image(bytes, part),
    make("figcaption", {}, make("span", {}, name, make("small", {}, details)), save),
  );
}
