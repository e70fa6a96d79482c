// A live game. The page keeps the clock and sends input; Python makes every move.

import { Card } from "./card.js";
import { button, element, listenForKeys, speedMenu } from "./dom.js";
import { arrowPad, Brushes, steerBySwiping } from "./gestures.js";

const LIVE_SPEEDS = [0, 3, 6, 12, 30, 120, 600];
const MESSAGES_A_SECOND = 30; // above this speed, the agent makes several moves for each
const HINTS = {
  snake: "Steer with the arrow keys, or swipe. Eat before the timer runs out.",
  life: "Keep the red cells alive: pick one to flip, in the grid. The agent sees the green square.",
};

export class LiveGame {
  // `post` sends a message to Python, which answers each with one call of `receive`.
  constructor(root, post) {
    Object.assign(this, { root, post, waiting: [], cards: [], game: 0 });
    Object.assign(this, { isRunning: false, agentPlays: false, isRace: false });
    this.toggle = button("Play", () => this.run(!this.isRunning), "Space");
    this.toggle.className = "main";
    this.speed = speedMenu(LIVE_SPEEDS, 6, () => {
      this.run(this.isRunning);
      root.focus();
    });
    this.wheel = button("Agent plays", () => this.handOver(!this.agentPlays), "A");
    this.race = button("Race", () => this.toggleRace(), "V");
    this.hint = element("p", { className: "hint" });
    this.notice = element("p", { className: "notice", role: "alert" });
    this.boards = element("div", { className: "cards" });
    this.tools = element("div");
    const controls = [
      this.toggle,
      button("Step", () => this.stepOnce(), "."),
      this.speed,
      this.wheel,
      this.race,
      button("Restart", () => this.begin(this.game), "R"),
      button("New game", () => this.begin(this.game + 1), "N"),
    ];
    const bar = element("div", { className: "controls" }, ...controls);
    root.replaceChildren(bar, this.hint, this.notice, this.boards, this.tools);
    listenForKeys(root, this.keys());
    this.begin(0);
  }

  keys() {
    const keys = {
      " ": () => this.run(!this.isRunning),
      ".": () => this.stepOnce(),
      a: () => this.handOver(!this.agentPlays),
      v: () => this.toggleRace(),
      r: () => this.begin(this.game),
      n: () => this.begin(this.game + 1),
    };
    for (const name of ["Up", "Right", "Down", "Left"]) {
      keys[`Arrow${name}`] = () => this.arrow(name.toLowerCase());
    }
    return keys;
  }

  get layout() {
    return this.cards[0]?.about.layout ?? {};
  }

  get isOver() {
    return this.cards.every((card) => card.frame.ending);
  }

  // Whether the game can go on while the player chooses nothing.
  get goesByItself() {
    return this.agentPlays || this.layout.kind === "snake" || Boolean(this.cards[0]?.frame.ending);
  }

  // One message at a time, so that a slow answer never builds a backlog of moves.
  send(message) {
    this.waiting.push(message);
    if (this.waiting.length === 1) this.post(message);
  }

  receive(answer) {
    this.waiting.shift();
    if (this.waiting.length) this.post(this.waiting[0]);
    if (answer.error) {
      this.say(answer.error);
      return this.run(false);
    }
    if (answer.pattern) return this.brushes.receive(answer.pattern);
    if (answer.games) this.layOut(answer.games);
    answer.frames.forEach((frame, place) => {
      this.cards[place].apply(frame);
      this.cards[place].show(frame);
    });
    if (answer.games || this.isOver) this.run(this.agentPlays);
  }

