// Ties the controls to the server. Gradio supplies `element`, `server` and `upload`.
const $ = (id) => element.querySelector(`#${id}`);
const all = (selector) => [...element.querySelectorAll(selector)];
const HINTS = {
  dots: ["Click to add a dot, or on one to remove it. Drag a dot to move it, or the photo to pan.", "Discard my corrections"],
  rename: ["Click a dot, or drag a box, to give it the name that is chosen above."],
  clear: ["Drag a box to remove every dot in it."],
  example: ["Drag a box around one thing, or click it, to count things like it.", "Remove the examples"],
  region: ["Drag a box, or click the corners of a shape. Only what is inside counts.", "Remove the region"],
};
const SIDES = [1600, 4096]; // of the picture at first, and once zoomed into

// A browser may deny a framed page its storage. The work then lasts until a reload.
const memory = (() => {
  try {
    return localStorage;
  } catch {
    return {};
  }
})();
const page = { names: [], lesson: null, paused: false, counting: false, adding: 0, unsaved: 0, shown: "" };
let token = memory.subitize || null;
let changes = Promise.resolve();

const list = new PhotoList($("list"), (id) => attempt(open(id)));
const editor = new Editor($("canvas"), { corrected, example, region }, (name) => {
  return settings.palette[shownNames().indexOf(name) % settings.palette.length];
});
$("canvas").editor = editor; // for tests and the benchmark

async function call(action, request = {}) {
  const answer = await server.act({ action, token, ...request }).catch(() => null);
  if (!answer?.token && !answer?.error) throw new Error("The server did not answer. Try again, or reload the page.");
  if (answer.expired) forget();
  else if (answer.token) memory.subitize = token = answer.token;
  if (answer.error) throw new Error(answer.error);
  if (list.rows.has(answer.row?.id)) list.rows.set(answer.row.id, answer.row);
  return answer;
}

// Changes reach the server in the order in which they were made.
function send(action, request) {
  const sent = changes.then(() => call(action, request));
  changes = sent.catch(() => {});
  return sent;
}

function say(message) {
  $("messages").append(make("p", {}, message));
}

async function attempt(task) {
  try {
    await task;
  } catch (error) {
    say(error.message);
  }
  render();
}

// Make a change that may outdate counts, then show how things stand and count what is due.
async function change(action, request) {
  $("messages").replaceChildren();
  await attempt(send(action, request));
  page.paused = false;
  await attempt(refresh());
}

function forget() {
  memory.subitize = "";
  token = list.current = null;
  Object.assign(page, { names: [], lesson: null });
  list.rows.clear();
  editor.open([1, 1]);
  $("plots").replaceChildren();
}

async function refresh(id = list.current) {
  if (!token) return {};
  const state = await send("state", { known: [...list.thumbnails.keys()] });
  for (const [key, picture] of Object.entries(state.thumbnails)) list.thumbnails.set(Number(key), picture);
  list.rows = new Map(state.rows.map((row) => [row.id, row]));
  Object.assign(page, { names: state.names, lesson: state.lesson });
  await open(list.rows.has(id) ? id : list.ordered[0]?.id);
  attempt(countAll());
  return state;
}

async function open(id = null) {
  const another = id !== list.current;
  memory.subitizePhoto = list.current = id;
  if (another) {
    editor.open([1, 1]);
    page.shown = "";
    page.opened = null;
    render();
  }
  if (id === null) return;
  const detail = await send("detail", { photo: id });
  if (id !== list.current) return;
  if (page.opened !== id) editor.open(detail.size);
  if (page.opened !== id || (!page.unsaved && !editor.past.length)) {
    editor.corrected = new Map(Object.entries(detail.corrected));
  }
  Object.assign(editor, { found: new Map(Object.entries(detail.found)), examples: detail.examples, region: detail.region });
  page.opened = id;
  render();
  attempt(showPicture());
}

