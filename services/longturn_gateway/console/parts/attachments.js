// Picks files, and turns them into input blocks.

import { fill, h, icon } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { button } from "./widgets.js";

// A request holds 32 MiB, and base64 adds a third.
const MOST_BYTES = 23 * 2 ** 20;

export function attachments() {
  const files = new Map();
  const chips = h("div.chips");
  const chip = (file) => {
    const remove = button(icon("cross"), () => files.delete(file.name) && draw(), "quiet.small");
    remove.ariaLabel = `Remove ${file.name}`;
    return h(
      "span.chip",
      icon("file"),
      file.name,
      h("span.muted", format.bytes(file.size)),
      remove,
    );
  };
  const draw = () => fill(chips, [...files.values()].map(chip));
  const onchange = () => {
    for (const file of picker.files) files.set(file.name, file);
    picker.value = "";
    draw();
  };
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange });
  const blocks = async () => {
    const size = [...files.values()].reduce((sum, file) => sum + file.size, 0);
    if (size > MOST_BYTES) {
      const limit = format.bytes(MOST_BYTES);
      throw new Error(
        `The files come to ${format.bytes(size)}, and a job takes ${limit}. Remove some.`,
      );
    }
    return Promise.all([...files.values()].map(block));
  };
  const attach = button([icon("file"), "Attach files"], () => picker.click());
  return { node: h("div.actions", attach, picker, chips), blocks };
}

async function block(file) {
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Attach it again.`));
    reader.readAsDataURL(file);
  });
  const data = file.size ? url.slice(url.lastIndexOf(",") + 1) : "";
  return {
    type: "file",
    name: file.name,
    media_type: file.type || "application/octet-stream",
    data,
  };
}
