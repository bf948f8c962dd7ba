// The list of photos, with their counts and doubts.
class PhotoList {
  rows = new Map();
  thumbnails = new Map();
  doubtfulFirst = false;
  current = null;
  #items = new Map();
  #names = new Intl.Collator("en", { numeric: true });

  constructor(list, open) {
    Object.assign(this, { list, open });
  }

  get ordered() {
    const urgency = (row) => (!this.doubtfulFirst ? 0 : row.error ? 1e9 : row.urgency);
    const [file, time] = [(row) => row.name.split("#t=")[0], (row) => Number(row.name.split("#t=")[1] ?? 0)];
    const order = (a, b) => urgency(b) - urgency(a) || this.#names.compare(file(a), file(b)) || time(a) - time(b);
    return [...this.rows.values()].sort(order);
  }

  render() {
    for (const [id, item] of this.#items) {
      if (!this.rows.has(id)) {
        item.remove();
        this.#items.delete(id);
      }
    }
    this.ordered.forEach((row, index) => {
      if (!this.#items.has(row.id)) this.#items.set(row.id, this.#item(row));
      const item = this.#items.get(row.id);
      if (item.row !== row) item.querySelector("span").replaceChildren(...PhotoList.#lines((item.row = row)));
      item.firstChild.ariaCurrent = String(row.id === this.current);
      if (this.list.children[index] !== item) this.list.insertBefore(item, this.list.children[index] ?? null);
    });
  }

  #item(row) {
    const picture = make("img", { src: this.thumbnails.get(row.id), alt: "" });
    return make("li", {}, make("button", { onclick: () => this.open(row.id) }, picture, make("span")));
  }

  static #lines(row) {
    const total = Math.round(row.counts.reduce((sum, each) => sum + each.count, 0));
    const changed = !row.due && row.before !== null && Math.round(row.before) !== total;
    const notes = [row.checked ? "checked" : row.edited && "edited", changed && `was ${whole(row.before)}`];
    const counts = row.counts.map((each) => `${whole(each.count)} ${each.name}`).join(", ");
    const doubt = row.error ?? row.counts.find((each) => each.doubt)?.doubt;
    return [
      make("small", {}, row.name),
      make("b", {}, [counts || (row.error ? "" : "Not counted yet"), ...notes].filter(Boolean).join(" · ")),
      make("small", { className: "doubt" }, doubt ?? ""),
    ];
  }
}

// Text is only ever added as text, so that a name is never taken for HTML.
function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function whole(number) {
  return Math.round(number).toLocaleString("en");
}
