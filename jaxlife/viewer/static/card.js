// One game: its name, figures, board and Q-values. Replays and live games both show these.

import { drawBoard } from "./boards.js";
import { element, redrawWhenNeeded, written } from "./dom.js";

const ARROWS = "↑→↓←";

export class Card {
  // With `onAction`, each action is a button.
  constructor(about, onAction) {
    const { layout, measure } = about;
    this.about = about;
    this.cells = new Uint32Array(layout.rows * layout.columns);
    this.title = element("h2", {}, about.title);
    this.figures = {};
    this.canvas = element("canvas", { className: `board ${layout.kind}`, role: "img" });
    this.canvas.style.aspectRatio = layout.columns / layout.rows;
    this.ending = element("p", { className: "ending", role: "status" });
    this.timer = element("meter", { ariaLabel: "Share of the timer that is left", low: 0.1 });
    this.timer.optimum = 1;
    this.actions = about.actions.map((_, action) => this.makeAction(action, onAction));

    const names = [measure, "moves", ...(layout.kind === "snake" ? ["timer"] : [])];
    const choices = element("div", { className: `actions ${layout.kind}` });
    choices.append(...(layout.action_order?.map((n) => this.actions[n]) ?? this.actions));
    choices.style.setProperty("--columns", layout.action_columns ?? "auto-fit");
    const isShown = about.has_values || onAction;
    const caption = about.has_values ? `Q-values of ${about.agent}; its choice is outlined` : "";
    this.node = element(
      "section",
      { className: "card" },
      this.title,
      element("dl", {}, ...names.map((name) => this.makeFigure(name))),
      element("div", {}, this.canvas),
      this.ending,
      isShown && element("div", { className: "values" }, choices, element("p", {}, caption)),
    );
    redrawWhenNeeded(this.canvas, () => this.frame && this.show(this.frame));
  }

  makeFigure(name) {
    this.figures[name] = element("span");
    const value = element("dd", {}, this.figures[name], name === "timer" && this.timer);
    return element("div", {}, element("dt", {}, name), value);
  }

  makeAction(action, onAction) {
    const properties = onAction ? { type: "button", onclick: () => onAction(action) } : {};
    const made = element(onAction ? "button" : "div", properties, element("span"), element("b"));
    made.className = "action";
    return made;
  }

  // Changes are pairs of a cell and the bits that flip, so applying them again undoes them.
  apply({ changes }) {
    for (let n = 0; n < changes.length; n += 2) this.cells[changes[n]] ^= changes[n + 1];
  }

  show(frame) {
    const { layout, measure, title } = this.about;
    this.frame = frame;
    drawBoard(this.canvas, layout, this.cells, frame);
    this.canvas.ariaLabel = `The board of ${title}, after ${frame.step} moves`;
    this.figures[measure].textContent = written(frame.result);
    this.figures.moves.textContent = written(frame.step);
    if (this.figures.timer) {
      const left = Math.max(frame.allowed - frame.step, 0);
      [this.figures.timer.textContent, this.timer.value] = [written(left), left / frame.allowed];
    }
    this.ending.textContent = frame.ending ?? "";
    this.showValues(frame);
  }

  showValues(frame) {
    const { layout, actions } = this.about;
    const legal = frame.values?.filter((value) => value !== null) ?? [];
    const [low, high] = [Math.min(...legal), Math.max(...legal)];
    this.actions.forEach((node, action) => {
      const value = frame.values?.[action] ?? null;
      let name = actions[action];
      if (frame.headings) name = `${ARROWS[frame.headings[action]]} ${name}`;
      const isAlive = layout.action_cells && this.cells[layout.action_cells[action]];
      node.firstChild.textContent = layout.action_cells ? "" : name;
      node.lastChild.textContent = value === null ? "" : written(value);
      node.ariaLabel = `${name} ${isAlive ? "alive " : ""}${node.lastChild.textContent}`;
      node.style.setProperty("--heat", value === null ? 0 : (value - low) / (high - low || 1));
      node.classList.toggle("chosen", value !== null && action === frame.action);
      node.classList.toggle("alive", Boolean(isAlive));
      node.ariaDisabled = Boolean(frame.ending || frame.illegal?.includes(action));
    });
  }
}
