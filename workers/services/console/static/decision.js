// The decision form. Choosing never moves the focus, and Enter saves only what was just chosen.

import { all } from "./dom.js";

export const form = document.querySelector("#decision");
const boxes = form ? all("[name=label], [name=approve]", form) : [];
const ticked = () => boxes.filter((box) => box.checked);
let justChosen = false;

function describe() {
  const { approve, reason, save } = form.elements;
  const labels = ticked().map((box) => box.value).join(", ");
  save.disabled = !labels;
  save.firstChild.textContent = approve.checked ? "Approve" : labels ? `Label ${labels}` : "Choose first";
  save.className = approve.checked ? "primary approve" : "primary violation";
  reason.placeholder = ticked().map((box) => box.dataset.reason).join(" ");
}

function choose(wanted) {
  for (const box of boxes) box.checked = wanted(box);
  justChosen = true;
  describe();
}

// A key that is no shortcut suggests that words are being typed outside a field, and those choose nothing.
export function doubtChoice() {
  justChosen = false;
}

export function confirm(from) {
  const { reason, save } = form.elements;
  if (save.disabled) from.blur(); // So that the keys choose, and are not typed.
  else if (justChosen || from === reason) form.requestSubmit();
  else save.focus();
}

if (form) {
  const { agree, approve } = form.elements;
  describe();
  for (const box of boxes) {
    const wanted = box === approve ? (each) => each === approve : (each) => each.checked && each !== approve;
    box.addEventListener("change", () => choose(wanted));
  }
  agree?.addEventListener("click", () => choose((box) => box.parentNode.matches(".suspected")));
}