  layOut(games) {
    const choose = (action) => this.choose({ action });
    this.cards = games.map((about, place) => new Card(about, place ? null : choose));
    this.boards.replaceChildren(...this.cards.map((card) => card.node));
    const [{ canvas }, steer] = [this.cards[0], (direction) => this.steer(direction)];
    if (this.layout.kind === "snake") {
      steerBySwiping(canvas, steer);
      this.tools.replaceChildren(arrowPad(steer));
    } else if (games[0].patterns) {
      this.brushes ??= new Brushes(games[0].patterns, this.send.bind(this), this.say.bind(this));
      this.brushes.attach(canvas, this.layout);
      this.tools.replaceChildren(this.brushes.node);
    }
    const hint = HINTS[this.layout.kind] ?? "Pick an action, or let the agent play.";
    this.hint.textContent = `Game ${this.game}. ${hint}`;
  }

  say(text) {
    this.notice.textContent = text;
  }

  begin(game) {
    [this.game, this.direction] = [game, null];
    this.say("");
    this.run(false);
    this.send({ type: "begin", game, race: this.isRace });
  }

  toggleRace() {
    this.isRace = !this.isRace;
    this.begin(this.game);
  }

  handOver(agentPlays) {
    [this.agentPlays, this.direction] = [agentPlays, null];
    this.run(agentPlays);
  }

  // Starts or stops the clock, and makes the controls show how things stand.
  run(wanted) {
    const speed = Number(this.speed.value);
    const canRun = speed > 0 && this.goesByItself && !this.isOver;
    this.isRunning = wanted && canRun;
    this.stop();
    const isFast = this.agentPlays || this.cards[0]?.frame.ending;
    const count = isFast ? Math.ceil(speed / MESSAGES_A_SECOND) : 1;
    const tick = () => this.waiting.length || this.step(count);
    if (this.isRunning) this.clock = setInterval(tick, (1000 * count) / speed);

    this.toggle.textContent = this.isRunning ? "Pause" : "Play";
    this.toggle.ariaDisabled = !canRun;
    [this.wheel.ariaPressed, this.race.ariaPressed] = [this.agentPlays, this.isRace];
    const [own] = this.cards;
    if (own) own.title.textContent = this.agentPlays ? `${own.about.agent}, for you` : "You";
  }

  stop() {
    clearInterval(this.clock);
  }

  // A snake that is not steered goes straight on. Any other move is left to the agent.
  step(count) {
    const isSteered = this.layout.kind === "snake" && !this.agentPlays;
    this.send({ type: "move", count, action: isSteered ? 0 : null });
  }

  stepOnce() {
    this.run(false);
    this.step(1);
  }

  choose(move) {
    this.agentPlays = false;
    this.say("");
    this.send({ type: "move", ...move });
    this.run(this.isRunning || "direction" in move);
  }

  steer(direction) {
    if (direction === this.direction && this.isRunning) return; // a key that is held down
    this.choose({ direction });
    this.direction = direction;
  }

  // The arrow keys steer a snake. Elsewhere they move among the actions, and Enter takes one.
  arrow(direction) {
    if (this.layout.kind === "snake") return this.steer(direction);
    const actions = this.cards[0]?.actions ?? [];
    const row = this.layout.action_columns ?? 1;
    const now = actions.indexOf(this.root.querySelector(".action:focus"));
    const shift = { up: -row, down: row, left: -1, right: 1 }[direction];
    actions.at(now < 0 ? 0 : (now + shift) % actions.length)?.focus();
  }
}

export function playOverSocket(root) {
  const socket = new WebSocket(location.href.replace(/^http/, "ws").replace(/#.*/, ""));
  let game = null;
  socket.onopen = () => {
    game = new LiveGame(root, (message) => socket.send(JSON.stringify(message)));
  };
  socket.onmessage = (event) => game.receive(JSON.parse(event.data));
  socket.onclose = () => {
    game?.run(false);
    game?.say("The connection has closed. Run jaxlife play again, or reload this page.");
  };
}

// For anywidget, in a notebook's cell.
export default {
  render({ model, el }) {
    const root = element("div", { className: "jaxlife" });
    el.append(root);
    const receive = (answer) => game.receive(answer);
    model.on("msg:custom", receive);
    const game = new LiveGame(root, (message) => model.send(message));
    return () => {
      game.stop();
      model.off("msg:custom", receive);
    };
  },
};
