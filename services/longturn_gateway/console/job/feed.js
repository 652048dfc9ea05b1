// Draws the newest part of a list that only grows, so that a long job costs no more than a short one.

import { fill, h, keyed } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { button } from "../parts/widgets.js";

const PAGE_ITEMS = 200;

export class Feed {
  #items;
  #render;
  #list;
  #show;
  #versions = new WeakMap(); // by node: the version of its item that it shows
  #from = null;
  #earlier = button("", () => this.#showEarlier(), "small.earlier");

  constructor(name, items, render) {
    this.#items = items;
    this.#render = render;
    this.#list = h(`ol.${name}`);
    this.#show = keyed(
      this.#list,
      (item) => item,
      () => h("li"),
      this.#update,
    );
    this.#earlier.hidden = true;
    this.node = h("div.feed", this.#earlier, this.#list);
  }

  /** The oldest item that is drawn. */
  get first() {
    return this.#items[this.#from];
  }

  /** With `mayTrim`, nobody is reading the old items, which are dropped once there are many. */
  draw(mayTrim = false) {
    const count = this.#items.length;
    if (this.#from === null || (mayTrim && count - this.#from > 3 * PAGE_ITEMS)) {
      this.#from = Math.max(count - PAGE_ITEMS, 0);
    }
    this.#show(this.#items.slice(this.#from));
    this.#earlier.hidden = !this.#from;
    this.#earlier.textContent = `Show earlier (${format.number(this.#from)} more)`;
  }

  #update = (node, item) => {
    const version = item.version ?? 0;
    if (this.#versions.get(node) === version) return;
    this.#versions.set(node, version);
    const focused = node.contains(document.activeElement);
    fill(node, this.#render(item));
    if (focused) node.querySelector("summary")?.focus({ preventScroll: true });
  };

  #showEarlier() {
    const { bottom } = this.#list.getBoundingClientRect();
    this.#from = Math.max(this.#from - PAGE_ITEMS, 0);
    this.draw();
    this.node.dispatchEvent(new Event("extended"));
    scrollBy(0, this.#list.getBoundingClientRect().bottom - bottom);
  }
}
