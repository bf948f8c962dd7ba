// One photo's dots, and the tools that change them. A dot is its object's box: x1, y1, x2, y2.
// `listener` hears of what must reach the server: corrected(names), example(box), region(corners).
class Editor {
  tool = "dots";
  name = "objects"; // that new dots get
  density = false;
  picture = null;
  found = new Map(); // the model's dots for each name; null where it has only a density
  corrected = new Map(); // a person's, which stand in for the model's
  examples = [];
  region = null;
  past = [];
  future = [];
  #corners = []; // of a region that is being clicked
  #band = null;
  #held = null;
  #next = 0;
  #glow = Editor.#glowSprite();

  constructor(canvas, listener, colourOf) {
    Object.assign(this, { listener, colourOf });
    this.viewport = new Viewport(canvas, this);
  }

  static #glowSprite() {
    const sprite = new OffscreenCanvas(32, 32);
    const context = sprite.getContext("2d");
    context.fillStyle = context.createRadialGradient(16, 16, 0, 16, 16, 16);
    ["#fde047e0", "#f43f5ea0", "#5b21b600"].forEach((colour, i) => context.fillStyle.addColorStop(i / 2, colour));
    context.fillRect(0, 0, 32, 32);
    return sprite.transferToImageBitmap();
  }

  open(size) {
    Object.assign(this, { picture: null, found: new Map(), corrected: new Map(), examples: [] });
    Object.assign(this, { region: null, past: [], future: [] });
    this.choose(this.tool);
    this.viewport.show(size);
  }

  choose(tool) {
    this.tool = tool;
    this.#corners = [];
    this.cancel();
  }

  get names() {
    return [...new Set([...this.found.keys(), ...this.corrected.keys()])];
  }

  get locates() {
    return this.names.every((name) => this.corrected.has(name) || this.found.get(name));
  }

  dots(name) {
    return this.corrected.get(name) ?? this.found.get(name) ?? [];
  }

  count(name) {
    return this.dots(name).filter((dot) => this.#counts(dot)).length;
  }

  undo() {
    this.#travel(this.past, this.future);
  }

  redo() {
    this.#travel(this.future, this.past);
  }

  discard() {
    this.#commit(new Map());
  }

  toNextDot() {
    const dots = this.names.flatMap((name) => this.dots(name));
    if (dots.length) this.viewport.moveCursor(centre(dots[this.#next++ % dots.length]));
  }

  grabs(point) {
    return this.tool !== "dots" || Boolean(this.#nearest(point));
  }

  cancel() {
    this.#band = this.#held = null;
    this.viewport.redraw();
  }

  tap(point) {
    const hit = this.#nearest(point);
    if (this.tool === "example") {
      this.listener.example(point);
    } else if (this.tool === "region") {
      this.#corners.push(point);
      if (this.#corners.length > 2) this.listener.region(this.#corners.flat());
      this.viewport.redraw();
    } else if (hit) {
      this.#change((dot) => dot === hit.dot, this.tool === "rename" ? [hit.dot] : []);
    } else if (this.tool === "dots") {
      this.#change(() => false, [this.#dotAt(point, this.dots(this.name).at(-1))]);
    }
  }

  drag(from, to, done) {
    const corner = this.viewport.inside(from);
    const box = [Math.min, Math.max].flatMap((end) => to.map((value, i) => end(value, corner[i])));
    const within = (dot) => centre(dot).every((value, i) => box[i] <= value && value <= box[i + 2]);
    const hit = this.tool === "dots" && (this.#held ?? this.#nearest(from));
    this.#held = hit && !done ? { ...hit, to } : null;
    this.#band = hit || done ? null : box;
    this.viewport.redraw();
    if (!done) return;
    if (hit) this.#change((dot) => dot === hit.dot, [this.#dotAt(to, hit.dot)], hit.name);
    if (this.tool === "clear") this.#change(within, []);
    if (this.tool === "rename") this.#change(within, this.names.flatMap((name) => this.dots(name).filter(within)));
    if (this.tool === "example") this.listener.example(box);
    if (this.tool === "region") {
      this.#corners = [];
      this.listener.region(box);
    }
  }

  paint(context, pixel) {
    if (this.picture) context.drawImage(this.picture, 0, 0, ...this.viewport.size);
    for (const name of this.density ? this.names : []) {
      for (const dot of this.dots(name)) {
        const [[x, y], side] = [centre(dot), Math.max(1.3 * sideOf(dot), 14 * pixel)];
        context.drawImage(this.#glow, x - side / 2, y - side / 2, side, side);
      }
    }
    for (const name of this.names) this.#paintDots(context, name, pixel);
    for (const box of [...this.examples, this.#band].filter(Boolean)) {
      const [x, y, right, bottom] = box.length > 2 ? box : [-9, 9].flatMap((by) => box.map((at) => at + by * pixel));
      outline(context, new Path2D(`M${x},${y}H${right}V${bottom}H${x}Z`), "#facc15", pixel);
    }
    const corners = this.#corners.length ? this.#corners : this.region;
    context.lineCap = "round";
    if (corners) outline(context, new Path2D(`M${corners.join("L")}Z`), "#22d3ee", pixel);
  }

  #paintDots(context, name, pixel) {
    const [left, top] = this.viewport.offset.map((value) => -value * pixel);
    const [right, bottom] = [left + this.viewport.canvas.clientWidth * pixel, top + this.viewport.canvas.clientHeight * pixel];
    const sprite = this.#dotSprite(this.colourOf(name));
    for (const dot of this.dots(name)) {
      const [x, y] = dot === this.#held?.dot ? this.#held.to : centre(dot);
      if (x < left || y < top || x > right || y > bottom) continue;
      const radius = this.#radius(dot) * pixel;
      context.globalAlpha = this.#counts(dot) ? 1 : 0.25;
      context.drawImage(sprite, x - radius, y - radius, 2 * radius, 2 * radius);
    }
    context.globalAlpha = 1;
  }

  #sprites = new Map();

  #dotSprite(colour) {
    if (!this.#sprites.has(colour)) {
      const sprite = new OffscreenCanvas(24, 24);
      const context = Object.assign(sprite.getContext("2d"), { fillStyle: colour, lineWidth: 4 });
      context.arc(12, 12, 10, 0, 2 * Math.PI);
      context.fill();
      context.stroke();
      this.#sprites.set(colour, sprite.transferToImageBitmap());
    }
    return this.#sprites.get(colour);
  }

  #radius(dot) {
    return sideOf(dot) ? Math.max(2.5, Math.min(0.16 * sideOf(dot) * this.viewport.scale, 8)) : 5;
  }

  #counts(dot) {
    if (!this.region) return true;
    const [x, y] = centre(dot);
    const crossed = this.region.filter((corner, i) => {
      const [[x1, y1], [x2, y2]] = [corner, this.region.at(i - 1)].sort((a, b) => a[1] - b[1]);
      return y1 <= y && y < y2 && (x - x1) * (y2 - y1) < (x2 - x1) * (y - y1);
    });
    return crossed.length % 2 === 1;
  }

  #nearest(point) {
    let best = null;
    for (const name of this.names) {
      for (const dot of this.dots(name)) {
        const gap = distance(centre(dot), point) * this.viewport.scale;
        const reach = Math.max(this.#radius(dot) + 3, this.viewport.finger ? 16 : 0);
        if (gap <= reach && gap < (best?.gap ?? Infinity)) best = { name, dot, gap };
      }
    }
    return best;
  }

  #dotAt(point, like) {
    const reach = point.map((at, i) => Math.min(like ? (like[i + 2] - like[i]) / 2 : 0, at, this.viewport.size[i] - at));
    return [-1, 1].flatMap((sign) => point.map((at, i) => at + sign * reach[i]));
  }

  #change(goes, added, to = this.name) {
    if (!this.locates) return;
    const next = new Map(this.corrected);
    for (const name of new Set([...this.names, to])) {
      const kept = this.dots(name).filter((dot) => !goes(dot));
      const gained = name === to ? added : [];
      if (gained.length || kept.length < this.dots(name).length) next.set(name, [...kept, ...gained]);
    }
    this.#commit(next);
  }

  #commit(next) {
    if (!this.#differences(next).length) return;
    this.future = [next];
    this.redo();
  }

  #differences(next) {
    const names = new Set([...next.keys(), ...this.corrected.keys()]);
    return [...names].filter((name) => next.get(name) !== this.corrected.get(name));
  }

  #travel(from, to) {
    if (!from.length) return;
    const names = this.#differences(from.at(-1));
    to.push(this.corrected);
    this.corrected = from.pop();
    this.viewport.redraw();
    this.listener.corrected(names);
  }
}

function centre([x1, y1, x2, y2]) {
  return [(x1 + x2) / 2, (y1 + y2) / 2];
}

function sideOf([x1, y1, x2, y2]) {
  return (x2 - x1 + y2 - y1) / 2;
}
