// Drawing a board from its cells. Each game's `scene`, in Python, says what their numbers mean.

import { coloursOf, penFor } from "./dom.js";

const [BODY, HEAD, FOOD, OBSTACLE, POISON] = [1, 2, 3, 4, 5];
const [ACROSS, DOWN] = [
  [0, 1, 0, -1],
  [-1, 0, 1, 0],
]; // for each heading, clockwise from up

function disc(pen, x, y, radius, colour) {
  pen.fillStyle = colour;
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

function line(pen, from, to, width, colour) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width, lineCap: "round" });
  pen.beginPath();
  pen.moveTo(...from);
  pen.lineTo(...to);
  pen.stroke();
}

function drawSnake(pen, colour, { columns }, cells, frame) {
  const centre = (cell) => [(cell % columns) + 0.5, Math.floor(cell / columns) + 0.5];
  const behind = new Map();
  let head = 0;
  cells.forEach((code, cell) => {
    const [kind, heading, [x, y]] = [code & 7, code >> 3, centre(cell)];
    if ((x + y) % 2 || kind === OBSTACLE) {
      pen.fillStyle = colour(kind === OBSTACLE ? "obstacle" : "square");
      pen.fillRect(x - 0.5, y - 0.5, 1, 1);
    }
    if (kind === FOOD || kind === POISON) {
      disc(pen, x, y, 0.38, colour(kind === FOOD ? "food" : "poison"));
    }
    if (kind === POISON) drawCross(pen, x, y, 0.15, colour("board"));
    if (kind === BODY) behind.set(cell + ACROSS[heading] + DOWN[heading] * columns, cell);
    if (kind === HEAD) head = cell;
  });

  const body = [head];
  while (behind.has(body.at(-1))) body.push(behind.get(body.at(-1)));
  for (let place = body.length - 1; place > 0; place--) {
    const shade = `hsl(${205 - (75 * place) / body.length} 62% ${colour("body-lightness")})`;
    line(pen, centre(body[place]), centre(body[place - 1]), 0.68, shade);
  }
  const [x, y] = centre(head);
  const [across, down] = [ACROSS[cells[head] >> 3], DOWN[cells[head] >> 3]];
  disc(pen, x, y, 0.47, colour("accent"));
  for (const side of [-0.2, 0.2]) {
    disc(pen, x + 0.16 * across + side * down, y + 0.16 * down + side * across, 0.11, "white");
  }

  frame.headings.forEach((heading, action) => {
    const [toX, toY] = [x + 0.85 * ACROSS[heading], y + 0.85 * DOWN[heading]];
    if (action === frame.action && frame.values) disc(pen, toX, toY, 0.16, colour("accent"));
    if (action === frame.fatal) drawCross(pen, toX, toY, 0.3, colour("food"));
  });
}

function drawCross(pen, x, y, reach, colour) {
  line(pen, [x - reach, y - reach], [x + reach, y + reach], reach / 1.5, colour);
  line(pen, [x - reach, y + reach], [x + reach, y - reach], reach / 1.5, colour);
}

function drawLife(pen, colour, layout, cells, frame) {
  const { columns, sight, community } = layout;
  const corner = (side) => Math.floor((columns - side) / 2);
  const squares = [
    [columns, "board", "cell-far"],
    [sight, "sight", "cell"],
    [community, "community", "food"],
  ];
  for (const [side, ground, alive] of squares) {
    const first = corner(side);
    pen.fillStyle = colour(ground);
    pen.fillRect(first, first, side, side);
    pen.fillStyle = colour(alive);
    for (let y = first; y < first + side; y++) {
      for (let x = first; x < first + side; x++) {
        if (cells[y * columns + x]) pen.fillRect(x + 0.08, y + 0.08, 0.84, 0.84);
      }
    }
  }
  if (frame.action !== undefined && frame.values) {
    const cell = layout.action_cells[frame.action];
    Object.assign(pen, { strokeStyle: colour("accent"), lineWidth: 0.25 });
    pen.strokeRect(cell % columns, Math.floor(cell / columns), 1, 1);
  }
}

function drawPicture(canvas, { rows, columns }, cells) {
  [canvas.width, canvas.height] = [columns, rows];
  const pixels = new Uint8ClampedArray(cells.map((rgb) => rgb | 0xff000000).buffer);
  canvas.getContext("2d").putImageData(new ImageData(pixels, columns, rows), 0, 0);
}

export function drawBoard(canvas, layout, cells, frame) {
  const draw = { snake: drawSnake, life: drawLife }[layout.kind];
  if (!draw) return drawPicture(canvas, layout, cells);
  draw(penFor(canvas, layout.columns, layout.rows), coloursOf(canvas), layout, cells, frame);
}