async function showPicture() {
  const { size, scale } = editor.viewport;
  const sharp = Math.max(...size) > SIDES[0] && Math.max(...size) * scale * devicePixelRatio > 1.2 * SIDES[0];
  const request = { photo: list.current, side: SIDES[Number(sharp)], drawn: !editor.locates };
  const keyOf = (side) => JSON.stringify([{ ...request, side }, request.drawn && editor.region]);
  if (page.opened !== list.current || [request.side, SIDES[1]].map(keyOf).includes(page.shown)) return;
  const key = (page.shown = keyOf(request.side));
  const image = make("img", { src: (await call("picture", request)).picture });
  await image.decode();
  const picture = await createImageBitmap(image);
  if (key === page.shown) editor.picture = picture;
}

async function countAll() {
  if (page.counting) return;
  page.counting = true;
  try {
    for (let row; !page.paused && page.names.length && (row = nextDue()); ) {
      render();
      await changes;
      await call("count", { photo: row.id }).catch((error) => {
        if (list.rows.has(row.id)) throw error;
      });
      if (row.id === list.current) await open(row.id);
    }
  } catch (error) {
    page.paused = true;
    throw error;
  } finally {
    page.counting = false;
  }
  await showPlots();
}

function nextDue() {
  return [list.rows.get(list.current), ...list.ordered].find((row) => row?.due);
}

async function showPlots() {
  const timed = list.ordered.some((row) => row.name.includes("#t="));
  const plots = Object.entries(timed ? (await call("plots")).plots : {});
  $("plots").replaceChildren(...plots.flatMap(([clip, svg]) => [make("b", {}, clip), make("div", { innerHTML: svg })]));
}

function corrected(names) {
  const dots = Object.fromEntries(names.map((name) => [name, editor.corrected.get(name) ?? null]));
  page.unsaved += 1;
  render();
  const saved = send("correct", { photo: list.current, dots }).finally(() => (page.unsaved -= 1));
  attempt(saved.then(countAll).then(() => page.counting || showPlots()));
}

async function example(box) {
  const stands = editor.corrected.has(editor.name) || $("checked").checked;
  await change("mark", { photo: list.current, name: editor.name, box, everywhere: $("everywhere").checked });
  if (stands && box) say("This photo keeps your corrections. To count it again, uncheck it and discard them.");
}

function region(corners) {
  change("outline", { photo: list.current, corners, everywhere: $("everywhere").checked });
}

async function addFiles(files) {
  $("messages").replaceChildren();
  const suffixOf = ({ name }) => name.slice(name.lastIndexOf(".")).toLowerCase();
  const isTable = (file) => [".csv", ".tsv"].includes(suffixOf(file));
  const pathOf = (file) => file.webkitRelativePath.split("/").slice(1).join("/") || file.name;
  const visible = files.filter((file) => !pathOf(file).split("/").some((part) => part.startsWith(".")));
  // A file that was chosen by itself goes to the server, which says what is wrong with it.
  const wanted = visible.filter((file) => !file.webkitRelativePath || settings.suffixes.includes(suffixOf(file)));
  if (wanted.length < visible.length) say(`Passed over ${visible.length - wanted.length} of the folder's files, which are not photos or clips.`);
  const known = new Set(list.rows.keys());
  page.adding += wanted.length;
  for (const file of wanted.toSorted((a, b) => isTable(a) - isTable(b))) {
    render();
    try {
      if (file.size > settings.largest) throw new Error(`It is over the limit of ${settings.largest / 2 ** 20} MB.`);
      const { path } = await upload(file).catch(() => ({}));
      if (!path) throw new Error("It could not be uploaded. Check the connection, and add it again.");
      await (token ? call : send)("add", { path, name: pathOf(file) });
    } catch (error) {
      say(`${pathOf(file)}: ${error.message}`);
    }
    page.adding -= 1;
    if (isTable(file)) page.opened = null;
    if (page.adding % 10 && list.rows.size > known.size) continue;
    const first = list.rows.size === known.size;
    await attempt(refresh().then((state) => isTable(file) && showQuestion(state)));
    if (first) await attempt(open(list.ordered.find((row) => !known.has(row.id))?.id ?? list.current));
  }
}

