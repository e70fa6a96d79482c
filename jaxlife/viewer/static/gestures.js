// What a finger or a mouse does on a live board: it steers a snake, or draws in Life.

import { button, element } from "./dom.js";

const SWIPE = 18; // pixels
const LARGEST_FILE = 2 ** 22; // bytes

export function steerBySwiping(canvas, steer) {
  let from = null;
  canvas.onpointerdown = (event) => {
    from = event;
  };
  canvas.onpointermove = (event) => {
    if (!from || !event.buttons) return;
    const [across, down] = [event.clientX - from.clientX, event.clientY - from.clientY];
    if (Math.hypot(across, down) < SWIPE) return;
    if (Math.abs(across) > Math.abs(down)) steer(across > 0 ? "right" : "left");
    else steer(down > 0 ? "down" : "up");
    from = event;
  };
}

export function arrowPad(steer) {
  const arrows = Object.entries({ left: "←", up: "↑", down: "↓", right: "→" });
  const pads = arrows.map(([direction, arrow]) =>
    Object.assign(
      button(arrow, () => steer(direction)),
      { ariaLabel: direction },
    ),
  );
  return element("div", { className: "pad" }, ...pads);
}

export class Brushes {
  // `send` takes a message for Python, and `say` one for the player.
  constructor(patterns, send, say) {
    Object.assign(this, { send, say, brushes: [] });
    this.menu = element("select", { ariaLabel: "Brush" });
    this.add("Draw cells", [[0, 0]]);
    this.add("Erase cells", [[0, 0]], false);
    for (const [name, cells] of Object.entries(patterns)) this.add(`Drop a ${name}`, cells);
    this.menu.selectedIndex = 0;
    const picker = element("input", { type: "file", hidden: true });
    picker.onchange = async () => {
      await this.read(picker.files[0], null);
      picker.value = "";
    };
    const open = button("Pattern file…", () => picker.click());
    this.node = element("div", { className: "controls" }, this.menu, open, picker);
  }

  add(name, cells, alive = true) {
    this.brushes.push({ cells, alive });
    this.menu.append(element("option", { selected: true }, name));
  }

  attach(canvas, { rows, columns }) {
    const placeOf = (event) => [
      Math.floor((event.offsetY / canvas.clientHeight) * rows),
      Math.floor((event.offsetX / canvas.clientWidth) * columns),
    ];
    canvas.onpointerdown = (event) => this.paint(placeOf(event));
    canvas.onpointermove = (event) => {
      const isNew = String(placeOf(event)) !== String(this.lastPlace);
      if (event.buttons && isNew && this.menu.selectedIndex < 2) this.paint(placeOf(event));
    };
    canvas.ondragover = (event) => event.preventDefault();
    canvas.ondrop = (event) => {
      event.preventDefault();
      this.read(event.dataTransfer.files[0], placeOf(event));
    };
  }

  paint(place) {
    const { cells, alive } = this.brushes[this.menu.selectedIndex];
    this.lastPlace = place;
    this.send({ type: "draw", alive, cells: cells.map(([r, c]) => [place[0] + r, place[1] + c]) });
  }

  async read(file, place) {
    if (!file) return;
    if (file.size > LARGEST_FILE) return this.say("A pattern may take 4 MB: use a smaller one.");
    const bytes = new Uint8Array(await file.arrayBuffer());
    const content = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
    this.dropPlace = place;
    this.send({ type: "pattern", name: file.name, content });
  }

  // Python has read the file.
  receive({ name, cells }) {
    this.add(`Drop ${name}`, cells);
    if (this.dropPlace) this.paint(this.dropPlace);
    else this.say(`Click the board to drop ${name} there.`);
  }
}
