// Making elements. Strings always become text, and are never read as HTML.

export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name in made) made[name] = value;
    else made.setAttribute(name, value);
  }
  made.append(...children.filter(Boolean));
  return made;
}

export function button(label, onclick, key) {
  const title = key ? `Key: ${key}` : "";
  return element("button", { type: "button", onclick, title }, label);
}

export function speedMenu(speeds, chosen, onchange) {
  const options = speeds.map((value) => {
    const label = value ? `${value.toLocaleString("en")} moves/s` : "Move by move";
    return element("option", { value, selected: value === chosen }, label);
  });
  return element("select", { ariaLabel: "Speed", onchange }, ...options);
}

export function written(number) {
  const digits = Number.isInteger(number) ? 9 : 4;
  return number.toLocaleString("en", { maximumSignificantDigits: digits });
}

// Calls the action of each key pressed inside `root`, unless a control there needs that key.
export function listenForKeys(root, actions) {
  root.tabIndex = 0;
  root.addEventListener("keydown", (event) => {
    const tag = event.target.tagName;
    const isTaken = tag === "SELECT" || (event.key === " " && event.target !== root);
    const action = actions[event.key] ?? actions[event.key.toLowerCase()];
    if (!action || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    action(event);
  });
}

// A sharp canvas's pen, in which the whole picture is `width` by `height`.
export function penFor(canvas, width, height) {
  const sides = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = sides.map((side) => Math.round(side * devicePixelRatio) || 1);
  const pen = canvas.getContext("2d");
  pen.scale(canvas.width / width, canvas.height / height);
  return pen;
}

export function coloursOf(node) {
  const style = getComputedStyle(node);
  return (name) => style.getPropertyValue(`--${name}`);
}

export function redrawWhenNeeded(canvas, draw) {
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}
