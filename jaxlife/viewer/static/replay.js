// Whole games side by side, with a slider and each agent's value over time.

import { Card } from "./card.js";
import {
  button,
  coloursOf,
  element,
  listenForKeys,
  penFor,
  redrawWhenNeeded,
  speedMenu,
  written,
} from "./dom.js";

const REPLAY_SPEEDS = [2, 8, 30, 120, 500, 2000];

// The best Q-value at each move. A click on it goes to that move.
class Chart {
  constructor(frames, longest, goTo) {
    const best = ({ values }) => Math.max(...values.filter((value) => value !== null));
    this.values = frames.filter((frame) => frame.values).map(best);
    this.longest = longest;
    this.low = this.values.reduce((a, b) => Math.min(a, b));
    this.high = this.values.reduce((a, b) => Math.max(a, b));
    const falls = this.values.map((value, n) => value - (this.values[n + 1] ?? value));
    const steepest = falls.indexOf(falls.reduce((a, b) => Math.max(a, b)));

    this.canvas = element("canvas", { role: "img", ariaLabel: "The value over time" });
    this.canvas.onpointerdown = this.canvas.onpointermove = (event) => {
      if (event.buttons) goTo(Math.round((event.offsetX / this.canvas.clientWidth) * longest));
    };
    this.cursor = element("i");
    const range = `Value over time, from ${written(this.low)} to ${written(this.high)}`;
    const jumps = [
      button("Steepest fall", () => goTo(steepest)),
      button("Last move", () => goTo(this.values.length - 1)),
    ];
    this.node = element(
      "div",
      { className: "chart" },
      element("div", {}, this.canvas, this.cursor),
      element("p", {}, element("span", {}, range), ...jumps),
    );
    redrawWhenNeeded(this.canvas, () => this.draw());
  }

  draw() {
    const [width, height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    const pen = penFor(this.canvas, width, height);
    pen.strokeStyle = coloursOf(this.canvas)("accent");
    // A long game has many moves for each pixel, and only their extremes show.
    const each = Math.ceil(this.longest / (width || 1));
    for (let first = 0; first < this.values.length; first += each) {
      const some = this.values.slice(first, first + each);
      for (const value of [Math.max(...some), Math.min(...some)]) {
        const share = (value - this.low) / (this.high - this.low || 1);
        pen.lineTo((first / this.longest) * width, height - 3 - share * (height - 6));
      }
    }
    pen.stroke();
  }
}

class Film {
  constructor({ about, frames }, longest, goTo) {
    this.frames = frames;
    this.card = new Card(about);
    this.place = -1;
    this.chart = about.has_values && new Chart(frames, longest, goTo);
    if (this.chart) this.card.node.append(this.chart.node);
  }

  goTo(place) {
    const wanted = Math.min(place, this.frames.length - 1);
    while (this.place < wanted) this.card.apply(this.frames[++this.place]);
    while (this.place > wanted) this.card.apply(this.frames[this.place--]);
    this.card.show(this.frames[wanted]);
    if (this.chart) this.chart.cursor.style.left = `${(100 * wanted) / this.chart.longest}%`;
  }
}

async function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(text).json();
}

export async function showReplay(root, packed) {
  const games = await unpacked(packed);
  const longest = Math.max(...games.map((game) => game.frames.length - 1));
  let place = 0;
  let animation = null;

  function goTo(wanted) {
    place = Math.min(Math.max(wanted, 0), longest);
    slider.value = Math.floor(place);
    for (const film of films) film.goTo(Math.floor(place));
  }

  function pauseAt(wanted) {
    cancelAnimationFrame(animation);
    [animation, toggle.textContent] = [null, "Play"];
    goTo(Math.floor(wanted));
  }

  function playOrPause() {
    if (animation) return pauseAt(place);
    if (place === longest) goTo(0);
    let before = performance.now();
    const advance = (now) => {
      goTo(place + (Math.max(now - before, 0) / 1000) * speed.value);
      before = now;
      if (place === longest) pauseAt(place);
      else animation = requestAnimationFrame(advance);
    };
    [animation, toggle.textContent] = [requestAnimationFrame(advance), "Pause"];
  }

  const films = games.map((game) => new Film(game, longest, pauseAt));
  const toggle = button("Play", playOrPause, "Space");
  const speed = speedMenu(REPLAY_SPEEDS, longest > 2000 ? 30 : 8, null);
  const slider = element("input", { type: "range", max: longest, ariaLabel: "Move" });
  slider.oninput = () => pauseAt(slider.valueAsNumber);
  toggle.className = "main";
  const back = button("Back", () => pauseAt(place - 1), "←");
  const forward = button("Next", () => pauseAt(place + 1), "→");
  root.replaceChildren(
    element("div", { className: "controls" }, toggle, back, forward, speed, slider),
    element("div", { className: "cards" }, ...films.map((film) => film.card.node)),
    element("p", { className: "hint" }, "Space plays. ← and → go one move, or 100 with Shift."),
  );
  listenForKeys(root, {
    " ": playOrPause,
    ArrowLeft: (event) => pauseAt(place - (event.shiftKey ? 100 : 1)),
    ArrowRight: (event) => pauseAt(place + (event.shiftKey ? 100 : 1)),
    Home: () => pauseAt(0),
    End: () => pauseAt(longest),
  });
  goTo(0);
}
