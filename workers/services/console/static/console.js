// What every page does: keyboard shortcuts, sending a form once, and leaving nothing behind for Back.

import { confirm, doubtChoice, form } from "./decision.js";
import { all } from "./dom.js";
import { currentVideo, nextVideo, step } from "./media.js";

const TYPED_IN = "textarea, input:not([type=checkbox])";
const OWN_ENTER = "a, summary, .find input, button:not(.reveal, .thumb, #agree)";

// A second press, while the first is on its way, would decide or teach twice.
document.addEventListener("submit", (event) => {
  if (document.body.classList.contains("busy")) event.preventDefault();
  document.body.classList.add("busy");
});

// A browser may keep even a no-store page for Back. By then the login may have ended, or the post be deleted.
addEventListener("pagehide", () => (document.body.hidden = true));
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

function moveRow(by) {
  const rows = all("[data-row]");
  rows[Math.max(rows.indexOf(document.activeElement) + by, 0)]?.focus();
}

const MOVES = {
  j: () => moveRow(1),
  k: () => moveRow(-1),
  v: nextVideo,
  ArrowRight: () => step(1),
  ArrowLeft: () => step(-1),
};

let prefix = ""; // Each + that has been pressed before a label's digit.

function pressShortcut(event) {
  if (event.key === "+") return (prefix += "+");
  const key = prefix + event.key;
  prefix = "";
  const controls = all("[data-key]").filter((each) => each.dataset.key === key);
  const control = controls.find((each) => currentVideo()?.contains(each)) ?? controls[0];
  if (!control && !MOVES[key]) return event.key.length === 1 && doubtChoice();
  event.preventDefault();
  if (!control) MOVES[key]();
  else if (control.matches(TYPED_IN)) control.focus();
  else if (!event.repeat) control.click();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || key === "Shift") return;
  if (key === "Escape") return target.blur();
  // A key that is held down must not decide one post after another.
  if (key === "Enter" && event.repeat) return event.preventDefault();
  if (key === "Enter" && form && !target.matches(OWN_ENTER)) {
    event.preventDefault();
    return confirm(target);
  }
  if (!target.matches(TYPED_IN)) pressShortcut(event);
});