function showQuestion({ names = [], exclude = [], model = settings.model }) {
  Object.entries({ prompt: names.join(", "), exclude: exclude.join(", "), model }).forEach(([id, value]) => ($(id).value = value));
}

function shownNames() {
  const names = [...new Set([...page.names, ...editor.names])];
  return names.length ? names : ["objects"];
}

function render() {
  const [row, rows] = [list.rows.get(list.current), [...list.rows.values()]];
  const ready = Boolean(row) && page.opened === row.id;
  if (!shownNames().includes(editor.name)) editor.name = shownNames()[0];
  renderCounts(ready ? row : null);
  for (const button of all("[data-tool]")) button.ariaPressed = String(button.dataset.tool === editor.tool);
  const [hint, reset] = HINTS[editor.tool];
  const dotless = !editor.locates && editor.tool !== "region";
  $("hint-text").textContent = dotless ? "This model says how many are in each part, not where each one is." : hint;
  Object.assign($("reset"), { textContent: reset, hidden: !reset || (editor.tool === "dots" && !editor.corrected.size) });
  $("scope").hidden = !["example", "region"].includes(editor.tool);
  Object.assign($("checked"), { checked: Boolean(row?.checked), disabled: !ready || !editor.names.length });
  $("undo").disabled = !editor.past.length;
  $("redo").disabled = !editor.future.length;
  $("welcome").hidden = Boolean(row);
  $("canvas").hidden = !ready;
  $("remove").disabled = $("forget").disabled = !row;

  const due = page.names.length ? rows.filter((each) => each.due).length : rows.length;
  const doubted = rows.filter((each) => each.urgency || each.error).length;
  const progress = `${rows.length - due} of ${rows.length} counted, ${doubted} to check`;
  $("progress").textContent = page.adding ? `Adding ${page.adding} more…` : rows.length ? progress : "No photos yet";
  Object.assign($("pause"), { hidden: !due || !page.names.length, textContent: page.paused ? "Continue" : "Stop" });
  $("teach").disabled = page.teaching || !rows.some((each) => each.checked);
  const advice = "Mark a few corrected photos as checked, and it learns from those.";
  $("lesson").textContent = page.teaching ? "Learning. This takes about a minute." : (page.lesson ?? advice);
  for (const button of all("[data-download]")) {
    button.disabled = button.dataset.download === "model" ? !page.lesson : !rows.some((each) => each.counts.length);
  }
  list.render();
  editor.viewport.redraw();
}

function renderCounts(row) {
  const names = row ? shownNames() : [];
  while ($("names").children.length > names.length) $("names").lastChild.remove();
  names.forEach((name, index) => {
    const button = $("names").children[index] ?? $("names").appendChild(make("button"));
    const counted = row.counts.find((each) => each.name === name);
    const own = editor.corrected.has(name) || editor.found.get(name);
    const number = own ? editor.count(name) : editor.found.has(name) ? counted?.count : undefined;
    const [low, high] = (!editor.corrected.has(name) && number !== undefined && counted?.range) || [];
    button.replaceChildren(
      make("i", { style: `background: ${editor.colourOf(name)}` }),
      make("b", {}, number === undefined ? "…" : whole(number)),
      ` ${name} `,
      make("small", {}, low === high ? "" : `likely ${whole(low)} to ${whole(high)}`),
    );
    button.ariaPressed = String(name === editor.name);
    button.onclick = () => attempt((editor.name = name));
  });
  const doubts = (row?.counts ?? []).filter((each) => each.doubt).map((each) => each.doubt);
  $("doubt").textContent = row?.error ?? [...new Set(doubts)].join(" ");
}

function setFull(full) {
  $("stage").classList.toggle("full", full);
  $("full").ariaPressed = String(full);
}

