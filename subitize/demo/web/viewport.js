// A canvas that zooms and pans, and turns the mouse, fingers and keys into clicks and drags.
// `handler` gets them in the photo's pixels: tap(point), grabs(point), drag(from, to, done),
// and paint(context, pixel), where `pixel` is the size of one on the screen.
class Viewport {
  static SLOP = 5; // pixels that a click may move
  static MOST_ZOOM = 40;

  size = [1, 1];
  scale = 1;
  offset = [0, 0];
  fitted = true;
  cursor = null; // the keyboard's
  #anchor = null; // where the keyboard's drag began
  #pointers = new Map();
  #gesture = null;
  #frame = 0;

  constructor(canvas, handler) {
    Object.assign(this, { canvas, handler });
    new ResizeObserver(() => (this.fitted ? this.fit() : this.redraw())).observe(canvas);
    canvas.addEventListener("pointerdown", (event) => this.#down(event));
    canvas.addEventListener("pointermove", (event) => this.#move(event));
    canvas.addEventListener("pointerup", (event) => this.#up(event));
    canvas.addEventListener("pointercancel", (event) => this.#up(event));
    canvas.addEventListener("keydown", (event) => this.#key(event));
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(2 ** (-Math.max(-100, Math.min(100, event.deltaY)) / 250), this.#place(event));
    });
  }

  get #extent() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  get #fitScale() {
    return Math.min(...this.#extent.map((side, i) => side / this.size[i]));
  }

  show(size) {
    Object.assign(this, { size, cursor: null });
    this.#anchor = this.#gesture = null;
    this.fit();
  }

  fit() {
    this.scale = this.#fitScale;
    this.#pan([0, 0]);
  }

  zoom(factor, at = this.cursor ? this.toScreen(this.cursor) : this.#extent.map((side) => side / 2)) {
    const fixed = this.#toPhoto(at);
    const least = this.#fitScale;
    this.scale = Math.max(least, Math.min(this.scale * factor, least * Viewport.MOST_ZOOM));
    this.#pan(this.toScreen(fixed).map((value, i) => at[i] - value));
  }

  moveCursor(point) {
    this.cursor = this.inside(point);
    if (this.#anchor) this.handler.drag(this.#anchor, this.cursor, false);
    const at = this.toScreen(this.cursor);
    this.#pan(this.#extent.map((side, i) => Math.max(30, Math.min(at[i], side - 30)) - at[i]));
  }

  inside(point) {
    return point.map((value, i) => Math.max(0, Math.min(value, this.size[i])));
  }

  toScreen(point) {
    return point.map((value, i) => value * this.scale + this.offset[i]);
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      const [width, height] = this.#extent.map((side) => Math.round(side * devicePixelRatio));
      if (this.canvas.width !== width || this.canvas.height !== height) {
        Object.assign(this.canvas, { width, height });
      }
      const context = this.canvas.getContext("2d");
      context.reset();
      context.scale(devicePixelRatio, devicePixelRatio);
      context.transform(this.scale, 0, 0, this.scale, ...this.offset);
      this.handler.paint(context, 1 / this.scale);
      if (this.cursor) this.#paintCursor(context, 1 / this.scale);
    });
  }

  #paintCursor(context, pixel) {
    const [[x, y], arm] = [this.cursor, 14 * pixel];
    const cross = new Path2D(`M${x - arm},${y}h${2 * arm}M${x},${y - arm}v${2 * arm}`);
    outline(context, cross, "white", pixel);
  }

  #toPhoto(at) {
    return at.map((value, i) => (value - this.offset[i]) / this.scale);
  }

  #place(event) {
    const box = this.canvas.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  #pan(by) {
    this.offset = this.#extent.map((side, i) => {
      const spare = side - this.size[i] * this.scale;
      return spare >= 0 ? spare / 2 : Math.max(spare, Math.min(0, this.offset[i] + by[i]));
    });
    this.fitted = this.scale <= this.#fitScale;
    this.redraw();
  }

  #down(event) {
    if (event.button > 1) return;
    this.canvas.setPointerCapture(event.pointerId);
    const at = this.#place(event);
    this.#pointers.set(event.pointerId, at);
    this.cursor = this.#anchor = null;
    this.handler.cancel();
    this.finger = event.pointerType === "touch";
    const from = this.#toPhoto(at);
    const grabbed = event.button === 0 && this.handler.grabs(from);
    this.#gesture = this.#pointers.size > 1 ? { moved: true } : { at, from, grabbed, moved: event.button > 0 };
  }

  #move(event) {
    const [last, gesture] = [this.#pointers.get(event.pointerId), this.#gesture];
    if (!last || !gesture) return;
    const at = this.#place(event);
    const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    this.#pointers.set(event.pointerId, at);
    gesture.moved ||= distance(at, gesture.at) > Viewport.SLOP * (this.finger ? 2 : 1);
    if (other) {
      this.zoom(distance(at, other) / Math.max(1, distance(last, other)), other);
      this.#pan(at.map((value, i) => (value - last[i]) / 2));
    } else if (gesture.moved && gesture.grabbed) {
      this.handler.drag(gesture.from, this.inside(this.#toPhoto(at)), false);
    } else if (gesture.moved) {
      this.#pan(at.map((value, i) => value - last[i]));
    }
  }

  #up(event) {
    const gesture = this.#gesture;
    if (!this.#pointers.delete(event.pointerId) || this.#pointers.size || !gesture) return;
    this.#gesture = null;
    if (event.type === "pointercancel") {
      this.handler.cancel();
    } else if (gesture.moved && gesture.grabbed) {
      this.handler.drag(gesture.from, this.inside(this.#toPhoto(this.#place(event))), true);
    } else if (!gesture.moved && !distance(gesture.from, this.inside(gesture.from))) {
      this.handler.tap(gesture.from);
    }
  }

  #key(event) {
    const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    const zoom = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 }[event.key];
    if (event.ctrlKey || event.metaKey || !(arrow || zoom || ["Enter", " "].includes(event.key))) return;
    event.preventDefault();
    this.finger = false;
    const cursor = this.cursor ?? this.#toPhoto(this.#extent.map((side) => side / 2));
    const step = (event.shiftKey ? 40 : 5) / this.scale;
    this.moveCursor(cursor.map((value, i) => value + step * (arrow?.[i] ?? 0)));
    if (zoom) {
      this.zoom(zoom);
    } else if (event.key === "Enter") {
      this.handler.tap(this.cursor);
    } else if (event.key === " " && this.#anchor) {
      this.handler.drag(this.#anchor, this.cursor, true);
      this.#anchor = null;
    } else if (event.key === " " && this.handler.grabs(this.cursor)) {
      this.#anchor = this.cursor;
    }
  }
}

function distance([x, y], [otherX, otherY]) {
  return Math.hypot(x - otherX, y - otherY);
}

function outline(context, path, colour, pixel) {
  for (const [strokeStyle, width] of [["black", 4], [colour, 2]]) {
    Object.assign(context, { strokeStyle, lineWidth: width * pixel });
    context.stroke(path);
  }
}