const CLICKS = {
  "add-files": () => $("files").click(),
  "add-folder": () => $("folder").click(),
  undo: () => editor.undo(),
  redo: () => editor.redo(),
  "zoom-in": () => editor.viewport.zoom(1.5),
  "zoom-out": () => editor.viewport.zoom(1 / 1.5),
  fit: () => editor.viewport.fit(),
  full: () => setFull($("full").ariaPressed !== "true"),
  density: () => (editor.density = $("density").checked),
  doubtful: () => (list.doubtfulFirst = $("doubtful").checked),
  checked: () => send("check", { photo: list.current, checked: $("checked").checked }),
  remove: () => (!editor.corrected.size || confirm("Remove this photo, and your corrections to it?")) && change("remove", { photo: list.current }),
  forget: () => confirm("Delete all your photos and corrections?") && send("remove", { photo: null }).then(forget),
  pause() {
    page.paused = !page.paused;
    attempt(countAll());
  },
  reset() {
    editor.choose(editor.tool);
    ({ dots: () => editor.discard(), example, region })[editor.tool](null);
  },
  async teach() {
    page.teaching = true;
    render();
    await changes;
    await call("teach").finally(() => (page.teaching = false));
    page.paused = false;
    showQuestion(await refresh());
  },
};
for (const [id, action] of Object.entries(CLICKS)) $(id).addEventListener("click", () => void attempt(action()));
for (const button of all("[data-tool]")) button.onclick = () => void attempt(editor.choose(button.dataset.tool));
for (const button of all("[data-sample]")) {
  const show = async ({ id }) => showQuestion(await refresh(id));
  button.onclick = () => {
    editor.density = $("density").checked = true;
    attempt(send("sample", { name: button.dataset.sample }).then(show));
  };
}
for (const button of all("[data-download]")) {
  const save = ({ path }) => {
    const href = `${window.gradio_config.root}/gradio_api/file=${encodeURI(path)}`;
    make("a", { href, download: path.split(/[\\/]/).at(-1) }).click();
  };
  button.onclick = () => void attempt(changes.then(() => call("download", { kind: button.dataset.download })).then(save));
}
for (const input of [$("files"), $("folder")]) {
  input.onchange = () => {
    addFiles([...input.files]);
    input.value = "";
  };
}
$("bench").ondragover = (event) => event.preventDefault();
$("bench").ondrop = (event) => {
  event.preventDefault();
  addFiles([...event.dataTransfer.files]);
};
$("question").onsubmit = async (event) => {
  event.preventDefault();
  await change("ask", Object.fromEntries(["prompt", "exclude", "model"].map((id) => [id, $(id).value])));
  if (!list.rows.size && !page.adding) say("Add a photo, and it will be counted.");
};
$("stage").onkeydown = (event) => {
  const step = (by) => list.ordered[list.ordered.findIndex((row) => row.id === list.current) + by];
  const turn = (by) => step(by) && open(step(by).id).then(() => $("canvas").focus());
  const key = event.key.toLowerCase();
  const keys =
    event.ctrlKey || event.metaKey
      ? { z: event.shiftKey ? CLICKS.redo : CLICKS.undo, y: CLICKS.redo }
      : {
          n: () => editor.toNextDot(),
          c: () => $("checked").click(),
          pageup: () => turn(-1),
          pagedown: () => turn(1),
          escape: () => setFull(false),
          ...Object.fromEntries(shownNames().map((name, i) => [i + 1, () => (editor.name = name)])),
        };
  if (!Object.hasOwn(keys, key)) return;
  event.preventDefault();
  attempt(keys[key]());
};
for (const type of ["wheel", "pointerup", "keyup", "click"]) {
  $("stage").addEventListener(type, () => showPicture().then(() => editor.viewport.redraw(), (error) => say(error.message)));
}
addEventListener("beforeunload", (event) => page.unsaved && event.preventDefault());

$("model").append(...Object.entries(settings.models).map(([value, title]) => make("option", { value }, title)));
$("kept").textContent =
  `Only this browser can open your work. It is kept for ${settings.hours} hours after you last use it, ` +
  "or until the server stops. To carry on later, download the points, and add them with the photos.";
showQuestion({});
render();
attempt(refresh(Number(memory.subitizePhoto)).then((state) => state.names && showQuestion(state)));
